"""Whether some order of a call's writes really gives an answer.

The judge allows whatever lies within the worst case of rounding, which is too kind for marking a learner.
"""

from __future__ import annotations

import numpy as np

from scatterlab.calls.call import Call, writes_of
from scatterlab.dtypes import cast, identity, same_values
from scatterlab.kernels import reference
from scatterlab.kernels.writes import COMBINERS, Writes
from scatterlab.verdicts.judge import judge

#: Past this many partial results for one cell, the search stops and the judge's bound decides.
_MAX_STATES = 20_000


def wrong_cells(call: Call, found: np.ndarray) -> tuple[tuple[int, ...], ...]:
    """The position of each cell that holds what no order gives. `found` has the result's shape and dtype."""
    writes, beyond = writes_of(call), judge(call, found).wrong_cells
    is_wrong = np.zeros(found.shape, bool)
    is_wrong[tuple(beyond.T) if found.ndim else ()] = len(beyond) > 0
    for cell in np.flatnonzero(~same_values(found, call.result()) & ~is_wrong).tolist():
        endings = _endings(writes, cell)
        is_wrong.flat[cell] = endings is not None and not same_values(endings, found.reshape(-1)[cell : cell + 1]).any()
    return tuple(map(tuple, np.argwhere(is_wrong).tolist()))


def _endings(writes: Writes, cell: int) -> np.ndarray | None:
    """Every value that one cell can end with. torch sums 16-bit floats in float32 on a CPU, and not on a GPU."""
    values, dtype = writes.values_of(writes.target.numbers_at(writes.grid, cell)), writes.data.dtype
    if writes.combine == "replace":
        return values
    endings = []
    for accumulator in {dtype, writes.accumulator or dtype}:
        own = writes.data.reshape(-1)[cell] if writes.include_self else identity(writes.combine, accumulator)
        totals = _totals(COMBINERS[writes.combine], np.array([own]).astype(accumulator), values.astype(accumulator))
        if totals is None:
            return None
        if writes.mean is not None:
            counts = np.full(totals.size, values.size + writes.include_self, writes.mean.counter)
            totals = reference.divide(totals, counts, writes.mean, dtype)
        endings.append(cast(totals, dtype))
    return np.concatenate(endings)


def _totals(combine: np.ufunc, start: np.ndarray, values: np.ndarray) -> np.ndarray | None:
    """Orders that have used the same values so far share one state, with each total that they can have reached."""
    distinct, counts = np.unique(values, return_counts=True)
    states, visited = {tuple(counts.tolist()): start}, 0
    for _ in values:
        following: dict[tuple[int, ...], list[np.ndarray]] = {}
        for left, totals in states.items():
            for place in np.flatnonzero(left).tolist():
                with np.errstate(all="ignore"):
                    reached = combine(totals, distinct[place])
                following.setdefault((*left[:place], left[place] - 1, *left[place + 1 :]), []).append(reached)
        states = {left: np.unique(np.concatenate(parts)) for left, parts in following.items()}
        visited += sum(totals.size for totals in states.values())
        if visited > _MAX_STATES:
            return None
    return np.concatenate(list(states.values()))
