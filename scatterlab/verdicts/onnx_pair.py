"""Set an ONNX model on a runtime beside its reference, and look at its scatter nodes on the inputs that they got."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.calls.call import Call
from scatterlab.dtypes import half_among, same_values
from scatterlab.errors import RouteError, ScatterError, TimeLimitError
from scatterlab.exporters import own
from scatterlab.exporters.export import export_checked
from scatterlab.exporters.exported import Request
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.graphs import altering
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Feeds, dynamic_axes
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import is_scatter
from scatterlab.graphs.scopes import dtypes_in, nodes_behind, nodes_that_run
from scatterlab.graphs.weights import sendable
from scatterlab.programs.onnx_models.evaluating import STEADY_CPU, Evaluation, altered_outputs, call_of
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.program import Alteration, Example
from scatterlab.providers.provider import Provider, runtime_of
from scatterlab.providers.running import execute, with_outputs
from scatterlab.verdicts.baselines import Baseline
from scatterlab.verdicts.examiner import CallExaminer, run_and_judge
from scatterlab.verdicts.judge import MATCH, Judgement, worst
from scatterlab.verdicts.pairs import Case, Observed, Outputs, Pair, Provenance, Retraced
from scatterlab.verdicts.program_examiner import ProgramExaminer, can_vary
from scatterlab.verdicts.route import Route
from scatterlab.workers import pool

_NODE_CHECKS = pool.Role("scatterlab.verdicts.node_checks")


class OnnxExample(Example):
    """Its outputs are the baseline's where there is one. The model itself is evaluated only once that is needed."""

    def __init__(
        self,
        feeds: Feeds,
        outputs: Outputs | None,
        evaluate: Callable[[], Evaluation],
        from_baseline: Collection[str],
        baseline_calls: dict[str, list[Call]] | None = None,
    ) -> None:
        self.feeds, self.outputs, self._evaluate, self.from_baseline = feeds, outputs, evaluate, from_baseline
        self.baseline_calls = baseline_calls or {}

    @functools.cached_property
    def evaluation(self) -> Evaluation:
        return self._evaluate()

    @functools.cached_property
    def calls(self) -> list[Call]:  # type: ignore[override]
        return [call for call in self.evaluation.calls if not call.problems]


def judge_alone(examiner: ProgramExaminer, calls: Iterable[tuple[int, Call]], route: Route) -> Judgement:
    """Run each of these numbered calls as a model of one node. Equal calls run once."""
    firsts: dict[Call, int] = {}
    for number, call in calls:
        firsts.setdefault(call, number)
    for call, number in firsts.items():
        alone = export_checked(call, Request(own.EXPORTER.name, max(route.request.opset, lowest_opset(call)[0])))
        if (judgement := CallExaminer(call).examine(alone, route)).is_failure:
            return examiner.blame(number, judgement, call.origin)
    return MATCH


