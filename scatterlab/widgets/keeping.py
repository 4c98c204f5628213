"""Keep a Lab's last edit beyond its kernel, so that the same cell can offer it when it is run again.

Running a cell erases its outputs first. So the edit is looked for in the notebook's file, which travels with it, and in
the user's cache folder, which also has what was never saved.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from IPython import get_ipython

from scatterlab.files import write_file
from scatterlab.releases.tools import cache_folder

VERSION = 1
_KEPT_SECONDS, _MAX_KEPT = 90 * 24 * 60 * 60, 5
#: How many Labs the running cell has displayed, by the message that runs it.
_displayed: Counter[str] = Counter()


@dataclass(frozen=True)
class Kept:
    #: The call and the settings, as a shared text.
    text: str | None = None
    #: The bug report that was pasted. It is offered as text, and never run unasked.
    report: str | None = None
    time: float = field(default_factory=time.time, compare=False)


@dataclass(frozen=True)
class Place:
    """One Lab of one cell."""

    notebook: str
    cell: str
    number: int

    @staticmethod
    def of_next_lab() -> Place | None:
        """None where the running cell is not known."""
        kernel = getattr(get_ipython(), "kernel", None)
        message = kernel.get_parent() if kernel else {}
        about = message.get("metadata") or {}
        cell = about.get("cellId") or about.get("colab", {}).get("cell_id")
        if not cell:
            return None
        run = message["header"]["msg_id"]
        number = _displayed[run]
        _displayed.clear()
        _displayed[run] = number + 1
        return Place(os.environ.get("JPY_SESSION_NAME", ""), str(cell), number)

    @property
    def _file(self) -> Path:
        return cache_folder() / "labs" / f"{hashlib.sha256(repr(self).encode()).hexdigest()[:24]}.json"

    def document(self, kept: list[Kept]) -> dict[str, Any]:
        """`kept` has the newest edit first, and then those that are still on offer."""
        newest, *older = kept[:_MAX_KEPT] or [Kept()]
        return {"version": VERSION, "number": self.number, **asdict(newest), "earlier": list(map(asdict, older))}

    def store(self, kept: list[Kept]) -> None:
        """The notebook has it too, so a cache that cannot be written costs nothing that was saved."""
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_file(self._file, json.dumps(self.document(kept)))
            for file in self._file.parent.iterdir():
                if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                    file.unlink()

    def earlier(self) -> list[Kept]:
        """What was last kept for this Lab. Whatever is damaged, or of another version, is passed over."""
        documents: list[Any] = []
        with contextlib.suppress(OSError, ValueError):
            documents.append(json.loads(self._file.read_bytes()))
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            cells = (
                each for each in json.loads(Path(self.notebook).read_bytes())["cells"] if each.get("id") == self.cell
            )
            documents += [output.get("metadata", {}).get("scatterlab") for cell in cells for output in cell["outputs"]]
        own = [
            each
            for each in documents
            if _is_an_edit(each) and (each.get("version"), each.get("number")) == (VERSION, self.number)
        ]
        newest: Any = max(own, key=lambda document: document["time"], default={})
        older = newest.get("earlier")
        edits = filter(_is_an_edit, [newest, *(older if isinstance(older, list) else ())])
        return [Kept(each["text"], each["report"], each["time"]) for each in edits if each["text"] or each["report"]]


def _is_an_edit(document: Any) -> bool:
    if not isinstance(document, dict) or not isinstance(document.get("time"), int | float):
        return False
    return all(isinstance(document.get(name, 0), str | None) for name in ("text", "report"))
