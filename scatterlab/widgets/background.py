"""Slow work, kept off the thread that handles edits."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

from scatterlab.errors import ScatterError
from scatterlab.workers.cancellation import Cancellation, Cancelled

#: Held while any widget's state changes. Linked widgets change each other, so one lock serves them all.
STATE_LOCK = threading.RLock()


def message_of(error: Exception) -> str:
    return str(error) if isinstance(error, ScatterError) else f"{type(error).__name__}: {error}"


class Job:
    """One piece of work's hold on its widget. Once a newer job has started, its methods raise Cancelled."""

    def __init__(self) -> None:
        self.cancellation = Cancellation()
        self._dropped = threading.Event()

    def cancel(self) -> None:
        self._dropped.set()
        self.cancellation.cancel()

    def pause(self, seconds: float) -> None:
        """Wait, in case another edit is about to make the rest needless."""
        if self._dropped.wait(seconds):
            raise Cancelled

    def publish(self, change: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        """Change the widget, unless this work has become stale."""
        with STATE_LOCK:
            self.pause(0)
            change(*arguments, **keywords)


class Background:
    """Runs the newest work that it was given, on a thread that ends when there is none."""

    def __init__(self, on_error: Callable[[str], Any]) -> None:
        self._on_error = on_error
        self._job: Job | None = None
        self._waiting: tuple[Callable[[Job], Any], Job] | None = None
        self._thread: threading.Thread | None = None
        self._closed = False

    def start(self, work: Callable[[Job], Any]) -> None:
        with STATE_LOCK:
            self.cancel()
            if self._closed:
                return
            self._job = Job()
            self._waiting = work, self._job
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="scatterlab-widget", daemon=True)
                self._thread.start()

    def cancel(self) -> None:
        with STATE_LOCK:
            if self._job is not None:
                self._job.cancel()
            self._job = self._waiting = None

    def close(self) -> None:
        self._closed = True
        self.cancel()

    def _serve(self) -> None:
        while True:
            with STATE_LOCK:
                waiting, self._waiting = self._waiting, None
                if waiting is None:
                    self._thread = None
                    return
            work, job = waiting
            try:
                try:
                    with job.cancellation:
                        work(job)
                except Exception as error:
                    job.publish(self._on_error, message_of(error))
            except Cancelled:
                pass
