"""An Examiner knows how to export one subject and how to judge what comes back. This is the one for a Call."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from scatterlab.calls.call import Call, definition_of
from scatterlab.errors import RouteError
from scatterlab.exporters.export import EXPORTERS, carry_out
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.providers import running
from scatterlab.providers.models import Runnable
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import Run
from scatterlab.verdicts.judge import Judgement, judge, worst


@dataclass(frozen=True)
class Runner:
    """One way to run a model. With no provider, it is ONNX's evaluator with our scatter kernels."""

    provider: Provider | None
    repeats: int = 1
    optimize: bool = True

    def judged(self, subject: Runnable | Call, assess: Callable[[list[Any]], Judgement]) -> Finding:
        """Run the subject, and assess each distinct outcome."""
        if self.provider is None:
            assert isinstance(subject, Runnable)
            return Finding(assess(running.baseline(subject)["outputs"]))
        found, failures = Judgement("match"), 0

        def inspect(outputs: list[Any], count: int) -> None:
            nonlocal found, failures
            judgement = assess(outputs)
            found = worst(found, judgement)
            failures += 0 if judgement.is_right else count

        run = running.execute(subject, self.provider, repeats=self.repeats, optimize=self.optimize, inspect=inspect)
        return Finding(found, run, failures)


@dataclass(frozen=True)
class Finding:
    judgement: Judgement
    run: Run | None = None
    #: How many of the repeated runs were wrong.
    failures: int = 0

    def noting(self, text: str) -> Finding:
        detail = "\n".join(filter(None, (self.judgement.detail, text)))
        return replace(self, judgement=replace(self.judgement, detail=detail))


class Examiner(abc.ABC):
    #: The rules that the subject breaks.
    problems: list[str]
    #: What answers are judged against.
    baseline: str

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        self._exports: dict[str, Exported | RouteError] = {}

    @abc.abstractmethod
    def defaults(self) -> tuple[list[str | None], list[int]]:
        """The exporters and opsets to try when none are asked for."""

    @abc.abstractmethod
    def examine(self, exported: Exported, runner: Runner) -> Finding: ...

    @abc.abstractmethod
    def examine_directly(self, runner: Runner) -> Finding:
        """On a provider that runs Calls without an export."""

    def notes(self) -> list[str]:
        """What a reader should know about the subject, whatever the routes gave."""
        return []

    def second_thoughts(self, exported: Exported, runner: Runner) -> str | None:
        """Why a graph that was right on the subject's own inputs should still not be trusted."""
        return None

    def export(self, request: Request) -> Exported:
        return self.remembered(repr(request), lambda: carry_out(self.subject, request))

    def remembered(self, key: str, make: Callable[[], Exported]) -> Exported:
        """Exports are slow, and so are failures to export."""
        if key not in self._exports:
            try:
                self._exports[key] = make()
            except RouteError as error:
                self._exports[key] = error
        outcome = self._exports[key]
        if isinstance(outcome, RouteError):
            raise outcome
        return outcome


class CallExaminer(Examiner):
    subject: Call
    baseline = "the call's result()"

    def __init__(self, subject: Call) -> None:
        super().__init__(subject)
        self.problems = subject.problems

    @cached_property
    def _expected(self) -> np.ndarray:
        return self.subject.result()

    def defaults(self) -> tuple[list[str | None], list[int]]:
        exporters = EXPORTERS[:1] if definition_of(self.subject).node else EXPORTERS
        return list(exporters), [max(18, lowest_opset(self.subject)[0])]

    def examine(self, exported: Exported, runner: Runner) -> Finding:
        return runner.judged(exported, self._assess)

    def examine_directly(self, runner: Runner) -> Finding:
        return runner.judged(self.subject, self._assess)

    def _assess(self, outputs: list[Any]) -> Judgement:
        if self.problems:
            return Judgement("invalid")
        if len(outputs) != 1:
            return Judgement("wrong", f"The model has {len(outputs)} outputs, but should have one.")
        return judge(self.subject, outputs[0], self._expected)
