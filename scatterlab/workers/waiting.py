"""What a thread is waiting for, and how long all of its requests to workers may take together."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

#: Whoever shows progress puts a list here, and reads from it what is under way, outermost first.
under_way: ContextVar[list[str] | None] = ContextVar("under_way", default=None)


@contextlib.contextmanager
def waiting_for(what: str) -> Iterator[None]:
    stack = under_way.get()
    stack = [] if stack is None else stack
    stack.append(what)
    try:
        yield
    finally:
        stack.pop()


class OutOfTime(BaseException):
    """A budget is spent. This is no failure of the work, so it passes the handlers that record failures."""


@dataclass
class Budget:
    seconds: float
    deadline: float


budget: ContextVar[Budget | None] = ContextVar("budget", default=None)


@contextlib.contextmanager
def within(seconds: float | None) -> Iterator[Budget]:
    """Inside, a wait for a worker raises OutOfTime once so many seconds have passed in all. None sets no limit."""
    allowed = seconds or float("inf")
    token = budget.set(limit := Budget(allowed, time.monotonic() + allowed))
    try:
        yield limit
    finally:
        budget.reset(token)


@contextlib.contextmanager
def not_counted(what: str) -> Iterator[None]:
    """For work that is done only once, such as starting a worker, and that says nothing about the subject."""
    limit, started = budget.get(), time.monotonic()
    try:
        with within(None), waiting_for(what):
            yield
    finally:
        if limit:
            limit.deadline += time.monotonic() - started
