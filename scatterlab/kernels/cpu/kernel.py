"""Apply writes with the compiled loops, one range of cells at a time."""

from __future__ import annotations

from functools import partial

import numpy as np

from scatterlab.dtypes import cast, float_info, identity, is_float
from scatterlab.kernels import reference
from scatterlab.kernels.cpu import library, ranges
from scatterlab.kernels.cpu.layout import layout_of
from scatterlab.kernels.cpu.threads import run_all
from scatterlab.kernels.writes import Writes

#: Scratch memory that any call may take, however small its arrays.
SMALLEST_BUDGET = 2**19
#: Rows are finished this many cells at a time, to keep NumPy's temporaries in the cache.
_FINISHED_AT_ONCE = 2**15


def supports(writes: Writes) -> bool:
    if writes.scale is not None and writes.update is not None:
        return False
    # The halves of an exact int64 sum overflow from 2**31 writes on.
    return writes.count < 2**31 - 1 or writes.accumulator != np.dtype(object)


def apply(writes: Writes, threads: int) -> np.ndarray:
    result = np.empty(writes.data.shape, writes.data.dtype)
    if result.size:
        job = _Job(writes, result, threads)
        run_all([partial(job.fill, low, high) for low, high in job.ranges], job.threads)
    return result


class _Job:
    """One call's arrays and loops. Without a wider accumulator, the writes go straight into the result."""

    def __init__(self, writes: Writes, result: np.ndarray, threads: int) -> None:
        self.writes, self.result = writes, result.reshape(-1)
        self.data, self.source = np.ascontiguousarray(writes.data), np.ascontiguousarray(writes.source)
        self.data_at, self.source_at, self.result_at = (
            self.data.ctypes.data,
            self.source.ctypes.data,
            result.ctypes.data,
        )
        self.scanner = library.scanner()
        dtype = result.dtype
        wanted = writes.accumulator or dtype
        self.in_place = wanted == dtype
        # Where the reference sums Python's integers, we sum the high and the low halves of each.
        exact = wanted.hasobject
        self.accumulator = dtype if exact else wanted
        self.counted = not (self.in_place and writes.include_self and writes.mean is None)
        scratch = 0 if self.in_place else self.accumulator.itemsize * (1 + exact)
        budget = self._budget() // threads if self.counted else 0
        widest = budget // scratch if scratch else result.size
        self.layout = layout_of(writes, whole_rows=self.counted, widest=widest)
        self.threads = ranges.useful_threads(writes, self.layout, threads)
        longest = result.size
        if self.counted:
            longest = int(self._budget() / self.threads / (scratch + 8 / self.layout.pitch))
        self.ranges = ranges.cut(writes, self.layout, self.threads, longest)

        self.scale = None if writes.scale is None else writes.scale.astype(dtype)
        self.identity = None if writes.include_self else identity(writes.combine, self.accumulator)
        changes = ["high", "low"] if exact else ["scale" if self.scale is not None else writes.update]
        form = (dtype, self.source.dtype, self.accumulator, writes.combine)
        direct = self.layout.direct and not self.counted
        #: For each sum that is kept, the loops that write runs, write lines and start rows.
        self.loops = [
            (
                library.loop("write_runs", *form, change),
                library.loop("write_line", *form, change) if direct else 0,
                self._start_loop(change if exact else None),
            )
            for change in (changes if writes.count else [])
        ]

    def _budget(self) -> int:
        """The scratch memory of all threads together."""
        index = sum(getattr(part, "entries", self.result[:0]).nbytes for part in self.writes.target.coordinates)
        return max((self.result.nbytes + index) * 2 // 3, SMALLEST_BUDGET)

    def _start_loop(self, change: str | None) -> int:
        if self.identity is not None:
            return library.loop("write_runs", self.accumulator, self.accumulator, self.accumulator, "replace")
        if self.in_place:
            return 0
        return library.loop("write_runs", self.data.dtype, self.data.dtype, self.accumulator, "replace", change)

    def fill(self, low: int, high: int) -> None:
        """Compute `result[low:high]`."""
        layout, itemsize = self.layout, self.result.itemsize
        result_at, data_at = self.result_at + low * itemsize, self.data_at + low * itemsize
        self.scanner.copy(result_at, data_at, (high - low) * itemsize)
        operands = (data_at, itemsize) if self.scale is None else (self.scale.ctypes.data, 0)
        start = (data_at, 1) if self.identity is None else (self.identity.ctypes.data, 0)
        sums, counts = [], None
        for write_runs, write_line, start_runs in self.loops:
            cells = self.result[low:high] if self.in_place else np.empty(high - low, self.accumulator)
            del counts
            counts = np.zeros((high - low) // layout.pitch, np.int64) if self.counted else None
            outside = self.scanner.scan(
                *(layout.table, self.scanner.workspace_for(layout.table), layout.width, layout.step, low, high),
                *(write_runs, write_line),
                *(result_at if self.in_place else cells.ctypes.data, cells.itemsize),
                *(self.source_at, self.source.itemsize),
                *operands,
                *(0 if counts is None else counts.ctypes.data, start_runs, *start),
            )
            if outside:
                raise IndexError("An index entry is out of bounds.")
            sums.append(cells.reshape(-1, layout.pitch))
        if counts is not None and (self.writes.mean is not None or not self.in_place):
            self._finish(self.result[low:high].reshape(-1, layout.pitch), sums, counts)

    def _finish(self, result: np.ndarray, sums: list[np.ndarray], counts: np.ndarray) -> None:
        """Divide and narrow the rows that were written to. The others already hold the data."""
        height = max(_FINISHED_AT_ONCE // result.shape[1], 1)
        with np.errstate(all="ignore"):
            for top in range(0, counts.size, height):
                tallies = counts[top : top + height]
                touched = np.flatnonzero(tallies)
                if not touched.size:
                    continue
                rows = slice(top, top + height) if touched.size == tallies.size else top + touched
                for left in range(0, result.shape[1], _FINISHED_AT_ONCE):
                    part = rows, slice(left, left + _FINISHED_AT_ONCE)
                    result[part] = self._finished([cells[part] for cells in sums], counts[rows, None])

    def _finished(self, sums: list[np.ndarray], counts: np.ndarray) -> np.ndarray:
        mean, dtype = self.writes.mean, self.result.dtype
        if mean is None:
            return cast(sums[0], dtype)
        counts = counts + self.writes.include_self
        if len(sums) == 2:
            return _floor_divide(*sums, counts)
        if is_float(mean.counter):
            # A float that counts by ones stops where its spacing becomes two.
            counts = np.minimum(counts, 2 ** (float_info(mean.counter).nmant + 1))
        return cast(reference.divide(sums[0], cast(counts, mean.counter), mean, dtype), dtype)


def _floor_divide(high: np.ndarray, low: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`(high * 2**32 + low) // counts`, by long division."""
    quotient, remainder = np.divmod(high + (low >> 32), counts)
    return (quotient << 32) + ((remainder << 32) + (low & 0xFFFFFFFF)) // counts
