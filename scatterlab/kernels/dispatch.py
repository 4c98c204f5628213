"""Choose the kernel for a list of writes."""

from __future__ import annotations

import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from scatterlab.errors import ScatterError
from scatterlab.kernels import reference
from scatterlab.kernels.cpu import kernel
from scatterlab.kernels.cpu.threads import run_all
from scatterlab.kernels.writes import Writes

#: Below both of these, a call always runs on NumPy.
SMALL_WRITES, SMALL_BYTES = 2**14, 2**20
#: From either of these on, it is always compiled.
LARGE_WRITES, LARGE_BYTES = 2**20, 2**24
#: Calls in between run on NumPy until those with the same dtypes and options have taken this long in all, which is
#: about what loading their compiled kernel costs. Later ones are compiled.
PATIENCE_SECONDS = 0.25
_MAX_THREADS = 16

_seconds_on_numpy: defaultdict[tuple[Any, ...], float] = defaultdict(float)


def apply(
    writes: Writes,
    *,
    threads: int | None = None,
    compiled: bool | None = None,
    out: np.ndarray | None = None,
    check: Callable[[], None] | None = None,
) -> np.ndarray:
    """The data after the writes, applied in order. Its bits depend on neither `threads` nor `compiled`.

    `threads` is the most that may be used. `compiled` forces the compiled kernel or NumPy, whatever the size.
    `out` takes the place of a new array. It is row-major, and is either the data itself or overlaps none of the arrays.

    If nobody has checked the index entries yet, pass a `check` that raises for a bad one. It is called before NumPy
    runs. The compiled kernel checks them itself, and raises IndexError. Either way, `out` is then as it was.
    """
    if threads is not None and (type(threads) is not int or threads < 1):
        threads = _checked(threads)
    dtypes = (writes.data.dtype, writes.source.dtype, writes.accumulator or writes.data.dtype)
    kind = (*dtypes, writes.combine, writes.update, writes.include_self, writes.scale is None)
    count, size = writes.count, writes.data.nbytes
    small = count < SMALL_WRITES and size < SMALL_BYTES
    if compiled is None:
        if count >= LARGE_WRITES or size >= LARGE_BYTES:
            _seconds_on_numpy[kind] = PATIENCE_SECONDS
        compiled = not small and _seconds_on_numpy[kind] >= PATIENCE_SECONDS
    if compiled and kernel.takes(writes):
        return kernel.apply(writes, threads or default_threads(), out)
    started = time.perf_counter()
    if check is not None:
        check()
    result = reference.apply(writes, out)
    if not small:
        _seconds_on_numpy[kind] += time.perf_counter() - started
    return result


def copy(array: np.ndarray) -> np.ndarray:
    """A row-major copy in this machine's byte order. A large one is shared among threads."""
    dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    if array.nbytes < LARGE_BYTES or not array.flags.c_contiguous:
        return np.array(array, dtype, order="C")
    result, count = np.empty(array.shape, dtype), default_threads()
    targets, sources = (np.array_split(np.asarray(each).reshape(-1), count) for each in (result, array))
    run_all([partial(np.copyto, target, source) for target, source in zip(targets, sources)], count)
    return result


def _checked(threads: Any) -> int:
    if isinstance(threads, np.integer) and threads >= 1:
        return int(threads)
    raise ScatterError(f"threads is {threads!r}, but must be a whole number from 1 up, or None for every core.")


def default_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MAX_THREADS)
