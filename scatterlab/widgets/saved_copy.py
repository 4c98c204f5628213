"""A widget's second output: plain HTML that follows it, and is what the notebook saves.

A saved widget needs its kernel, and without one it is an error message. So each widget is displayed together with a
copy of what it shows now. Styles hide whichever of the two is of no use.
"""

from __future__ import annotations

import uuid
from typing import Any

from IPython import get_ipython
from IPython.display import display, update_display

from scatterlab.widgets.background import Background, Job, StateLock
from scatterlab.widgets.delivery import send_again_later

_SETTLE_SECONDS = 0.15
_STYLE = """<style>
body:has(.live-{token} .scatterlab) :is(.copy-{token}, .jp-OutputArea-child:has(.copy-{token})),
.jp-OutputArea-child:has(+ .jp-OutputArea-child .copy-{token}):not(:has(.scatterlab)) {{ display: none !important }}
</style>"""
_NOTE = '<p style="opacity:.7"><small>This is a saved copy. Run the cell to use it again.</small></p>'


class HasSavedCopy:
    """For a widget. It calls `_copy_outdated` whenever what it shows has changed."""

    _lock: StateLock
    _copy_token: str | None = None
    _copying: Background | None = None
    _copy: tuple[dict[str, str], dict[str, Any]] | None = None

    @property
    def _messenger(self) -> Any:
        """The Widget through which the page is reached."""
        return self

    def _mark_as_live(self: Any) -> None:
        self._copy_token = uuid.uuid4().hex[:12]
        self.add_class(f"live-{self._copy_token}")

    def _static_html(self) -> str:
        """What a saved notebook shows where there is no kernel."""
        raise NotImplementedError

    def _keep(self) -> dict[str, Any]:
        """Store whatever must outlive the kernel, and return metadata for the copy."""
        return {}

    def _ipython_display_(self: Any) -> None:
        bundle = self._repr_mimebundle_()
        data, metadata = bundle if isinstance(bundle, tuple) else (bundle, {})
        if not hasattr(get_ipython(), "kernel") or self.comm is None:
            display({"text/plain": repr(self)}, raw=True)
            return
        self._copying = self._copying or Background(self.log.warning, self._lock)
        self._copy = self._copied(), self._keep()
        # The widget's own output is never updated, so it must hold nothing that can go stale.
        live = {kind: value for kind, value in data.items() if not kind.startswith("text/")}
        display(live | {"text/plain": ""}, metadata=metadata, raw=True)
        display(self._copy[0], metadata=self._copy[1], raw=True, display_id=self._copy_token)

    def _copied(self) -> dict[str, str]:
        page = f'<div class="copy-{self._copy_token}">{self._static_html()}{_NOTE}</div>'
        return {"text/plain": repr(self), "text/html": _STYLE.format(token=self._copy_token) + page}

    def _copy_outdated(self, change: Any = None) -> None:
        if self._copying is not None:
            self._copying.start(self._renew_copy)

    def _renew_copy(self, job: Job) -> None:
        job.pause(_SETTLE_SECONDS)
        job.publish(self._take_copy, self._keep())

    def _renew_copy_now(self) -> None:
        if self._copying is not None:
            self._take_copy(self._keep())

    def _take_copy(self, metadata: dict[str, Any]) -> None:
        if (copy := (self._copied(), metadata)) != self._copy:
            self._copy = copy
            self._send_copy()
            send_again_later(self._send_copy)

    def _send_copy(self) -> None:
        """A page that was reloaded ignores the first of these two, and a notebook other than Jupyter's the second."""
        if self._copy and self._copy_token:
            data, metadata = self._copy
            update_display(data, metadata=metadata, raw=True, display_id=self._copy_token)
            self._messenger._tell_page({"copy": {"token": self._copy_token, "data": data, "metadata": metadata}})

    def _close_copy(self) -> None:
        if self._copying is not None:
            self._copying.close()
