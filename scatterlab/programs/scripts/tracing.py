"""See which lines of a script run, and what they ask of torch, without changing anything that the script can call."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

_IS_AVAILABLE, _SOURCE_LINES = torch.cuda.is_available.__code__, inspect.getsourcelines.__code__


@dataclass
class Tracer:
    #: The script's file.
    path: str
    #: For a package by its name, what to do as soon as it has been imported.
    on_import: dict[str, Callable[[], None]]
    #: The lines that ran, or that TorchScript compiled.
    ran: set[int] = field(default_factory=set)
    #: Whether the script itself asked torch if there is a GPU.
    looked_for_cuda: bool = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(None)

    def _on_call(self, frame: Any, event: str, argument: Any) -> Any:
        code = frame.f_code
        if code.co_filename == self.path:
            return self._in_script
        if code is _IS_AVAILABLE:
            self.looked_for_cuda |= frame.f_back.f_code.co_filename == self.path
        elif code is _SOURCE_LINES and frame.f_back.f_globals["__name__"] == "torch._sources":
            return self._reading_source
        elif code.co_name == "<module>" and frame.f_globals.get("__name__") in self.on_import:
            return self._importing
        return None

    def _in_script(self, frame: Any, event: str, argument: Any) -> Any:
        if event == "line":
            self.ran.add(frame.f_lineno)
        return self._in_script

    def _reading_source(self, frame: Any, event: str, returned: Any) -> Any:
        """TorchScript runs a function's text, and not the function."""
        code = getattr(frame.f_locals["object"], "__code__", None)
        if event == "return" and returned and code and code.co_filename == self.path:
            lines, first = returned
            self.ran.update(range(first, first + len(lines)))
        return self._reading_source

    def _importing(self, frame: Any, event: str, argument: Any) -> Any:
        if event == "return" and frame.f_code.co_filename == frame.f_globals.get("__file__"):
            # A package that failed to import has nothing to watch.
            with contextlib.suppress(AttributeError):
                self.on_import[frame.f_globals["__name__"]]()
        return self._importing
