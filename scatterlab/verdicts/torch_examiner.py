"""Judge an export of a torch Program: its outputs against torch eager, and each scatter inside the graph."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scatterlab.calls.call import Call
from scatterlab.errors import (
    CrashError,
    RouteError,
    ScatterError,
    UnavailableError,
    UnsupportedError,
    error_for,
    refuse,
)
from scatterlab.exporters import dynamo
from scatterlab.exporters.export import EXPORTER_NAMES, EXPORTERS, checked_need, exporter_named, exporter_problem
from scatterlab.exporters.exported import Exported
from scatterlab.exporters.naming import need_of_exporter
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.protos import SCATTER_BUILDERS, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.programs.messages import Compiled
from scatterlab.programs.scripts.script_program import Step
from scatterlab.programs.torch_models.torch_program import RANDOM, Eager, TorchProgram
from scatterlab.providers.provider import Provider, need_of, runtime_of, settings_of
from scatterlab.releases.environments import Need
from scatterlab.verdicts.examiner import run_and_judge
from scatterlab.verdicts.judge import MATCH, WRONG_FORM, WRONG_VALUES, Judgement, judge, unjudged, worst
from scatterlab.verdicts.program_examiner import ProgramExaminer, can_vary, judge_other_inputs
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.torch_probes import Probe, probed_outputs, read_probe
from scatterlab.verdicts.variations import variations
from scatterlab.verdicts.verdict import Asked, Verdict
from scatterlab.workers.waiting import waiting_for

#: Older releases lack what it takes to watch a model's writes.
_OLDEST_TORCH = "2.0"
_OTHER_SCATTERS = "The graph's scatters are not those that ran eagerly: the model takes another path in an export."
_UNEXPLAINED = "The outputs differ after duplicate indices or ties, and it cannot be seen whether those explain it."


class TorchExaminer(ProgramExaminer):
    subject: TorchProgram
    example: Eager
    baseline = "torch eager"

    def __init__(
        self,
        subject: TorchProgram,
        step: Step | None,
        rtol: Any,
        atol: Any,
        inputs: Sequence[Any] = (),
        baseline: Any = None,
    ) -> None:
        refuse(None if baseline is None else "baseline is for an ONNX model. A torch model is its own baseline.")
        super().__init__(subject, step, subject.dtypes, rtol, atol)
        self.example = subject.eager
        self._variations: dict[str, list[tuple[str, Eager]]] = {}
        self._given = rtol, atol, inputs
        self._moved: dict[Need, TorchExaminer] = {}
        self._added = [(f"inputs[{number}]", self._accepted(number, each)) for number, each in enumerate(inputs)]
        self.usual_exporters, opset = subject.step.get("exporters", EXPORTER_NAMES), subject.step.get("opset", 18)
        # An exporter that cannot reach an opset often gives its lowest all the same, and that is what the script ran.
        lowest = max(EXPORTERS[name].lowest_opset for name in self.usual_exporters if name)
        self.usual_opsets = sorted({opset, max(opset, lowest), subject.step.get("given_opset", opset)})

    def _accepted(self, number: int, given: Any) -> Eager:
        try:
            eager = self.subject.run_eagerly(self.subject.feeds_from(given))
            refuse(*(problem for call in eager.calls for problem in call.problems))
        except ScatterError as error:
            raise ScatterError(f"inputs[{number}] cannot be used. {error}") from None
        return eager

    @property
    def first_exporter(self) -> str | None:
        """A report on torch code is about torch's present exporter, unless it names the other."""
        return dynamo.EXPORTER.name if dynamo.EXPORTER.name in self.usual_exporters else self.usual_exporters[0]

    def route(self, exporter: str | None, opset: int, provider: str | Provider, **options: Any) -> Route:
        optimize = True if exporter_problem(exporter) else self.subject.request_for(str(exporter), opset).optimize
        return super().route(exporter, opset, provider, **options, optimize=optimize)

    def suited_to(self, route: Route) -> TorchExaminer:
        need = checked_need(route.exporter) if route.exports else need_of(route.provider)
        if need is None or need == self.subject.need:
            return self
        if any(release.package == "torch" and release.is_before(_OLDEST_TORCH) for release in need.releases):
            raise UnavailableError(f"A Program needs torch {_OLDEST_TORCH} or newer. Give one of its calls instead.")
        if need not in self._moved:
            self._moved[need] = TorchExaminer(*self.subject.moved_to(need), *self._given)
        return self._moved[need]

    def usual_opsets_for(self, exporter: str | None) -> Sequence[int]:
        """Each release of torch has a default exporter and a default opset of its own."""
        if self.step is None or exporter is None or need_of_exporter(exporter) is None:
            return self.usual_opsets
        try:
            moved = self.suited_to(Route(exporter, self.usual_opsets[0], Provider("cpu")))
        except ScatterError:
            moved = self
        opset = moved.subject.step.get("opset", moved.usual_opsets[0])
        return [max(opset, exporter_named(exporter).lowest_opset)]

    def own_routes(self) -> dict[Route, Asked]:
        if self.step is None:
            return {}
        providers, repeats, requests = self.step.providers, self.step.repeats, self.subject.own_requests
        if not requests:
            return {Route(None, None, provider): Asked.PROVIDER for provider in providers}
        routes = {}
        for request in requests:
            asked = Asked.EXPORT | Asked.PROVIDER if providers else Asked.EXPORT
            # An old script's low opset was meant for the exporter that was then the default.
            if request != requests[-1] and not self.subject.step["is_explicit"]:
                asked = Asked.EXTRA
            for provider in providers or [Provider("cpu")]:
                routes[self.route(request.exporter, request.opset, provider, repeats=repeats)] = asked
        return routes

    def examine(self, exported: Exported, route: Route) -> Judgement:
        if self.problems:
            return run_and_judge(exported, route, lambda outputs: Judgement(Verdict.INVALID))
        first = judgement = self._judge_example(exported, self.example, route)
        for other in self._other_judgements(exported, route) if first.is_right else ():
            if other.is_failure:
                return other
            judgement = replace(worst(judgement, other), run=first.run)
        if self.example.is_random and first.is_right and not self.calls:
            judgement = replace(unjudged(RANDOM), run=first.run)
        lost = [
            f"The write to {name} is no output of the graph, so it is lost from one run to the next."
            for name in self.example.lost
        ]
        if not self.calls and any(node.op_type in SCATTER_BUILDERS for node in nodes_in(exported.proto)):
            judgement = judgement.with_note(
                "The graph has scatters that were not seen eagerly. Only its outputs are judged."
            )
        return judgement.with_note("\n".join(lost)).with_untested(
            *lost, *self.subject.untested, *([RANDOM] if self.example.is_random else [])
        )

    def _other_judgements(self, exported: Exported, route: Route) -> Iterator[Judgement]:
        def judge_on(what: str, eager: Eager, route: Route) -> Judgement:
            judgement = judge_other_inputs(what, eager, lambda: self._judge_example(exported, eager, route))
            return judgement.with_note(self._frozen(exported, eager)) if judgement.is_failure else judgement

        for what, eager in (*self._script_inputs, *self._added):
            if eager is None:
                yield MATCH.with_untested(f"torch refuses {what}, so the graph is not judged on them.")
            elif refusal := self._refusal(exported, eager):
                yield Judgement(Verdict.ERROR, f"torch takes {what}, but the graph does not. {refusal}", example=eager)
            else:
                yield judge_on(what, eager, route)
        for what, eager in () if self.example.is_random else self._variations_for(exported):
            if refusal := self._refusal(exported, eager):
                self._remarks[f"The {exported.exporter} export fixed a size that was to be dynamic. {refusal}"] = None
                continue
            try:
                judgement = judge_on(what, eager, replace(route, repeats=1))
            except (UnavailableError, CrashError):
                raise
            except RouteError as error:
                # torch has an answer for these inputs, and a graph that was exported to stand for it has none.
                judgement = Judgement(Verdict.WRONG, str(error), cause=WRONG_VALUES, example=eager)
                judgement = judgement.with_note(self._frozen(exported, eager))
            # Nobody asked about these inputs, so only a proven fault counts.
            if judgement.is_failure:
                yield judgement

    def _refusal(self, exported: Exported, eager: Eager) -> str | None:
        """Why the graph does not take these inputs."""
        try:
            convert_feeds(exported.proto, self.subject.feeds_for(exported.proto, eager.feeds))
        except ScatterError as error:
            return str(error)
        return None

    def _frozen(self, exported: Exported, eager: Eager) -> str:
        """Name the inputs that changed, and that the graph does not even take, and the lines that froze a value."""
        own, kept = self.example.feeds, {self.subject.own_name(name) for name in exported.feeds}
        frozen = [name for name in own if name not in kept and not np.array_equal(own[name], eager.feeds[name])]
        values = {name: own[name].tolist() if own[name].size <= 8 else "the example's values" for name in frozen}
        lines = [f"The export froze {name} at {value}: the graph has no such input." for name, value in values.items()]
        places = self.subject.step.get("frozen", []) if exported.request in self.subject.own_requests else []
        lines += [f"The trace turned a tensor into a Python value at {place}, and kept that value." for place in places]
        return "\n".join(lines)

    @functools.cached_property
    def _script_inputs(self) -> list[tuple[str, Eager | None]]:
        own = self.example.feeds
        inputs = self.step.inputs if self.step else []
        others = [each for each in inputs if not all(np.array_equal(each[name], own[name]) for name in own)]
        named = self.subject.step.get("other_args")
        return [
            ("other_args" if each is named else "the script's later inputs", self._eagerly(each)) for each in others
        ]

    def _eagerly(self, feeds: dict[str, np.ndarray]) -> Eager | None:
        try:
            eager = self.subject.run_eagerly(feeds)
        except ScatterError:
            return None
        return eager if eager.outputs else None

    def _variations_for(self, exported: Exported) -> list[tuple[str, Eager]]:
        """Other inputs that torch itself accepts, and for which its answer is as finite as for the example."""
        feeds, request, free = self.example.feeds, exported.request, self.subject.free_axes
        if request.dynamic:
            axes = request.free_axes({name: array.ndim for name, array in feeds.items()})
            free = {name: [(axis, 2, 2**53) for axis in axes[name]] for name in axes}
        if str(free) not in self._variations:
            runs = [(what, self._eagerly(each)) for what, each in variations(feeds, free)]
            usable = (run for run in runs if run[1] and _is_finite(run[1].outputs) >= _is_finite(self.example.outputs))
            self._variations[str(free)] = list(usable)  # type: ignore[arg-type]
        return self._variations[str(free)]

    def _judge_example(self, exported: Exported, eager: Eager, route: Route) -> Judgement:
        """The scatters are looked at for the Program's own inputs, and for others only if the outputs are wrong."""
        probe = functools.cache(lambda deep: self._probe(exported, eager, route, deep))

        def assess(outputs: list[Any]) -> Judgement:
            judgement = MATCH if eager.is_random else self._judge_outputs(outputs, eager)
            if judgement.is_right or ((seen := probe(False)) and seen.through_views.is_failure):
                return judgement
            return self._explained(judgement, outputs, eager, route, probe)

        runnable = Runnable(exported.proto, self.subject.feeds_for(exported.proto, eager.feeds))
        whole = run_and_judge(runnable, route, assess)
        if (whole.is_right and eager is not self.example) or not eager.calls:
            return whole
        if (seen := probe(False)) is None:
            return whole.with_note(
                "Its scatters could not be observed inside the graph, so only the outputs are judged."
            )
        scatters = seen.judgement if whole.is_right else seen.through_views
        return self.combined(whole, scatters, outputs_judged=not eager.is_random)

    def _judge_outputs(self, outputs: list[Any], eager: Eager) -> Judgement:
        expected = eager.outputs or []
        return self.tolerance.judge_all([f"output_{number}" for number in range(len(expected))], outputs, expected)

    def _explained(self, wrong: Judgement, outputs: list[Any], eager: Eager, route: Route, probe_at: Any) -> Judgement:
        """Excuse only what the runtime's own choices explain, by running the baseline on from those choices."""
        undefined = {number for number, call in enumerate(eager.calls) if call.trace().order_dependent}
        if self.has_halves:
            with contextlib.suppress(RouteError):
                widened = self.subject.ask("run_widened", {"feeds": eager.feeds})
                either = self.tolerance.judge_either([""] * len(outputs), outputs, eager.outputs or [], widened)
                if either.is_right:
                    return either
        is_free, is_seen, left = bool(undefined) or eager.has_ties, True, wrong
        for deep in (False, True) if eager.choices else (False,):
            probe = probe_at(deep)
            if probe is None:
                is_seen &= not (eager.has_ties if deep else undefined)
                continue
            pinned = self._pinned(eager, probe) if deep or undefined or not probe.judgement.exact else eager
            # What is left once the runtime's choices are granted is the fault to describe.
            left = self._judge_outputs(outputs, pinned) if pinned else left
            if left.is_right:
                cause = "the order of duplicate writes or of ties" if is_free else "the rounding of sums"
                detail = f"The outputs differ only by {cause}. torch gives them too, when it goes on from those values."
                return Judgement(Verdict.ALLOWED if is_free else Verdict.MATCH, detail, exact=False)
            # The observed run may be right, and the plain run may have taken another order.
            if pinned and self._judge_outputs(probe.outputs, pinned).is_right:
                is_seen &= not can_vary(eager.calls, route.provider)
        return left if is_seen else self._unless_free(wrong, outputs, eager, undefined)

    def _unless_free(self, wrong: Judgement, outputs: list[Any], eager: Eager, undefined: set[int]) -> Judgement:
        """Unjudged if only values differ, and only in outputs that duplicate indices or ties can reach."""
        if wrong.cause == WRONG_FORM:
            return wrong
        for number, (found, expected) in enumerate(zip(outputs, eager.outputs or ())):
            judgement = self.tolerance.judge(f"output_{number}", found, expected)
            is_free = eager.has_ties or undefined.intersection(eager.upstream[number])
            if judgement.is_failure and (judgement.cause == WRONG_FORM or not is_free):
                return judgement
        return unjudged(_UNEXPLAINED).with_note(wrong.detail)

    def _pinned(self, eager: Eager, probe: Probe) -> Eager | None:
        """None unless each pin is a right answer to what torch's own scatter got. Pins must hide no earlier fault."""
        try:
            pinned = self.subject.run_eagerly(eager.feeds, probe.pins)
        except ScatterError:
            return None

        def is_right(call: Call, given: dict[str, np.ndarray], pin: np.ndarray) -> bool:
            got_the_same = all(self.tolerance.judge(name, given[name], call.arrays[name]).is_right for name in given)
            return got_the_same or judge(call, pin).is_right

        is_usable = pinned.outputs and probe.judgement.is_right and len(pinned.calls) == len(probe.given)
        return pinned if is_usable and all(map(is_right, pinned.calls, probe.given, probe.pins["scatters"])) else None

    def _probe(self, exported: Exported, eager: Eager, route: Route, deep: bool) -> Probe | None:
        """Export again with what happens inside as outputs, and give the worst run. None if nothing can be observed."""
        probes: list[Probe] = []

        def assess(outputs: list[Any]) -> Judgement:
            probes.append(read_probe(self, eager, outputs))
            return probes[-1].judgement

        request = exported.request
        if not (deep or eager.calls):
            return None
        try:
            with waiting_for("exporting with its scatters in view"):
                probed = self.remembered((request, deep), lambda: self.subject._export(request, True, deep))
            if len(probed.proto.graph.output) != probed_outputs(eager, deep):
                return None
            judgement = run_and_judge(
                Runnable(probed.proto, self.subject.feeds_for(probed.proto, eager.feeds)), route, assess
            )
        except ScatterError as error:
            if isinstance(error, UnavailableError) or getattr(error, "from_outside", False):
                raise
            if "other scatters" in str(error):
                self._remarks[_OTHER_SCATTERS] = None
            return None
        chosen = next((each for each in probes if each.judgement.is_failure), probes[0])
        return replace(chosen, judgement=judgement, through_views=worst(judgement, chosen.through_views))

    def examine_directly(self, route: Route) -> Judgement:
        step, make_options = self.subject.step, runtime_of(route.provider).compile_options
        is_own = replace(route, provider=replace(route.provider, release=None), repeats=1) in self.own_routes()
        if is_own and "results" in step:
            found = zip(self.calls, step["results"])
            return worst(
                *(self.judge_scatter(n, str(call.origin), call, result) for n, (call, result) in enumerate(found))
            )
        if make_options is None or step.get("kind") not in (None, "export", "compile"):
            return super().examine_directly(route)
        if route.provider.device is not None:
            raise UnsupportedError("A whole model is compiled on the device that it is on. Move the model instead.")
        options = None if is_own else make_options(settings_of(route.provider, route.optimize_session))

        def compiled(feeds: Any = None, gradients: bool = False) -> Compiled:
            return self.subject.ask("run_compiled", {"feeds": feeds, "options": options, "gradients": gradients})

        judgement = self._judge_compiled(step["compiled"] if is_own else compiled(), self.example)
        if judgement.is_right and (route.provider.options or {}).get("gradients") == "True":
            judgement = self._judge_compiled(compiled(gradients=True), self.example)
        for what, eager in self._added if judgement.is_right else ():
            other = judge_other_inputs(
                what, eager, lambda eager=eager: self._judge_compiled(compiled(eager.feeds), eager)
            )
            judgement = worst(judgement, other)
        return judgement.with_untested(*self.subject.untested)

    def _judge_compiled(self, compiled: Compiled, eager: Eager) -> Judgement:
        if "failed" in compiled:
            raise error_for(**compiled["failed"])
        if eager.is_random:
            return unjudged("The model draws random numbers, which torch.compile draws in another way.")
        judgement = self.tolerance.judge_all(compiled["names"], compiled["found"], compiled["expected"])
        is_free = eager.has_ties or any(not call.problems and call.trace().order_dependent for call in eager.calls)
        if judgement.is_failure and judgement.cause != WRONG_FORM and is_free:
            return unjudged(_UNEXPLAINED).with_note(judgement.detail)
        return replace(judgement, failures=int(judgement.is_failure), settled=True)


def _is_finite(outputs: Any) -> bool:
    return all(np.isfinite(output.astype(float)).all() for output in outputs or () if output.dtype.kind != "c")
