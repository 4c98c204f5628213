"""The backward pass of a list of writes.

Each cell of the result is a function of its own first value and of the writes that reach it. So each write has a
*weight*, the slope of its cell with respect to its source element, and so has each cell of the data.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from scatterlab.kernels.writes import COMBINERS, Writes
from scatterlab.resource_limits import check_array


class Weights(NamedTuple):
    #: For each write, the flat offset of its cell and of its source element, and its weight.
    targets: np.ndarray
    sources: np.ndarray
    of_writes: np.ndarray
    #: For each flat cell of the data, its weight in the same cell of the result.
    of_data: np.ndarray


def weights_of(writes: Writes, *, as_torch: bool = False) -> Weights:
    """The true slopes, or else what torch's autograd takes them to be."""
    check_array("The gradient's list of writes", (writes.count,), 8)
    numbers, data = np.arange(writes.count), writes.data.reshape(-1).astype(float)
    targets, sources = (each.offsets_of(writes.grid, numbers) for each in (writes.target, writes.source_addressing))
    # A cell's own value is one more term, before all of its writes. It is absent where the cell is reset.
    is_kept = (np.bincount(targets, minlength=data.size) == 0) | (writes.include_self and writes.combine != "replace")
    kept = np.flatnonzero(is_kept)
    cells = np.concatenate([kept, targets])
    with np.errstate(all="ignore"):
        terms = np.concatenate([data[kept], writes.values_of(numbers).astype(float)])
        slopes = _slopes(writes, cells, terms)
        if as_torch:
            slopes = _as_in_torch(writes, cells, terms, slopes, ~is_kept)
        of_data, of_values = np.zeros(data.size), slopes[kept.size :]
        of_data[kept] = slopes[: kept.size]
        by_source, by_cell = _slopes_of_values(writes, data[targets], writes.source.reshape(-1)[sources].astype(float))
        np.add.at(of_data, targets, _product(of_values, by_cell))
        return Weights(targets, sources, _product(of_values, by_source), of_data)


def gradients(weights: Weights, upstream: np.ndarray, source_size: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat gradients of the data and of the source, from the flat gradient of the result."""
    with np.errstate(all="ignore"):
        by_write = _product(weights.of_writes, upstream[weights.targets])
        return _product(weights.of_data, upstream), np.bincount(weights.sources, by_write, source_size).astype(float)


def _product(weights: np.ndarray, factors: np.ndarray | float) -> np.ndarray:
    """What has no effect gets no gradient, even beside an infinity or a NaN."""
    return np.where(weights == 0, 0.0, weights * factors)


def _slopes(writes: Writes, cells: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """The slope of each term's cell with respect to that term."""
    size = writes.data.size
    if writes.combine == "replace":
        last = np.zeros(size, np.int64)
        np.maximum.at(last, cells, np.arange(cells.size))
        return (last[cells] == np.arange(cells.size)).astype(float)
    if writes.combine == "add":
        return 1 / np.bincount(cells, minlength=size)[cells] if writes.mean else np.ones(cells.size)
    if writes.combine == "mul":
        # The product of the others, without dividing by a zero.
        is_zero, products = terms == 0, np.ones(size)
        factors = np.where(is_zero, 1, terms)
        np.multiply.at(products, cells, factors)
        other_zeros = np.bincount(cells, is_zero, size)[cells] - is_zero
        return np.where(other_zeros > 0, 0.0, products[cells] / factors)
    best = np.full(size, -np.inf if writes.combine == "max" else np.inf)
    COMBINERS[writes.combine].at(best, cells, terms)
    wins = (terms == best[cells]) | np.isnan(terms)
    # Terms that tie share the gradient evenly.
    return np.asarray(wins / np.bincount(cells, wins, size)[cells])


def _as_in_torch(
    writes: Writes, cells: np.ndarray, terms: np.ndarray, slopes: np.ndarray, is_reset: np.ndarray
) -> np.ndarray:
    if writes.combine == "replace":
        return np.ones(cells.size)
    if writes.combine not in ("max", "min"):
        return slopes
    # A cell's own value takes a share of a tie even where it was left out, and that share goes nowhere.
    ties = np.bincount(cells, slopes > 0, is_reset.size)[cells]
    takes_a_share = is_reset[cells] & (writes.data.reshape(-1)[cells] == terms)
    return np.where(takes_a_share, slopes * ties / (ties + 1), slopes)


def _slopes_of_values(writes: Writes, held: np.ndarray, elements: np.ndarray) -> tuple[np.ndarray | float, ...]:
    """The slopes of a write's value with respect to its source element, and to its cell's first value."""
    scale = 1.0 if writes.scale is None else float(writes.scale)
    match writes.update:
        case "+=" | "-=":
            return (1.0 if writes.update == "+=" else -1.0), 1.0
        case "*=":
            return held, elements
        case "/=":
            return -held / elements**2, 1 / elements
    return scale, 0.0
