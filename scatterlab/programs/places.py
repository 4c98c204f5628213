"""Say where in somebody's code something happened."""

from __future__ import annotations

import inspect
import linecache
import os
import sysconfig
import traceback
from collections.abc import Iterable
from typing import NamedTuple

from scatterlab.markup import shortened
from scatterlab.programs.reports.pasted import Script

#: The scripts that this process has run, by the path that each was saved under.
SCRIPTS: dict[str, Script] = {}

_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = f"-packages{os.sep}torch{os.sep}"


class Line(NamedTuple):
    file: str
    number: int

    @property
    def place(self) -> str:
        script = SCRIPTS.get(self.file)
        return script.place(self.number) if script else f"{os.path.basename(self.file)}, line {self.number}"

    @property
    def is_torchs(self) -> bool:
        return _TORCH in self.file

    @property
    def is_users(self) -> bool:
        """Whether it lies in somebody's own file, and not in an installed library."""
        return "-packages" not in self.file and not self.file.startswith(
            (_OURS, sysconfig.get_path("stdlib"), "<fro", "<str", "<eval")
        )

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.number).strip()
        return f"{self.place} ({shortened(text)})" if text else self.place


def calling_lines() -> list[Line]:
    """The lines that led here, innermost first, without our own."""
    lines = (Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_stack(inspect.currentframe()))
    return [line for line in lines if not line.file.startswith(_OURS)]


def lines_of(error: BaseException) -> list[Line]:
    """The lines that led to an error, innermost first."""
    return [Line(frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)][::-1]


def innermost(lines: Iterable[Line]) -> Line:
    return next((line for line in lines if not line.is_torchs and not line.file.startswith(_OURS)), Line("", 0))


def users_line(lines: Iterable[Line]) -> Line | None:
    return next((line for line in lines if line.is_users), None)


def origin_of(lines: list[Line]) -> str:
    """The innermost line outside torch. If that is a library's, the user's own line follows it."""
    inner, own = innermost(lines), users_line(lines)
    return f"{inner}, called from {own}" if own and own != inner else str(inner)
