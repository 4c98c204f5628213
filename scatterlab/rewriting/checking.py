"""Check a rewritten model against its original, before anyone gets it."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import is_float
from scatterlab.errors import RouteError
from scatterlab.exporters.editing import attributes_of, combine_of, is_scatter, scatters_in
from scatterlab.exporters.exported import Exported, Request
from scatterlab.graphs.protos import nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.programs.onnx_models.onnx_program import is_random
from scatterlab.programs.program import Program
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import execute
from scatterlab.rewriting.examples import STEADY_CPU, Feeds, free_axes, generated, original_outputs, resized
from scatterlab.rewriting.facts import facts_of
from scatterlab.rewriting.work import Work
from scatterlab.verdicts.attempts import attempt
from scatterlab.verdicts.examiner import Examiner, run_and_judge
from scatterlab.verdicts.judge import Judgement, unjudged, worst
from scatterlab.verdicts.report import Report
from scatterlab.verdicts.route import SECOND_RUNTIME, Route
from scatterlab.verdicts.tolerance import Tolerance
from scatterlab.verdicts.verdict import Asked

_MAX_FREE_SIZES = 6
_FOLLOWS_THE_DEFINITION = "It agrees with the original on ONNX's reference evaluator, but not with that on cpu: "


@dataclass
class _Case:
    original: Runnable
    runnable: Runnable
    expected: list[Any]


class _Rewritten(Program):
    def __init__(self, name: str, runnable: Runnable, notes: list[str], untested: list[str]) -> None:
        self.name, self.calls, self.notes, self.untested, self._runnable = name, [], notes, untested, runnable

    def _export(self, request: Request) -> Exported:
        return Exported(self._runnable.proto, self._runnable.feeds, request=request)

    def nodes_of(self, number: int, exported: Exported) -> list[str]:
        return []

    def __repr__(self) -> str:
        return f"Program({self.name})"


class _RewriteExaminer(Examiner):
    is_torch, baseline = False, "the original model"

    def __init__(self, subject: _Rewritten, cases: list[_Case], tolerance: Tolerance) -> None:
        super().__init__(subject)
        self.name, self.problems, self.usual_exporters = subject.name, [], [None]
        self._cases, self._tolerance = cases, tolerance

    def examine(self, exported: Exported, route: Route) -> Judgement:
        if not self._cases:
            return unjudged(self.subject.untested[0])
        return worst(*(run_and_judge(case.runnable, route, partial(self._judge, case)) for case in self._cases))

    def _judge(self, case: _Case, found: list[Any]) -> Judgement:
        names = [output.name for output in case.runnable.proto.graph.output]
        judgement = self._tolerance.judge_all(names, found, case.expected)
        if judgement.is_right:
            return judgement
        # ONNX Runtime may be the one that departs from ONNX's definition, as when its max drops a NaN.
        with contextlib.suppress(RouteError):
            defined = self._tolerance.judge_all(names, found, execute(case.original, SECOND_RUNTIME).outputs)
            if defined.is_right:
                self.subject.notes.append(_FOLLOWS_THE_DEFINITION + judgement.detail)
                return defined
        return judgement

    def examine_directly(self, route: Route) -> Judgement:
        raise NotImplementedError


def check(work: Work) -> tuple[Report, tuple[float, float] | None]:
    """The report, and the seconds that the whole model takes on the CPU before and after, if it could be run."""
    source, notes, untested, seconds = work.source, [], list[str](), None
    cases: list[_Case] = []
    if not source.can_run:
        untested.append("The model's weights were left on disk, so only the pieces that changed were run.")
    elif any(map(is_random, nodes_in(source.model))):
        untested.append("The model draws random numbers, so only the pieces that changed were compared.")
    else:
        old, new = source.for_running(source.model), source.for_running(work.model)
        cases = [
            _Case(Runnable(old, feeds), Runnable(new, feeds), expected)
            for feeds, expected in _examples(work, old, untested)
        ]
        notes.append(f"The whole model was run on {len(cases)} sets of inputs, and each change on its own besides.")
        seconds = _seconds(cases[0].original, cases[0].runnable) if cases else None
    cases = cases or [_Case(piece.old, piece.runnable(new), piece.expected or []) for piece, new in work.checked]
    # On one thread, as the original was run: a scatter that stays may take its duplicates in any order.
    providers = [STEADY_CPU]
    if work.target and work.target.runs_here and work.target.provider.name != "cpu":
        providers.append(work.target.provider)
    elif work.target and not work.target.runs_here:
        notes.append(f"Nothing ran on {work.target.provider.name}. What is said of it is a forecast.")
    shown = cases[0].runnable if cases else Runnable(work.model, {})
    subject = _Rewritten(f"the rewrite of {source.name}", shown, notes, untested)
    dtypes = {dtype.name for facts in facts_of(source.model, source.folder) for dtype in facts.dtypes.values()}
    examiner = _RewriteExaminer(subject, cases, Tolerance.of(dtypes, None, None))
    rows = [replace(attempt(examiner, Route(None, shown.opset, each)), _asked=Asked.PROVIDER) for each in providers]
    return Report(rows, notes, _subject=subject), seconds


def _examples(work: Work, old: onnx.ModelProto, untested: list[str]) -> Iterator[tuple[Feeds, list[Any]]]:
    """The given inputs and generated ones, and then each free size changed in turn."""

    def accepted(candidates: Any) -> list[tuple[Feeds, list[Any]]]:
        pairs = ((feeds, original_outputs(Runnable(old, feeds))) for feeds in candidates if feeds is not None)
        return list(itertools.islice((pair for pair in pairs if pair[1] is not None), 1))  # type: ignore[misc]

    given = work.source.feeds
    if any(combine_of(node) in ("max", "min") for node in scatters_in(old)):
        # ONNX leaves open what max and min make of a NaN, so it could not be judged.
        given = {name: _without_nan(array) for name, array in given.items()}
    found = accepted((feeds or {}) | given for feeds in _generated(work)) if given else []
    if given and not found:
        untested.append("The original model does not run on the inputs that were given.")
    found += accepted(_generated(work))
    if not found:
        untested.append("No inputs were found on which the original model runs, so only the pieces that changed were.")
    yield from found
    free = free_axes(old)
    for symbol, axes in list(free.items())[:_MAX_FREE_SIZES] if found else ():
        # Exporters may give two names to sizes that have to be equal.
        sizes = {other: found[0][0][free[other][0][0]].shape[free[other][0][1]] for other in free}
        alike = [axis for other in free if sizes[other] == sizes[symbol] for axis in free[other]]
        if not (others := accepted(each for changed in (axes, alike) for each in resized(found[0][0], changed))):
            untested.append(f"The original model ran at no other size of {symbol}.")
        yield from others


def _without_nan(array: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(array), np.zeros_like(array), array) if is_float(array.dtype) else array


def _generated(work: Work) -> Iterator[Feeds | None]:
    """Integers are tried as large as the scatters allow, and then smaller."""
    model = work.source.model
    for sizing in work.sizings if free_axes(model) else work.sizings[:1]:
        rooms: list[Any] = []
        for facts in facts_of(model, work.source.folder, sizing.sizes, sizing.otherwise):
            for node in filter(is_scatter, facts.graph.node):
                shape = facts.shapes.get(node.input[0])
                rooms += (
                    [shape[attributes_of(node).get("axis", 0)]] if shape and node.input[1] not in facts.fixed else []
                )
        for bound in dict.fromkeys((max(min(rooms, default=2), 2), 2, 1)):
            yield generated(model, sizing.sizes, bound)


def _seconds(old: Runnable, new: Runnable) -> tuple[float, float] | None:
    try:
        rounds = [
            [execute(each, Provider("cpu"), repeats=7).timing.run_seconds for each in (old, new)] for _ in range(2)
        ]
    except RouteError:
        return None
    return min(each[0] for each in rounds), min(each[1] for each in rounds)
