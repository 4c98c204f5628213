"""The compiled functions, each loaded on first use. This is the only way in to Numba."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import threading
from typing import Any

import numpy as np

_lock = threading.Lock()
#: False in a process that was forked while another thread was in Numba, whose locks nobody will now release.
usable = True
#: Holds every function for good, since we hand out bare addresses.
_loaded: dict[Any, Any] = {}


def _after_fork() -> None:
    # Taking the lock before the fork would deadlock: `logging` takes its own first, and Numba needs that one.
    global usable
    usable = not _lock.locked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@functools.cache
def function(name: str) -> Any:
    """`fill`, `lead` or `linger`. Its `ctypes` form runs without the interpreter's lock."""
    with _lock:
        from scatterlab.kernels.cpu import native, scan, team

        if name not in _loaded:
            template = getattr(scan if name == "fill" else team, name)
            _loaded[name] = native.compile_cached(native.specialised(template))
        return _loaded[name]


@functools.cache
def loop(
    name: str, data: np.dtype, source: np.dtype, accumulator: np.dtype, combine: str, change: str | None = None
) -> int:
    """The address of `write_runs` or `write_line`, for one kind of write."""
    dtypes = [data.name, source.name, accumulator.name]
    if combine == "replace" and change is None and data == source == accumulator:
        # Moving bits takes one loop for each size.
        dtypes = [f"int{8 * data.itemsize}"] * 3
    with _lock:
        from scatterlab.kernels.cpu import loops

        form = loops.Form(dtypes[0], dtypes[1], dtypes[2], combine, change)
        if (name, form) not in _loaded:
            _loaded[name, form] = loops.compile_loop(getattr(loops, name), form)
        return _loaded[name, form].address


@functools.cache
def give_way() -> int | None:
    """The address of the system's function that lets another thread run."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
