"""An Examiner knows how to export one subject and how to judge what comes back.

Everything after it works alike for a Call and for a Program, because only the Examiner knows which it has.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from scatterlab.calls.call import Call, definition_of
from scatterlab.errors import CrashError, RouteError
from scatterlab.exporters.export import EXPORTER_NAMES, EXPORTERS, export_checked, exporter_named
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.lowerings.table import WITH_CHOICE, lowest_opset
from scatterlab.exporters.naming import name_with, releases_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.providers import running
from scatterlab.providers.provider import Provider, as_provider, runtime_of
from scatterlab.verdicts.judge import MATCH, Judge, Judgement, worst
from scatterlab.verdicts.route import Route, checked_route
from scatterlab.verdicts.row import About
from scatterlab.verdicts.verdict import Asked, Verdict

if TYPE_CHECKING:
    from scatterlab.programs.scripts.script_program import Step


def run_and_judge(subject: Runnable | Call, route: Route, assess: Callable[[list[Any]], Judgement]) -> Judgement:
    """Run the subject as often as the route says, and give the worst judgement of its distinct outcomes."""
    found, failures = MATCH, 0

    def inspect(outputs: list[Any], count: int) -> None:
        nonlocal found, failures
        judgement = assess(outputs)
        found = worst(found, judgement)
        failures += count if judgement.is_failure else 0

    optimize = route.optimize_session
    run = running.execute(subject, route.provider, repeats=route.repeats, optimize=optimize, inspect=inspect)
    return replace(found, run=run, failures=failures)


class Examiner(abc.ABC):
    #: What a reader calls the subject.
    name: str
    #: The rules that the subject breaks.
    problems: list[str]
    #: What answers are judged against.
    baseline: str
    #: The exporters and the opsets to try when none are named. An ONNX model's only exporter is None.
    usual_exporters: Sequence[str | None]
    usual_opsets: Sequence[int]
    #: The scatters inside the subject. A Call has none inside it.
    calls: Sequence[Call] = ()
    #: Whether the subject is torch's, so that there is a choice of exporters.
    is_torch = True
    #: Whether our exporter can lower the subject in two ways.
    has_lowerings = False
    #: Below this opset, our exporter has no right graph for the subject.
    lowest_opset = 0
    #: The step of a script that the subject belongs to.
    step: Step | None = None
    #: For a model that a script changed, the examiner of the export that it came from.
    source: Examiner | None = None
    #: Whether the subject was given no values for some of its inputs.
    has_generated_inputs = False

    def __init__(self, subject: Any) -> None:
        self.subject = subject
        self._exports: dict[Any, Exported | RouteError] = {}

    @cached_property
    def about(self) -> About:
        key, step = self.subject if isinstance(self.subject, Call) else self.subject._key, self.step
        numbers = tuple(step.numbers if step else range(len(self.calls)))
        name = step.name if step else None
        return About(self.name, self.baseline, tuple(self.problems), key, name, numbers, self.has_generated_inputs)

    @abc.abstractmethod
    def examine(self, exported: Exported, route: Route) -> Judgement: ...

    @abc.abstractmethod
    def examine_directly(self, route: Route) -> Judgement:
        """On a provider that runs Calls without an export."""

    def notes(self) -> list[str]:
        """What a reader should know about the subject, whatever the routes gave."""
        return []

    def own_routes(self) -> dict[Route, Asked]:
        """The routes that a script itself took with the subject."""
        return {}

    def export_branches(self, route: Route) -> tuple[list[str], Examiner | None]:
        """The lines at which a model asks whether it is on this route, and its examiner when it is told that it is.

        There is no such examiner if the model then raises.
        """
        return [], None

    def suited_to(self, route: Route) -> Examiner:
        """The examiner of the same subject under the route's release of torch, which may run it differently."""
        return self

    def usual_opsets_for(self, exporter: str | None) -> Sequence[int]:
        return self.usual_opsets

    def scatters(self) -> Sequence[Call]:
        """The subject itself if it is a Call, and otherwise those inside it."""
        return self.calls

    @property
    def has_exporter(self) -> bool:
        return self.usual_exporters[0] is not None

    @property
    def first_exporter(self) -> str | None:
        """The exporter that a user most likely wants to see first."""
        return self.usual_exporters[0]

    def route(self, exporter: str | None, opset: int, provider: str | Provider, **options: Any) -> Route:
        """A route that has been checked, without the parts that this subject or this provider has no use for."""
        route = Route(exporter if self.has_exporter else None, opset, as_provider(provider), **options)
        route = checked_route(self.subject, route if self.has_exporter else replace(route, lowering=None))
        if runtime_of(route.provider).takes_calls:
            return Route(None, None, route.provider, repeats=route.repeats)
        return route

    def goes_through_torch(self, exporter: str | None) -> bool:
        return self.is_torch and exporter is not None

    def with_exporter(self, route: Route, exporter: str) -> Route:
        """The same route by another exporter, at an opset that it can give."""
        lowest = exporter_named(exporter).lowest_opset if self.goes_through_torch(exporter) else 0
        # The release of torch stays, wherever the other exporter can take one.
        kept = [each for each in releases_in(route.exporter) if each.package in exporter_named(exporter).packages]
        return replace(route, exporter=name_with(exporter, kept), opset=max(route.request.opset, lowest), optimize=True)

    def export(self, request: Request) -> Exported:
        return self.remembered(request, lambda: export_checked(self.subject, request))

    def remembered(self, key: Any, make: Callable[[], Exported]) -> Exported:
        """Exports are slow, and so are failures to export."""
        if key not in self._exports:
            try:
                self._exports[key] = make()
            except RouteError as error:
                if isinstance(error, CrashError) and error.from_outside:
                    raise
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
        node = definition_of(subject).node
        self.name, self.problems, self.is_torch = node or subject.operation, subject.problems, node is None
        self.has_lowerings, self.lowest_opset = subject.operation in WITH_CHOICE, lowest_opset(subject)[0]
        self.usual_exporters = [name for name in EXPORTER_NAMES if self.is_torch or EXPORTERS[name].lower]
        self.usual_opsets = [max(18, self.lowest_opset)]

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self.subject)

    def scatters(self) -> Sequence[Call]:
        return [self.subject]

    def goes_through_torch(self, exporter: str | None) -> bool:
        return self.is_torch and exporter is not None and exporter_named(exporter).lower is None

    def examine(self, exported: Exported, route: Route) -> Judgement:
        return run_and_judge(exported, route, self._assess)

    def examine_directly(self, route: Route) -> Judgement:
        return run_and_judge(self.subject, route, self._assess)

    def _assess(self, outputs: list[Any]) -> Judgement:
        if self.problems:
            return Judgement(Verdict.INVALID)
        if len(outputs) != 1:
            return Judgement(Verdict.WRONG, f"The model has {len(outputs)} outputs, but should have one.")
        return self._judge.judge(outputs[0])
