"""Memory for large results.

The system zeroes each page of a large new array, which takes about as long as filling it. So when such a result is
dropped, we keep its memory for a second, in case the next call wants as much again.
"""

from __future__ import annotations

import os
import queue
import threading
import time
import weakref

import numpy as np

#: The C library does as much for smaller arrays.
LARGE_BYTES = 2**24
KEPT_SECONDS = 1.0
_CACHE_LINE = 64


class _Lease:
    """Every view of a result refers to this, so the memory is free exactly when this is."""

    def __init__(self, block: np.ndarray) -> None:
        address = block.ctypes.data + -block.ctypes.data % _CACHE_LINE
        self.block = block
        self.__array_interface__ = block[_CACHE_LINE:].__array_interface__ | {"data": (address, False)}


class _Spare:
    """At most one block, and the thread that lets it go."""

    def __init__(self) -> None:
        self.blocks: list[np.ndarray] = []
        self._kept: queue.SimpleQueue[float] = queue.SimpleQueue()
        self.sweeper: threading.Thread | None = None

    def take(self, size: int) -> np.ndarray | None:
        try:
            block = self.blocks.pop()
        except IndexError:
            return None
        return block if block.size == size else None

    def keep(self, block: np.ndarray) -> None:
        # The garbage collector can call this anywhere, so it takes no lock.
        self.blocks[:] = [block]
        self._kept.put(time.monotonic())

    def is_swept(self) -> bool:
        if self.sweeper is None:
            sweeper = threading.Thread(target=self._sweep, name="scatterlab-memory", daemon=True)
            try:
                sweeper.start()
            except RuntimeError:
                return False
            self.sweeper = sweeper
        return True

    def _sweep(self) -> None:
        while True:
            time.sleep(max(self._kept.get() + KEPT_SECONDS - time.monotonic(), 0))
            if self._kept.empty():
                self.blocks.clear()


_spare = _Spare()


def empty_like(data: np.ndarray) -> tuple[np.ndarray, bool]:
    """An array to fill, and whether its pages have been used before."""
    if data.nbytes < LARGE_BYTES or not _spare.is_swept():
        return np.empty(data.shape, data.dtype), False
    block = _spare.take(data.nbytes + _CACHE_LINE)
    lease = _Lease(np.empty(data.nbytes + _CACHE_LINE, np.uint8) if block is None else block)
    weakref.finalize(lease, _keep, lease.block).atexit = False
    return np.asarray(lease).view(data.dtype).reshape(data.shape), block is not None


def release() -> None:
    """Let the spare block go now."""
    _spare.blocks.clear()


def _keep(block: np.ndarray) -> None:
    if _spare.sweeper is not None:
        _spare.keep(block)


def _start_afresh() -> None:
    global _spare
    _spare.blocks.clear()
    _spare = _Spare()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
