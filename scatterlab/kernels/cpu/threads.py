"""A pool of plain threads, which shares no runtime with torch or ONNX Runtime and survives a fork."""

from __future__ import annotations

import os
import queue
import threading
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from scatterlab.kernels.cpu import library
from scatterlab.kernels.cpu.job import BOARD, LINGERING

_requests: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_board = array("q", [0] * BOARD)
_helpers: list[threading.Thread] = []


class _Tasks:
    def __init__(self, tasks: Sequence[Callable[[], None]]) -> None:
        self.waiting = list(reversed(tasks))
        self.outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                task = self.waiting.pop()
            except IndexError:
                return
            try:
                task()
            except BaseException as error:
                self.outcomes.put(error)
                if not isinstance(error, Exception):
                    raise
            else:
                # Whoever waits may drop the arrays at once, and should not find that we still hold them.
                del task
                self.outcomes.put(None)


def run_all(tasks: Sequence[Callable[[], None]], threads: int) -> None:
    """Run the tasks on this thread and up to `threads - 1` others.

    The caller works too, so it finishes even if every helper is busy with another call. A task must hold on to
    the memory that it uses, because an interrupt does not wait for it.
    """
    job = _Tasks(tasks)
    _ask(job.work, min(threads, len(tasks)) - 1)
    try:
        job.work()
        for _ in tasks:
            if error := job.outcomes.get():
                raise error
    finally:
        job.waiting.clear()


def run_in_team(job: array[int], threads: int) -> int:
    """Do a short job, as `team.lead` does, after waking the helpers that are not lingering already."""
    fill, give_way = library.function("fill").address, library.give_way()
    asleep = threads - 1 - _board[LINGERING]
    if asleep > 0:
        linger = partial(_linger, library.function("linger"), _board, fill, give_way)
        _ask(linger, asleep - _requests.qsize(), threads - 1)
    return library.function("lead").ctypes(_board.buffer_info()[0], job.buffer_info()[0], fill, give_way)


def _linger(linger: Any, board: array[int], fill: int, give_way: int | None) -> None:
    # These arguments keep the code and the board alive, should the interpreter exit meanwhile.
    linger.ctypes(board.buffer_info()[0], fill, give_way)


def _ask(request: Callable[[], None], times: int, helpers: int = 0) -> None:
    while len(_helpers) < max(times, helpers) and _add_helper():
        pass
    for _ in range(min(times, len(_helpers))):
        _requests.put(request)


def _add_helper() -> bool:
    helper = threading.Thread(target=_serve, args=(_requests,), name="scatterlab-kernel", daemon=True)
    try:
        helper.start()
    except RuntimeError:
        # The system has no thread to spare, or the interpreter is shutting down.
        return False
    _helpers.append(helper)
    return True


def _serve(requests: queue.SimpleQueue[Callable[[], None]]) -> None:
    while True:
        requests.get()()


def _forget_helpers() -> None:
    global _requests
    _requests = queue.SimpleQueue()
    _helpers.clear()
    _board[:] = array("q", [0] * BOARD)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
