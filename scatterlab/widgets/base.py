"""What every widget shares. static/pane.js is the other half.

A widget sets `_esm = bundle("its.js")`, sends state with `_show`, and answers the browser's `request("name", {...})`
in a method `_on_name`, whose return value or ScatterError goes back. Slow work goes to a `_background()`. Its
constructor ends with `_connect()`.
"""

from __future__ import annotations

import base64
import contextlib
import gzip
import html
import json
from collections.abc import Callable
from typing import Any

import anywidget
import ipywidgets
import traitlets

from scatterlab.errors import AmbiguousError, ScatterError
from scatterlab.frontend.bundle import static_text, without_comments
from scatterlab.releases.installing import Policy
from scatterlab.widgets.background import Background, StateLock, message_of
from scatterlab.widgets.delivery import KERNEL, catch_up, is_working, send_again_later
from scatterlab.widgets.saved_copy import HasSavedCopy


class Channel(ipywidgets.Widget):
    """Carries a widget's state and its messages.

    anywidget gives a widget two seconds to load. If a busy page takes longer, the widget is still drawn, but never gets
    another message. A plain widget has no such deadline.
    """

    #: As one text, which a notebook saves far more compactly than nested lists.
    state = traitlets.Unicode("{}").tag(sync=True)


class Widget(HasSavedCopy, anywidget.AnyWidget):
    _state = traitlets.Unicode("{}")
    #: The Channel's id. Nothing that this widget itself sends to the browser changes after it has opened.
    _channel = traitlets.Unicode().tag(sync=True)
    _kernel = traitlets.Unicode(KERNEL).tag(sync=True)

    #: The releases that only a shared text has named. Opening one is no request to install them.
    _withheld: Any = traitlets.Any(frozenset())

    def __init_subclass__(cls, **options: Any) -> None:
        if isinstance(script := vars(cls).get("_esm"), str):
            # A notebook that saves its widgets saves this once for each of them.
            packed = base64.b64encode(gzip.compress(without_comments(script).encode(), mtime=0)).decode()
            cls._esm = static_text("loader.js").replace("the packed pane", packed)
        super().__init_subclass__(**options)

    def __init__(self, *, _lock: StateLock | None = None, **traits: Any) -> None:
        self._lock = _lock or StateLock()
        self._shown: dict[str, Any] = {}
        self._backgrounds: list[Background] = []
        #: The start of each request that is too large for one message, by its id.
        self._pieces: dict[str, bytearray] = {}
        #: Whether a browser has had the widget on screen. Until then, slow work would be for nobody.
        self._seen = False
        self._line: Channel | None = None
        self._is_closed = False
        #: The widget whose saved copy shows this one: itself, or its Lab.
        self._copy_owner: HasSavedCopy = self
        super().__init__(**traits)

    def open(self) -> None:
        """ipywidgets calls this before the state is whole."""
        if self._line is not None:
            super().open()

    def _connect(self) -> None:
        """Open in the browser, with all that has been shown so far."""
        self._line = Channel(state=self._state)
        self._line.on_msg(self._receive)
        self._channel = self._line.model_id
        self._mark_as_live()
        self.open()

    def _holding_state(self) -> contextlib.AbstractContextManager[Any]:
        """The browser gets the state only as it is at the end of the block."""
        return self._line.hold_sync() if self._line else contextlib.nullcontext()

    def _tell_page(self, message: dict[str, Any], buffers: list[bytes] | None = None) -> None:
        if self._line is not None:
            self._line.send(message, buffers)

    def _show(self, **changes: Any) -> None:
        """Merge these into the state that the browser's `update` receives."""

        def merge() -> None:
            self._shown |= changes
            self._state = json.dumps(self._shown, separators=(",", ":"), ensure_ascii=False)
            if self._line is not None:
                self._line.state = self._state
            send_again_later(self._send_again)
            self._copy_outdated()

        self._lock.soon(merge)

    def _send_again(self) -> None:
        def send() -> None:
            if self._line is not None:
                self._line.send_state("state")
                self.layout.send_state("flex")
                # The lock may have left this to the very thread whose messages are lost.
                send_again_later(self._send_again)

        self._lock.soon(send)

    def _background(self, on_error: Callable[[str], Any]) -> Background:
        self._backgrounds.append(Background(on_error, self._lock, self._installation_policy))
        return self._backgrounds[-1]

    def _installation_policy(self) -> Policy:
        return Policy(lambda message: self._show(installing=message), self._withheld)

    def _receive(self, widget: Any, message: Any, buffers: list[memoryview]) -> None:
        if not isinstance(message, dict) or "request" not in message:
            return
        reply: dict[str, Any] = {"reply": message.get("id")}
        answer = None
        try:
            pieces = self._pieces.pop(message.get("id", ""), None)
            arguments = json.loads(pieces) if pieces else message.get("arguments", {})
            arguments |= {"content": bytes(buffers[0])} if buffers else {}
            with self._lock:
                answer = getattr(self, f"_on_{message['request']}")(**arguments)
        except Exception as error:
            reply["error"] = message_of(error)
            if isinstance(error, AmbiguousError):
                reply["readings"] = error.readings
            if not isinstance(error, ScatterError):
                self.log.exception("scatterlab could not answer %s", message["request"])
        reply["isWorking"] = is_working()
        if isinstance(answer, bytes):
            self._tell_page(reply, [answer])
        else:
            self._tell_page(reply | {"answer": answer})

    def _on_state(self) -> None:
        self._send_again()
        if self._copy_owner._messenger is self:
            self._copy_owner._send_copy()

    def _on_copy(self) -> None:
        """The notebook is about to be saved."""
        self._copy_owner._renew_copy_now()

    def _on_notebook(self, path: str) -> None:
        """The notebook's path on its server. The kernel knows only the name that it had at the start."""

    def _on_seen(self) -> None:
        self._seen = True

    def _on_poll(self) -> bool:
        return catch_up()

    def _on_piece(self, of: str, content: bytes) -> None:
        self._pieces.setdefault(of, bytearray()).extend(content)

    def _static_html(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"text/plain": repr(self), "text/html": self._static_html()}, metadata

    def close(self) -> None:
        self._is_closed = True
        self._close_copy()
        for background in getattr(self, "_backgrounds", ()):
            background.close()
        if self.comm is not None:
            self.layout.close()
        super().close()
        if line := getattr(self, "_line", None):
            self._line = None
            line.close()
