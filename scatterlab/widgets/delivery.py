"""Get what a background thread changed to the browser, also where only replies arrive.

Colab drops whatever a thread sends on its own. So the browser polls for as long as any work is under way, and all that
threads have sent since the last poll is then sent again, from the handler of that poll.
"""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable

from scatterlab.widgets import scheduling

#: Tells this process's widgets from those of other kernels on the same page.
KERNEL = uuid.uuid4().hex[:12]

_unconfirmed: dict[weakref.WeakMethod[Callable[[], object]], None] = {}


def send_again_later(send: Callable[[], object]) -> None:
    """Call this after sending something. `send` is a bound method that sends its present value."""
    if scheduling.scheduler.is_within_work():
        _unconfirmed[weakref.WeakMethod(send, lambda gone: _unconfirmed.pop(gone, None))] = None


def is_working() -> bool:
    """Whether a poll could bring anything."""
    return scheduling.scheduler.is_busy() or bool(_unconfirmed)


def catch_up() -> bool:
    """Send those again. Returns whether more may come, so that the browser should poll once more."""
    was_working = is_working()
    for reference in list(_unconfirmed):
        _unconfirmed.pop(reference, None)
        if send := reference():
            send()
    return was_working
