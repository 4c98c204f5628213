"""Judge an ONNX model: each scatter node on the inputs that the runtime really gave it, and then the outputs."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from scatterlab.errors import RouteError, ScatterError, refuse
from scatterlab.exporters import own
from scatterlab.exporters.export import export_checked
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import call_from_node, fed_inputs, graphs_in, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import array_of, sendable
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram, is_random, scatter_nodes
from scatterlab.programs.program import Example
from scatterlab.programs.scripts.script_program import Step
from scatterlab.providers.provider import Provider, runtime_of
from scatterlab.providers.running import with_outputs
from scatterlab.verdicts.baselines import Baseline, baseline_for, in_dtype_of, source_baseline
from scatterlab.verdicts.examiner import CallExaminer, run_and_judge
from scatterlab.verdicts.judge import MATCH, WRONG_FORM, WRONG_VALUES, Judgement, unjudged, worst
from scatterlab.verdicts.program_examiner import ProgramExaminer, can_vary, judge_other_inputs
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.verdict import Asked, Verdict
from scatterlab.workers import pool

_MAX_NESTED = 64
_NODE_CHECKS = pool.Role("scatterlab.verdicts.node_checks")


class OnnxExaminer(ProgramExaminer):
    subject: OnnxProgram
    is_torch = False

    def __init__(
        self,
        subject: OnnxProgram,
        step: Step | None,
        rtol: Any,
        atol: Any,
        inputs: Sequence[Any] = (),
        baseline: Any = None,
    ) -> None:
        self._baseline: Baseline | None = None
        if baseline is not None:
            self._baseline = baseline_for(subject, baseline)
        elif step and step.source and not any("Quantize" in node.op_type for node in nodes_in(subject.runnable.proto)):
            self._baseline = source_baseline(subject, step.source.program, step.ends)  # type: ignore[arg-type]
        super().__init__(
            subject, step, [*subject.dtypes, *(self._baseline.dtypes if self._baseline else ())], rtol, atol
        )
        self.baseline = "ONNX's evaluator with scatterlab's kernels" if subject.outputs else "each scatter's result()"
        self.baseline = self._baseline.name if self._baseline else self.baseline
        self.usual_exporters, self.usual_opsets = [None], [subject.runnable.opset]
        self._added = [(f"inputs[{number}]", self._accepted(number, each)) for number, each in enumerate(inputs)]
        self._expected: dict[OnnxProgram, dict[str, Any] | str] = {}

    def _with_feeds(self, feeds: Mapping[str, Any]) -> OnnxProgram:
        model = self.subject.runnable.proto
        return OnnxProgram(self.name, open_model(model), convert_feeds(model, feeds))

    def _accepted(self, number: int, given: Any) -> OnnxProgram:
        runnable = self.subject.runnable
        names = [entry.name for entry in fed_inputs(runnable.proto)]
        try:
            if not isinstance(given, Mapping):
                given = given if isinstance(given, tuple | list) else [given]
                refuse(None if len(given) == len(names) else f"The model takes {', '.join(names)}.")
                given = dict(zip(names, given))
            program = self._with_feeds(runnable.feeds | dict(given))
        except ScatterError as error:
            raise ScatterError(f"inputs[{number}] cannot be used. {error}") from None
        self.problems = [*self.problems, *(f"For inputs[{number}], {problem}" for problem in program.problems)]
        return program

    @functools.cached_property
    def _others(self) -> list[tuple[str, OnnxProgram]]:
        later = self.step.inputs if self.step else []
        return [*(("the script's later inputs", self._with_feeds(feeds)) for feeds in later), *self._added]

    @property
    def example(self) -> Example:  # type: ignore[override]
        return self._example_of(self.subject)

    def _example_of(self, program: OnnxProgram) -> Example:
        wanted, outputs = self._from_baseline(program), program.outputs
        if outputs and isinstance(wanted, dict):
            names = [entry.name for entry in program.runnable.proto.graph.output]
            outputs = [in_dtype_of(ours, wanted.get(name, ours)) for name, ours in zip(names, outputs)]
        return Example(program.runnable.feeds, outputs, program.calls)

    def _from_baseline(self, program: OnnxProgram) -> dict[str, Any] | str:
        """The given baseline's outputs by name, or why it has none."""
        if program not in self._expected:
            try:
                self._expected[program] = self._baseline.outputs_for(program.runnable.feeds) if self._baseline else {}
            except ScatterError as error:
                self._expected[program] = f"The baseline gives no answer to judge against. {error}"
        return self._expected[program]

    def own_routes(self) -> dict[Route, Asked]:
        if self.step is None or not (self.step.providers or self.step.source):
            return {}
        asked, opset = Asked.PROVIDER if self.step.providers else Asked.NEITHER, self.subject.runnable.opset
        providers = self.step.providers or [Provider("cpu")]
        return {self.route(None, opset, provider, repeats=self.step.repeats): asked for provider in providers}

    def examine(self, exported: Exported, route: Route) -> Judgement:
        if self.problems:
            return run_and_judge(exported, route, lambda outputs: Judgement(Verdict.INVALID))
        first = judgement = self._judge_example(self.subject, exported, route)
        for what, program in self._others if not first.is_failure else ():
            if program.problems:
                judgement = judgement.with_untested(f"The model is invalid for {what}: {program.problems[0]}")
                continue
            runnable = Runnable(exported.proto, program.runnable.feeds)
            other = judge_other_inputs(
                what, self._example_of(program), functools.partial(self._judge_example, program, runnable, route)
            )
            if other.is_failure:
                return other
            judgement = replace(worst(judgement, other), run=first.run)
        if self.subject.unevaluated and not self._has_baseline_for(self.subject):
            judgement = judgement.with_untested(_outputs_unjudged(self.subject))
        return judgement.with_untested(*self._unrun)

    def _has_baseline_for(self, program: OnnxProgram) -> bool:
        wanted = self._from_baseline(program)
        return isinstance(wanted, dict) and all(each.name in wanted for each in program.runnable.proto.graph.output)

    @functools.cached_property
    def _unrun(self) -> list[str]:
        return self.subject.unrun_scatters([program for _, program in self._others])

    def _judge_example(self, program: OnnxProgram, runnable: Runnable, route: Route) -> Judgement:
        # The model that runs may have been moved to another opset. Its nodes are held to what the original's mean.
        values = {name for node in runnable.proto.graph.node for name in node.output}
        original = program.runnable.proto
        meant = original if all(values.issuperset(node.output) for node in original.graph.node) else runnable.proto
        graph, nodes = runnable.proto.graph, scatter_nodes(meant)
        known = {tensor.name: tensor for tensor in graph.initializer} | runnable.feeds
        names = [output.name for output in graph.output]
        numbers = {call.origin: number for number, call in reversed(list(enumerate(program.calls)))}
        judged: set[str] = set()

        def judge_nodes(chosen: list[onnx.NodeProto], values: dict[str, Any]) -> Judgement:
            judgements = [MATCH]
            for node in chosen:
                origin = f"node {node.name}"
                try:
                    call = call_from_node(
                        node, [_as_array((known | values).get(name), runnable) for name in node.input]
                    )
                except ScatterError as error:
                    judgements.append(MATCH.with_untested(f"The scatter at {origin} is not judged: {error}"))
                    continue
                judged.add(origin)
                judgements.append(self.judge_scatter(numbers.get(origin), origin, call, values[node.output[0]]))
            return worst(*judgements)

        # A scatter from the feeds straight to an output is judged in the model as it stands.
        direct = [node for node in nodes if node.output[0] in names and all(n in known for n in node.input if n)]
        inner = [node for node in nodes if node not in direct]
        scatters = self._nested(program, runnable, route, {f"node {node.name}" for node in nodes})
        if inner and scatters.is_right:
            wanted = [name for node in inner for name in (*node.input, *node.output) if name and name not in known]
            opened = with_outputs(runnable, wanted)
            opened_names = [output.name for output in opened.proto.graph.output]
            scatters = run_and_judge(opened, route, lambda found: judge_nodes(inner, dict(zip(opened_names, found))))
        inside = functools.cache(
            lambda: self._look_inside(runnable, meant, route, lambda found: judge_nodes(nodes, found))
        )

        def assess(outputs: list[Any]) -> Judgement:
            found = dict(zip(names, outputs))
            judgement = judge_nodes(direct, found)
            if program.outputs is not None and judgement.is_right:
                rest = {n: each for n, each in zip(names, program.outputs) if all(n != d.output[0] for d in direct)}
                whole = self.tolerance.judge_all(list(rest), [found[name] for name in rest], list(rest.values()))
                if whole.is_failure and self.has_halves:
                    whole = self.tolerance.judge_either(names, outputs, program.outputs, program.widened_outputs)
                if whole.is_failure and scatters.is_right:
                    whole = self._explained(whole, program, {name: found[name] for name in rest}, route, inside())
                judgement = worst(judgement, whole)
            return judgement if judgement.is_failure else worst(judgement, self._against_baseline(program, found))

        whole = run_and_judge(runnable, route, assess)
        if whole.is_right and program.outputs is None and not judged and not self._baseline:
            return replace(unjudged(_outputs_unjudged(program)), run=whole.run)
        blamed = whole.culprit is not None and scatters.is_right
        return whole if blamed else self.combined(whole, scatters, outputs_judged=program.outputs is not None)

    def _look_inside(
        self, runnable: Runnable, meant: onnx.ModelProto, route: Route, judge_scatters: Any
    ) -> tuple[dict[str, Any], Any] | None:
        """Every value of one run, and what checking each node on its own inputs gave. None if that cannot be done."""
        opened = with_outputs(runnable, [name for node in runnable.proto.graph.node for name in node.output if name])
        values = dict(runnable.feeds)

        def keep(outputs: list[Any]) -> Judgement:
            values.update(zip((output.name for output in opened.proto.graph.output), outputs))
            return judge_scatters(values)

        try:
            scatters = run_and_judge(opened, replace(route, repeats=1), keep)
            with sendable(meant) as model:
                request = {"model": model, "values": values, "tolerance": vars(self.tolerance)}
                checked = pool.call(_NODE_CHECKS, "check_nodes", request)
        except RouteError:
            return None
        return values, checked | ({"fault": scatters.detail} if scatters.is_failure else {})

    def _explained(
        self, wrong: Judgement, program: OnnxProgram, found: dict[str, Any], route: Route, inside: Any
    ) -> Judgement:
        """Excuse a difference only if every node is right on the inputs that it got, and these are its outputs."""
        model = program.runnable.proto
        free = {
            call.origin.removeprefix("node ") for call in program.calls if call.origin and call.trace().order_dependent
        }
        random = {node.name for node in nodes_in(model) if is_random(node)}
        expected, unseen = dict(zip((entry.name for entry in model.graph.output), program.outputs or ())), free | random
        if inside is not None:
            expected, checked = inside
            if checked["fault"]:
                return replace(wrong, cause=wrong.cause or WRONG_VALUES).with_note(checked["fault"])
            free |= set(checked["free"])
            unseen = random | set(checked["unchecked"]) | (free if can_vary(program.calls, route.provider) else set())
        reached = _downstream(model, unseen)
        judgements = {name: self.tolerance.judge(name, found[name], expected[name]) for name in found}
        for name, judgement in judgements.items():
            if judgement.is_failure and (name not in reached or (judgement.cause == WRONG_FORM and not random)):
                return (
                    wrong
                    if inside is None
                    else judgement.with_note("It is right when its inner values are outputs too.")
                )
        differs = {name for name, judgement in judgements.items() if judgement.is_failure}
        if inside is None or checked["unchecked"] or differs - _downstream(model, random):
            return unjudged(
                "The outputs differ after duplicate indices, ties or random numbers that cannot be observed."
            )
        if checked["disputed"]:
            return self._settled(checked["disputed"][0], program, found, route).with_note(wrong.detail)
        cause = "random numbers" if random else "the order of duplicate writes or of ties" if free else "rounding"
        detail = f"The outputs differ only by {cause}: every node is right on the inputs that it got."
        return Judgement(Verdict.ALLOWED if free - random else Verdict.MATCH, detail, exact=False)

    def _settled(self, node: str, program: OnnxProgram, found: dict[str, Any], route: Route) -> Judgement:
        """Only a third opinion can tell whether the runtime or ONNX's evaluator is right about a node."""
        dispute = f"{route.provider.name} and ONNX's evaluator disagree at node {node}, which is no scatter"
        if self._has_baseline_for(program) and self._against_baseline(program, found).is_right:
            return Judgement(Verdict.MATCH, f"{dispute}. The baseline agrees with the runtime.", exact=False)
        if runtime_of(route.provider) is not runtime_of(Provider("cpu")):
            return Judgement(Verdict.MATCH, f"{dispute}. ONNX Runtime agrees with the runtime.", exact=False)
        return unjudged(f"{dispute}, and either may be at fault. Give a baseline to settle it.")

    def _against_baseline(self, program: OnnxProgram, found: dict[str, Any]) -> Judgement:
        wanted = self._from_baseline(program)
        if isinstance(wanted, str):
            return unjudged(wanted)

        def judge(outputs: dict[str, Any]) -> Judgement:
            names = [name for name in outputs if name in wanted]
            return self.tolerance.judge_all(
                names, [outputs[n] for n in names], [in_dtype_of(outputs[n], wanted[n]) for n in names]
            )

        judgement = judge(found)
        # The runtime has been seen to follow the model, so the model may be judged with its writes in index order.
        if judgement.is_right or (program.outputs and judge(dict(zip(found, program.outputs))).is_right):
            return MATCH
        if any(map(is_random, nodes_in(program.runnable.proto))):
            return unjudged("The model draws random numbers, so it cannot be compared with its baseline.")
        return replace(judgement, detail=f"It differs from {self.baseline}. {judgement.detail}")

    def _nested(self, program: OnnxProgram, runnable: Runnable, route: Route, visible: set[str]) -> Judgement:
        """A runtime cannot be asked for the values inside a subgraph or a function, so those scatters run alone."""
        hidden = [(number, call) for number, call in enumerate(program.calls) if call.origin not in visible]
        for number, call in hidden[:_MAX_NESTED]:
            alone = export_checked(call, Request(own.EXPORTER.name, max(runnable.opset, lowest_opset(call)[0])))
            judgement = CallExaminer(call).examine(alone, route)
            if judgement.is_failure:
                return self.blame(number, judgement, call.origin)
        return MATCH


def _outputs_unjudged(program: OnnxProgram) -> str:
    return f"{str(program.unevaluated).removesuffix('.')}, so its outputs are not judged."


def _as_array(value: Any, runnable: Runnable) -> Any:
    folder = runnable.store.folder if runnable.store else None
    return array_of(value, folder) if isinstance(value, onnx.TensorProto) else value


def _downstream(model: onnx.ModelProto, names: set[str]) -> set[str]:
    """The values of the main graph that depend on any of these nodes."""
    if not names:
        return set()
    functions = {(function.domain, function.name): function for function in model.functions}

    def within(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        nested = [each for graph in graphs_in(onnx.GraphProto(node=[node])) for each in graph.node]
        called = [functions[each.domain, each.op_type] for each in nested if (each.domain, each.op_type) in functions]
        return nested + [each for function in called for member in function.node for each in within(member)]

    tainted, before = set[str](), -1
    # The nodes may be out of order.
    while len(tainted) > before:
        before = len(tainted)
        for node in model.graph.node:
            if any(each.name in names or tainted.intersection(each.input) for each in within(node)):
                tainted.update(node.output)
    return tainted
