"""The compiled functions, each loaded on first use. This is the only way in to Numba."""

from __future__ import annotations

import functools
import os
import threading
from typing import Any

import numpy as np

_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of an import or a compilation would inherit locks that nobody will release.
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

#: Each function's owner, since we hand out bare addresses.
_loops: dict[tuple[Any, ...], Any] = {}


@functools.cache
def scanner() -> Any:
    with _lock:
        from scatterlab.kernels.cpu import scan

    return scan


@functools.cache
def loop(
    name: str, data: np.dtype, source: np.dtype, accumulator: np.dtype, combine: str, change: str | None = None
) -> int:
    """The address of `write_runs` or `write_line`, for one kind of write."""
    dtypes = [data.name, source.name, accumulator.name]
    if combine == "replace" and change is None and data == source == accumulator:
        # Moving bits takes one loop for each size.
        dtypes = [f"int{8 * data.itemsize}"] * 3
    key = (name, *dtypes, combine, change)
    with _lock:
        from scatterlab.kernels.cpu import loops

        if key not in _loops:
            _loops[key] = loops.compile_loop(getattr(loops, name), loops.Form(*key[1:]))
        return _loops[key].address
