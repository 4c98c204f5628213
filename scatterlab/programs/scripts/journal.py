"""What a running script has done so far. The modules that watch it write here."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch.utils.weak import WeakIdKeyDictionary

from scatterlab.programs.messages import Failed, StepReply
from scatterlab.programs.places import Line, calling_lines, users_line
from scatterlab.programs.reports.pasted import Script
from scatterlab.programs.scripts.scopes import Scope, forget_unread_models, read_in_functions
from scatterlab.programs.scripts.script_recording import ScriptRecorder, without_modes
from scatterlab.programs.torch_models.copying import parameters_of
from scatterlab.programs.torch_models.parameter_files import are_any_stored, stored_copies
from scatterlab.programs.torch_models.torch_model import TorchModel
from scatterlab.programs.torch_models.watching import OnCpu
from scatterlab.workers.serve import give_back_memory


class Stopped(BaseException):
    """Ends a script just before the call that killed its last run. A script's own `try` does not swallow it."""


@dataclass
class Journal:
    script: Script
    #: The script's globals.
    names: dict[str, Any]
    #: A file that holds the number of the call under way, for the parent to read if this process dies in it.
    trail: str
    #: The call in which an earlier run died or was stopped, and how it ended.
    crash: tuple[int, Failed] | None
    #: The folder of the parent's Store, which takes the weights of large models.
    store: Path
    on_cpu: OnCpu = field(default_factory=OnCpu)
    steps: list[StepReply] = field(default_factory=list)
    #: The torch model of each step that has one, by the step's number.
    models: dict[int, TorchModel] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    untested: list[str] = field(default_factory=list)
    #: What exports, sessions and compiled calls raised, and where, even if the script caught it.
    errors: dict[BaseException, Line] = field(default_factory=dict)
    #: Whether we are inside a call that is being watched. What that does inside is its own business.
    busy: bool = False
    _calls: int = 0

    def __post_init__(self) -> None:
        self.recorder = ScriptRecorder(keeps_results=self.script.is_about_eager)
        self._read = read_in_functions(self.script.code)
        self._scopes: list[Scope] = []
        #: Its keys are the script's own parameters, of the models that were copied.
        self._parameters = WeakIdKeyDictionary()

    @property
    def held_bytes(self) -> int:
        """How much of the script's own memory has been copied, to be put back when its models are run again."""
        return sum(scope.byte_count for scope in self._scopes)

    def here(self) -> Line:
        return users_line(calling_lines()) or Line("", 0)

    def add(self, step: StepReply, model: TorchModel | None = None) -> None:
        if model:
            self.models[len(self.steps)] = model
        self.steps.append(step)

    def hold(self, model: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> TorchModel:
        """A copy of a model and its arguments as they are now, to be run after the script has ended."""
        held = TorchModel(model, args, kwargs, options, self.store, as_it_is=True)
        scope = Scope(self.names, self._read, model)
        held.script_scope = scope.restored
        self._scopes.append(scope)
        self._parameters.update(dict.fromkeys(parameters_of(model)))
        return held

    def set_models_aside(self) -> None:
        """Once the script has ended, free its own large models, since only our copies of them are run again."""
        if not are_any_stored():
            return
        forget_unread_models(self.names, self._read)
        gc.collect()
        # Others may still refer to these, as ONNX Script does to the last graph that it saw. So they move to a file.
        left = [each for each in self._parameters if not any(scope.keeps(each) for scope in self._scopes)]
        in_file = stored_copies(left, self.store)
        for parameter in left:
            parameter.data = in_file.get(id(parameter), parameter).data
        give_back_memory()

    @contextlib.contextmanager
    def unwatched(self, *, counts_lines: bool = False) -> Iterator[None]:
        """Exporters and compilers trace through any mode that they find, so ours stand aside.

        Counting which lines run slows them too, and is needless for a model that is run eagerly afterwards.
        """
        tracer, was_busy, self.busy = sys.gettrace(), self.busy, True
        sys.settrace(tracer if counts_lines else None)
        try:
            with without_modes(self.recorder, *([] if self.on_cpu.was_needed else [self.on_cpu])):
                yield
        finally:
            self.busy = was_busy
            sys.settrace(tracer)

    def crash_ahead(self) -> Failed | None:
        """How the next real call ended an earlier run, if it did."""
        return self.crash[1] if self.crash and self.crash[0] == self._calls else None

    @contextlib.contextmanager
    def real_call(self) -> Iterator[None]:
        """Around an export, a session or a compiled call of the script's own, any of which may kill the process."""
        if self.crash_ahead():
            raise Stopped
        Path(self.trail).write_text(str(self._calls), encoding="utf-8")
        self._calls += 1
        try:
            yield
        except Exception as error:
            self.errors[error] = self.here()
            raise
        finally:
            Path(self.trail).write_text("", encoding="utf-8")