class OnnxPair(Pair):
    def __init__(
        self,
        examiner: ProgramExaminer,
        baseline: Baseline | None,
        cases: Sequence[Case],
        better_cases: Callable[[], Iterable[Case]],
        candidate: Runnable,
        route: Route,
    ) -> None:
        assert isinstance(examiner.subject, OnnxProgram)
        self._examiner, self._program, self._baseline, self._route = examiner, examiner.subject, baseline, route
        self.tolerance, self.cases, self._better_cases = examiner.tolerance, cases, better_cases
        self._candidate, original = altering.with_fixed_draws(candidate), self._program.steady
        # The model that runs may have been moved to another opset. Its nodes are held to what the original's mean.
        given = {value.name for node in self._candidate.ir.graph for value in node.outputs}
        has_all = all(value.name in given for node in original.ir.graph for value in node.outputs)
        self._meant = original if has_all else self._candidate
        self._own_precision = half_among(dtypes_in(original.ir))
        self.precision = half_among(baseline.dtypes) if baseline and baseline.altered else self._own_precision
        self._names = [str(value.name) for value in self._candidate.ir.graph.outputs]
        self._nodes = {node.name: node for node in nodes_that_run(original.ir) if is_scatter(node)}
        self._baseline_scatters = baseline.scatters if baseline else ()
        self.scatters = {name: f"node {name}" for name in self._nodes}
        self.scatters |= {label: label for label in self._baseline_scatters}
        # A scatter from the feeds straight to an output is judged in the model as it stands.
        self._visible = list(filter(is_scatter, self._meant.ir.graph))
        self._direct = [
            node
            for node in self._visible
            if node.outputs[0].is_graph_output() and all(v is None or v.producer() is None for v in node.inputs)
        ]

    def names(self, example: Example) -> list[str]:
        return self._names

    def refusal(self, feeds: Feeds) -> str | None:
        try:
            convert_feeds(self._candidate.proto, feeds)
        except ScatterError as error:
            return str(error)
        return None

    def better_cases(self) -> Iterable[Case]:
        return self._better_cases()

    def run(self, example: Example, assess: Callable[[Outputs], Judgement], provenance: Provenance) -> Judgement:
        def assess_with_scatters(outputs: Outputs) -> Judgement:
            exact = self._judge_nodes(self._direct, example, dict(zip(self._names, outputs)))
            return exact if exact.is_failure else worst(exact, assess(self._excused(outputs, example, exact)))

        route = replace(self._route, repeats=1) if provenance == Provenance.MADE_UP else self._route
        return run_and_judge(Runnable(self._candidate.proto, example.feeds), route, assess_with_scatters)

    def _excused(self, outputs: Outputs, example: Any, exact: Judgement) -> Outputs:
        """An output that the judge of Calls has accepted is as good as the evaluator's own."""
        direct = {node.outputs[0].name for node in self._direct}
        if exact.exact or example.outputs is None or example.evaluation.outputs is None:
            return outputs
        return [
            ours if n in direct else found for n, found, ours in zip(self._names, outputs, example.evaluation.outputs)
        ]

    def _judge_nodes(self, nodes: list[ir.Node], example: Example, values: dict[str, Any]) -> Judgement:
        judgements, calls = [MATCH], self._program.calls
        numbers = {call.origin: number for number, call in reversed(list(enumerate(calls)))}
        for node in nodes:
            origin, found = f"node {node.name}", values[str(node.outputs[0].name)]
            try:
                call = call_of(node, example.feeds | values)
            except ScatterError as error:
                judgements.append(MATCH.with_untested(f"The scatter at {origin} is not judged: {error}"))
            else:
                judgements.append(self._examiner.judge_scatter(numbers.get(origin), origin, call, found))
        return worst(*judgements)

    def _run_with(
        self, names: list[str], example: Example, route: Route, nodes: list[ir.Node]
    ) -> tuple[Judgement, Any]:
        """The judgement of these scatters in a run that also gives these values, and those of its last outcome."""
        opened, values = with_outputs(Runnable(self._candidate.proto, example.feeds), names), dict(example.feeds)

        def assess(outputs: Outputs) -> Judgement:
            values.update(zip((output.name for output in opened.proto.graph.output), outputs))
            return self._judge_nodes(nodes, example, values)

        return run_and_judge(opened, route, assess), values

    def observe(self, example: Example) -> Observed | None:
        # A runtime cannot be asked for the values inside a subgraph or a function, so those scatters run alone.
        origins = {f"node {node.name}" for node in self._visible}
        hidden = [(number, call) for number, call in enumerate(example.calls) if call.origin not in origins]
        judgement = judge_alone(self._examiner, hidden, self._route)
        if (inner := [node for node in self._visible if node not in self._direct]) and judgement.is_right:
            values = (value for node in inner for value in (*node.inputs, *node.outputs) if value is not None)
            computed = [str(value.name) for value in values if value.producer() is not None]
            judgement = self._run_with(computed, example, self._route, inner)[0]
        return Observed(judgement, {*(node.name for node in self._visible), *self._baseline_scatters})

    def calls_of(self, example: Any, scatter: Hashable) -> list[Call] | None:
        if scatter in self._baseline_scatters:
            return example.baseline_calls.get(scatter, [])
        evaluation = example.evaluation
        calls = [call for call, node in zip(evaluation.calls, evaluation.nodes) if node == scatter]
        return calls if calls or evaluation.outputs is not None else None

    def is_constant(self, example: Example, scatter: Hashable, *, only_positions: bool) -> bool:
        if (node := self._nodes.get(str(scatter))) is None:
            return False
        values = node.inputs[2 if node.op_type == "TensorScatter" else 1 :][:1] if only_positions else node.inputs
        return self._constants.issuperset(values)

    @functools.cached_property
    def _constants(self) -> set[ir.Value | None]:
        # It loads ONNX's evaluator, which few comparisons need in this process.
        from scatterlab.graphs.shapes import ShapeInference

        inference = ShapeInference(self._program.steady.ir)
        if dynamic_axes(self._program.runnable.proto):
            return {value for value in inference.fixed if inference.constant(value, 2**20) is not None}
        return inference.fixed

    def without_writes(self, example: Any, scatter: Hashable) -> Outputs | None:
        model = Runnable(self._program.steady.proto, example.feeds)
        if example.evaluation.outputs is not None:
            return altered_outputs(model, {"dropped": [scatter]})
        try:
            return execute(altering.without_writes(model, [str(scatter)]), STEADY_CPU).outputs
        except RouteError:
            return None

    def altered(self, example: Any, alteration: Alteration) -> Outputs | None:
        baseline = self._baseline
        answers: dict[str, Any] = {}
        if baseline and baseline.altered:
            # A model that was converted to fewer bits rounds as those do.
            narrower = None if self.precision else self._own_precision
            try:
                answers = baseline.altered(example.feeds, alteration | {"precision": narrower}) or {}
            except TimeLimitError:
                raise
            except RouteError:
                return None
        if not answers.keys() >= set(self._names):
            answers = self._altered_itself(example, alteration) | answers
        return [answers.get(name) for name in self._names] if answers else None

    def _altered_itself(self, example: OnnxExample, alteration: Alteration) -> dict[str, Any]:
        """For the outputs that no baseline can alter. Saved ones are moved as far as the model's own move."""
        if example.evaluation.outputs is None or example.outputs is None:
            return {}
        outputs = altered_outputs(Runnable(self._program.steady.proto, example.feeds), alteration) or []
        answers = dict(zip(self._names, outputs))
        for name, ours, saved in zip(self._names, example.evaluation.outputs, example.outputs):
            if name in example.from_baseline and name in answers:
                can_move = "jitter" in alteration and not isinstance(ours, list) and ours.dtype.kind not in "biuOU"
                is_alike = can_move and ours.shape == saved.shape == answers[name].shape
                answers[name] = saved + (answers[name] - ours) if is_alike else None
        return answers

    def retrace(self, example: Any, agree: Callable[[Outputs, Outputs], bool]) -> Iterator[Retraced]:
        evaluated, provider = example.evaluation.outputs, self._route.provider
        undefined = {n for n, call in zip(example.evaluation.nodes, example.calls) if call.trace().order_dependent}
        if evaluated is not None and example.from_baseline and not agree(evaluated, example.outputs):
            # The model differs from its baseline whatever the runtime does. But saved outputs may hold another order.
            is_saved = self._baseline is not None and self._baseline.altered is None
            yield self._in_another_order(example, undefined, agree) if is_saved and undefined else Retraced()
            return
        inside = None if evaluated is None else self._look_inside(example)
        if inside is None:
            yield Retraced(unseen=self._reached_by(undefined))
            return
        values, checked = inside
        if checked["fault"]:
            yield Retraced(finding=checked["fault"])
            return
        chosen = {*checked["ties"], *checked["sums"], *checked["disputed"]}
        chosen |= {node.name for node in self._visible if not self._is_in_index_order(node, values)}
        pinned, is_order = self._pinned(example, chosen, values), bool(undefined or checked["ties"])
        if checked["disputed"]:
            disputed = next(node for node in self._meant.ir.graph if node.name in checked["disputed"])
            place = f"node {disputed.name} ({disputed.op_type}), which is no scatter"
            dispute = f"{provider.name} and ONNX's evaluator disagree at {place}"
            if runtime_of(provider) is runtime_of(Provider("cpu")):
                doubt = f"{dispute}, and either may be at fault. Give a baseline to settle it."
                yield Retraced(unseen=self._reached_by(checked["disputed"]), doubt=doubt)
            else:
                yield Retraced(pinned, f"a dispute: {dispute}, and ONNX Runtime agrees with the runtime", is_order)
            return
        cause = "the order of duplicate writes or of ties" if is_order else Retraced.cause
        if pinned and agree([values[name] for name in self._names], pinned):
            varying = {*undefined, *chosen} if can_vary(example.calls, provider) else ()
            finding = "It is right when its inner values are outputs too."
            yield Retraced(pinned, cause, is_order, self._reached_by(varying), finding=finding)
        elif checked["unchecked"]:
            yield Retraced(pinned, cause, is_order, self._reached_by(checked["unchecked"]))
        else:
            doubt = "Each node is within its tolerance, but together they move the outputs further than rounding does."
            yield Retraced(unseen=self._names, doubt=doubt)

    def _in_another_order(self, example: Any, undefined: Collection[Any], agree: Callable[..., bool]) -> Retraced:
        """A cell of an output that stays the same, whatever the contested cells hold, owes nothing to their order."""
        model, ours = Runnable(self._program.steady.proto, example.feeds), example.evaluation.outputs
        runs = [altered_outputs(model, {"duplicates": each}) for each in ("reversed", "nan", "inf", "-inf", "0")]
        if runs[0] and agree(runs[0], example.outputs):
            return Retraced(ours, "the order of duplicate writes", is_order=True)
        reach = {}
        for name, usual, *others in zip(self._names, ours, *(run or () for run in runs)):
            if all(isinstance(each, np.ndarray) and each.shape == np.shape(usual) for each in others):
                reach[name] = np.any([~same_values(usual, each) for each in others], 0)
        return Retraced(unseen=self._reached_by(undefined), reach=reach)

    def _look_inside(self, example: Example) -> tuple[dict[str, Any], Any] | None:
        """Every value of one run, and what checking each node on its own inputs gave. None if that cannot be done."""
        names = [str(value.name) for node in self._meant.ir.graph for value in node.outputs if value.name]
        try:
            scatters, values = self._run_with(names, example, replace(self._route, repeats=1), self._visible)
            with sendable(self._meant.proto) as model:
                request = {"model": model, "values": values, "tolerance": vars(self.tolerance)}
                checked = pool.call(_NODE_CHECKS, "check_nodes", request)
        except TimeLimitError:
            raise
        except RouteError:
            return None
        return values, checked | ({"fault": scatters.detail} if scatters.is_failure else {})

    def _is_in_index_order(self, node: ir.Node, values: dict[str, Any]) -> bool:
        try:
            return bool(same_values(call_of(node, values).result(), values[str(node.outputs[0].name)]).all())
        except ScatterError:
            return True

    def _pinned(self, example: Example, chosen: Collection[Any], values: dict[str, Any]) -> Outputs | None:
        """The evaluator's outputs when these nodes give what they gave in the runtime, if they got the same."""
        nodes = [node for node in self._meant.ir.graph if node.name in chosen]
        pins = {str(value.name): values[str(value.name)] for node in nodes for value in node.outputs if value.name}
        read = (value for node in nodes for value in node.inputs if value is not None and value.producer() is not None)
        got = [name for name in dict.fromkeys(str(value.name) for value in read) if name not in pins]
        pinned = with_outputs(altering.with_values(Runnable(self._meant.proto, example.feeds), pins), got)
        outputs = altered_outputs(pinned, {}) or []
        found = dict(zip((entry.name for entry in pinned.proto.graph.output), outputs))
        tolerance = replace(self.tolerance, precision=self._own_precision)
        is_sound = outputs and all(tolerance.accepts(values[name], found[name]) for name in got)
        return outputs[: len(self._names)] if is_sound else None

    def _reached_by(self, nodes: Collection[Any]) -> list[str]:
        model = self._meant.ir
        reached = (value for value in model.graph.outputs if any(n.name in nodes for n in nodes_behind(value, model)))
        return [str(value.name) for value in reached] if nodes else []
