"""Let one thread abandon the work that another is waiting for."""

from __future__ import annotations

import threading
from contextvars import ContextVar

_active: ContextVar[tuple[Cancellation, ...]] = ContextVar("cancellations", default=())


class Cancelled(BaseException):
    """Like KeyboardInterrupt, this is no failure of the work, so it passes the handlers that record failures."""


class Cancellation:
    """Inside `with token:`, a wait for a worker raises Cancelled soon after `token.cancel()`."""

    def __init__(self) -> None:
        self._event = threading.Event()

    def cancel(self) -> None:
        self._event.set()

    @property
    def cancelled(self) -> bool:
        return self._event.is_set()

    def __enter__(self) -> Cancellation:
        _active.set((*_active.get(), self))
        return self

    def __exit__(self, *details: object) -> None:
        _active.set(_active.get()[:-1])


def check_cancelled() -> None:
    if any(token.cancelled for token in _active.get()):
        raise Cancelled
