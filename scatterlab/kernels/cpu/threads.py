"""A pool of plain threads, which shares no runtime with torch or ONNX Runtime and survives a fork."""

from __future__ import annotations

import os
import queue
import threading
from collections.abc import Callable, Sequence

_requests: queue.SimpleQueue[_Job] = queue.SimpleQueue()
_helpers: list[threading.Thread] = []


class _Job:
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
    job = _Job(tasks)
    for number in range(min(threads, len(tasks)) - 1):
        if number < len(_helpers) or _add_helper():
            _requests.put(job)
    try:
        job.work()
        for _ in tasks:
            if error := job.outcomes.get():
                raise error
    finally:
        job.waiting.clear()


def _add_helper() -> bool:
    helper = threading.Thread(target=_serve, args=(_requests,), name="scatterlab-kernel", daemon=True)
    try:
        helper.start()
    except RuntimeError:
        # The system has no thread to spare, or the interpreter is shutting down.
        return False
    _helpers.append(helper)
    return True


def _serve(requests: queue.SimpleQueue[_Job]) -> None:
    while True:
        requests.get().work()


def _forget_helpers() -> None:
    global _requests
    _requests = queue.SimpleQueue()
    _helpers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_helpers)
