"""The last step for a range of cells: divide by the counts, and narrow to the data's dtype."""

from __future__ import annotations

import numpy as np

from scatterlab.dtypes import cast, float_info, is_float
from scatterlab.kernels import reference
from scatterlab.kernels.writes import Writes


def finish(writes: Writes, result: np.ndarray, sums: list[np.ndarray], counts: np.ndarray, in_place: bool) -> None:
    """`result` and `sums` have a row for each count. A row that nothing reached already holds the data."""
    # Pieces this small keep NumPy's temporaries in the cache, and a small part of the memory that we take.
    piece = min(max(result.size // 32, 2**12), 2**17)
    height = max(piece // result.shape[1], 1)
    with np.errstate(all="ignore"):
        for top in range(0, counts.size, height):
            tallies = counts[top : top + height]
            touched = np.count_nonzero(tallies)
            if not touched:
                continue
            # In place, the other rows are only divided by one, which is quicker than stepping around them.
            whole = touched == tallies.size or (in_place and 4 * touched > tallies.size)
            rows = slice(top, top + height) if whole else top + np.flatnonzero(tallies)
            for left in range(0, result.shape[1], piece):
                part = rows, slice(left, left + piece)
                result[part] = _finished(writes, [cells[part] for cells in sums], counts[rows, None])


def _finished(writes: Writes, sums: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
    mean, dtype = writes.mean, writes.data.dtype
    if mean is None:
        return cast(sums[0], dtype)
    counts = counts + writes.include_self
    if len(sums) == 2:
        return _floor_divide(sums[0], sums[1], counts)
    if is_float(mean.counter):
        # A float that counts by ones stops where its spacing becomes two.
        counts = np.minimum(counts, 2 ** (float_info(mean.counter).nmant + 1))
    return cast(reference.divide(sums[0], cast(counts, mean.counter), mean, dtype), dtype)


def _floor_divide(high: np.ndarray, low: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`(high * 2**32 + low) // counts`, by long division."""
    quotient, remainder = np.divmod(high + (low >> 32), counts)
    return (quotient << 32) + ((remainder << 32) + (low & 0xFFFFFFFF)) // counts
