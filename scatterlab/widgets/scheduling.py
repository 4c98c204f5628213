"""How slow work gets its turn. No other module of the widgets starts a thread, or waits on one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Protocol

_THREAD_NAME = "scatterlab-widget"


class Scheduler(Protocol):
    def start(self, work: Callable[[], None]) -> None:
        """Do the work some time after this call has returned."""

    def pause(self, seconds: float, until: threading.Event) -> None:
        """From within such work, let up to so long pass. It only saves effort, so doing nothing is right too."""

    def is_within_work(self) -> bool:
        """Whether the caller is such work, and so is not answering a message of the browser's."""

    def is_busy(self) -> bool:
        """Whether any work has not ended."""


class Threads:
    def start(self, work: Callable[[], None]) -> None:
        threading.Thread(target=work, name=_THREAD_NAME, daemon=True).start()

    def pause(self, seconds: float, until: threading.Event) -> None:
        until.wait(seconds)

    def is_within_work(self) -> bool:
        return threading.current_thread().name == _THREAD_NAME

    def is_busy(self) -> bool:
        return any(thread.name == _THREAD_NAME for thread in threading.enumerate())


#: A Python that has no threads puts another here, before it makes a widget.
scheduler: Scheduler = Threads()
