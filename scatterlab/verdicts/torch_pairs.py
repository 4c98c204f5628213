"""Set a torch model's export, or its compiled form, beside torch eager.

Few torch models need onnx-ir here, and it is slow to load, so what uses it is imported where it is needed.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, writes_of
from scatterlab.dtypes import half_among, same_values
from scatterlab.errors import OtherScattersError, RouteError, ScatterError, TimeLimitError, UnavailableError, error_for
from scatterlab.exporters.exported import Exported
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Feeds
from scatterlab.graphs.protos import SCATTER_BUILDERS, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.kernels import orders
from scatterlab.kernels.tolerance import Tolerance
from scatterlab.programs.messages import Pins
from scatterlab.programs.program import Alteration, Example
from scatterlab.programs.torch_models.torch_program import Eager, TorchProgram
from scatterlab.providers.running import execute
from scatterlab.verdicts.examiner import run_and_judge
from scatterlab.verdicts.judge import Judgement, judge, worst
from scatterlab.verdicts.pairs import Case, Observed, Outputs, Pair, Provenance, Retraced, provoking_cases, value_cases
from scatterlab.verdicts.program_examiner import ProgramExaminer, can_vary
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.verdict import Verdict
from scatterlab.workers.waiting import waiting_for

_OTHER_SCATTERS = "The graph's scatters are not those that ran eagerly: the model takes another path in an export."


class _TorchPair(Pair):
    def __init__(self, examiner: ProgramExaminer, program: TorchProgram, cases: Sequence[Case]) -> None:
        self._examiner, self._program, self.cases, self.tolerance = examiner, program, cases, examiner.tolerance
        self.precision, self.scatters = half_among(program.dtypes), {}
        for (site, count), number in program.eager.numbers.items():
            self.scatters[site, count] = (
                f"{program.calls[number].origin}{f', in its run number {count},' * (count > 1)}"
            )

    def _rerun(self, example: Example, alteration: Alteration) -> Outputs:
        return self._program.ask("rerun", {"feeds": example.feeds, "alteration": alteration})

    def altered(self, example: Example, alteration: Alteration) -> Outputs | None:
        try:
            return self._rerun(example, alteration)
        except TimeLimitError:
            raise
        except RouteError:
            return None

    def calls_of(self, example: Any, scatter: Hashable) -> list[Call] | None:
        number = example.numbers.get(scatter)
        return [] if number is None else [example.calls[number]]

    def is_constant(self, example: Any, scatter: Hashable, *, only_positions: bool) -> bool:
        varying = example.records[example.numbers[scatter]]["varying"]
        return "positions" not in varying and (only_positions or not varying) and not self._has_dynamic_axes()

    def _has_dynamic_axes(self) -> bool:
        return False

    def without_writes(self, example: Any, scatter: Hashable) -> Outputs | None:
        return self.altered(example, {"dropped": [example.numbers[scatter]]})


@dataclass
class _Probe:
    """One run of an export that also gives out what happens inside it."""

    outputs: Outputs
    pins: Pins
    #: For each scatter, the arrays that it got.
    given: list[dict[str, np.ndarray]] = field(default_factory=list)
    observed: Observed = field(default_factory=Observed)


def _scatters_on_data(exported: Exported) -> list[str]:
    """Those inside TorchScript code are not seen eagerly. An exporter makes others, to work out shapes."""
    if not any(node.op_type in SCATTER_BUILDERS for node in nodes_in(exported.proto)):
        return []
    from scatterlab.graphs.scatters import scatters_in
    from scatterlab.graphs.shapes import ShapeInference

    fixed = ShapeInference(exported.ir).fixed
    return [str(node.name) for node in scatters_in(exported.ir) if node.outputs[0] not in fixed]


def _with_same_draws(exported: Runnable, draws: list[str]) -> Runnable | None:
    """The graph with the numbers that torch was given. None if it does not draw from those distributions in turn."""
    if not draws:
        return exported
    from scatterlab.graphs.altering import with_fixed_draws
    from scatterlab.graphs.draws import distribution_of, random_nodes

    steady = with_fixed_draws(exported)
    return steady if steady is not exported and draws == list(map(distribution_of, random_nodes(exported.ir))) else None


def _is_near_some_write(call: Call, found: np.ndarray, tolerance: Tolerance) -> bool:
    """Whether each cell is, within the tolerance, the call's result or another of the values that replace it."""
    writes, expected = writes_of(call), call.result()
    if writes.combine != "replace" or not tolerance.fits(found, expected):
        return False
    cells = np.flatnonzero(tolerance.far_cells(found, expected))
    is_near, values = np.zeros(cells.size, bool), found.reshape(-1)[cells]
    for places, written in orders.writes_into(writes, cells):
        is_near[places[~tolerance.far_cells(values[places], written.astype(found.dtype))]] = True
    return bool(is_near.all())


class ExportPair(_TorchPair):
    def __init__(
        self, examiner: ProgramExaminer, program: TorchProgram, cases: Sequence[Case], exported: Exported, route: Route
    ) -> None:
        super().__init__(examiner, program, cases)
        self._exported, self._route, self.remarks = exported, route, list[str]()
        steady = None if program.eager.is_random else _with_same_draws(exported, program.eager.draws)
        self._graph, self.has_same_draws = steady or exported, steady is not None
        self._probes: dict[tuple[Example, bool], _Probe | None] = {}
        if not program.calls:
            self.scatters = {name: f"node {name}" for name in _scatters_on_data(exported)}

    def names(self, example: Example) -> list[str]:
        return [f"output_{number}" for number in range(len(example.outputs or ()))]

    def _on(self, model: Runnable, feeds: Feeds) -> Runnable:
        return Runnable(model.proto, self._program.feeds_for(model.proto, feeds))

    def _route_for(self, provenance: Provenance) -> Route:
        return replace(self._route, repeats=1) if provenance == Provenance.MADE_UP else self._route

    def run(self, example: Example, assess: Callable[[Outputs], Judgement], provenance: Provenance) -> Judgement:
        return run_and_judge(self._on(self._graph, example.feeds), self._route_for(provenance), assess)

    def refusal(self, feeds: Feeds) -> str | None:
        try:
            convert_feeds(self._exported.proto, self._on(self._exported, feeds).feeds)
        except ScatterError as error:
            return str(error)
        return None

    def remark_on(self, example: Example) -> str:
        """Name the inputs that changed, and that the graph does not even take, and the lines that froze a value."""
        program, exported = self._program, self._exported
        own, kept = program.eager.feeds, {program.own_name(name) for name in exported.feeds}
        frozen = [name for name in own if name not in kept and not np.array_equal(own[name], example.feeds[name])]
        values = {name: own[name].tolist() if own[name].size <= 8 else "the example's values" for name in frozen}
        lines = [f"The export froze {name} at {value}: the graph has no such input." for name, value in values.items()]
        places = program.step.get("frozen", []) if exported.request in program.own_requests else []
        lines += [f"The trace turned a tensor into a Python value at {place}, and kept that value." for place in places]
        return "\n".join(lines)

    def calls_of(self, example: Example, scatter: Hashable) -> list[Call] | None:
        return super().calls_of(example, scatter) if self._program.calls else None

    def _has_dynamic_axes(self) -> bool:
        return bool(self._exported.request.dynamic or self._program.free_axes)

    def without_writes(self, example: Example, scatter: Hashable) -> Outputs | None:
        if self._program.calls:
            return super().without_writes(example, scatter)
        from scatterlab.graphs.altering import without_writes

        with contextlib.suppress(RouteError):
            dropping = without_writes(self._on(self._graph, example.feeds), [str(scatter)])
            return execute(dropping, self._route.provider).outputs
        return None

    def better_cases(self) -> Iterable[Case]:
        if self.has_same_draws:
            yield from provoking_cases(self._program.eager, self._program.expect, self._program.eager.compared)

    def observe(self, example: Example) -> Observed | None:
        probe = self._probe(example, False) if example.calls else None
        return probe.observed if probe else None

    def retrace(self, example: Any, agree: Callable[[Outputs, Outputs], bool]) -> Iterator[Retraced]:
        undefined = {number for number, call in enumerate(example.calls) if call.trace().order_dependent}
        is_order, is_seen = bool(undefined) or example.has_ties, True
        reached = [
            name
            for name, upstream in zip(self.names(example), example.upstream)
            if example.has_ties or undefined.intersection(upstream)
        ]
        for deep in (False, True) if example.choices else (False,):
            probe, pinned = self._probe(example, deep) if deep or example.calls else None, None
            if probe is None:
                is_seen &= not (example.has_ties if deep else undefined)
            elif deep or undefined or not probe.observed.judgement.exact:
                pinned = self._pinned(example, probe)
                # The observed run may be right, and the plain run may have taken another order.
                if pinned and agree(probe.outputs, pinned):
                    is_seen &= not can_vary(example.calls, self._route.provider)
            cause = "the order of duplicate writes or of ties" if is_order else Retraced.cause
            yield Retraced(pinned, cause, is_order, unseen=() if is_seen else reached)

    def _pinned(self, eager: Eager, probe: _Probe) -> Outputs | None:
        """None unless each pin is a right answer to what torch's own scatter got. Pins must hide no earlier fault."""
        try:
            pinned = self._program.run_eagerly(eager.feeds, probe.pins)
        except ScatterError:
            return None
        tolerance = replace(self.tolerance, precision=self.precision)

        def is_right(call: Call, given: dict[str, np.ndarray], pin: np.ndarray) -> bool:
            got_the_same = all(tolerance.accepts(given[name], call.arrays[name]) for name in given)
            return got_the_same or judge(call, pin).is_right or _is_near_some_write(call, pin, tolerance)

        is_usable = pinned.outputs and probe.observed.judgement.is_right and len(pinned.calls) == len(probe.given)
        are_right = is_usable and all(map(is_right, pinned.calls, probe.given, probe.pins["scatters"]))
        return pinned.outputs if are_right else None

    def _probe(self, eager: Any, deep: bool) -> _Probe | None:
        if (eager, deep) not in self._probes:
            self._probes = {key: probe for key, probe in self._probes.items() if key[0] is eager}
            self._probes[eager, deep] = self._run_probe(eager, deep)
        return self._probes[eager, deep]

    def _run_probe(self, eager: Eager, deep: bool) -> _Probe | None:
        """Export again with what happens inside as outputs, and give the worst run. None if nothing can be observed."""
        probes: list[_Probe] = []

        def assess(outputs: Outputs) -> Judgement:
            probes.append(self._read_probe(eager, outputs))
            return probes[-1].observed.judgement

        request, own = self._exported.request, self._program.eager
        # The export is of the Program's own run, and other inputs may take another path.
        if eager.numbers != own.numbers or (deep and eager.choices != own.choices):
            return None
        try:
            with waiting_for("exporting with its scatters in view"):
                probed = self._examiner.remembered((request, deep), lambda: self._program._export(request, True, deep))
            inner = sum(len(record["tensors"]) + 1 + (record["view"] is not None) for record in eager.records)
            if len(probed.proto.graph.output) != eager.output_count + inner + (eager.choices if deep else 0):
                return None
            steady = _with_same_draws(probed, eager.draws) or probed
            judgement = run_and_judge(self._on(steady, eager.feeds), self._route, assess)
        except ScatterError as error:
            if isinstance(error, UnavailableError | TimeLimitError) or getattr(error, "from_outside", False):
                raise
            self.remarks += [_OTHER_SCATTERS] if isinstance(error, OtherScattersError) else []
            return None
        chosen = next((each for each in probes if each.observed.judgement.is_failure), probes[0])
        return replace(chosen, observed=replace(chosen.observed, judgement=judgement))

    def _read_probe(self, eager: Eager, outputs: Outputs) -> _Probe:
        count, examiner, seen = eager.output_count, self._examiner, set[Hashable]()
        probe, values = _Probe(outputs[:count], {"scatters": [], "choices": []}), iter(outputs[count:])
        observed = probe.observed = Observed(seen=seen)
        for number, (key, call, record) in enumerate(zip(eager.numbers, eager.calls, eager.records)):
            given = {name: next(values) for name in record["tensors"]}
            result = next(values)
            probe.given.append(given)
            probe.pins["scatters"].append(result)
            real = call.replace(**map_arrays(call.arguments, given.get), check=False)
            judgement = examiner.judge_scatter(number, str(self._program.calls[number].origin), real, result)
            if record["view"] is not None:
                cells, base = record["view"], next(values)
                checkable = cells.shape == result.shape and cells.max(initial=-1) < base.size
                if judgement.is_right and checkable and not same_values(base.reshape(-1)[cells], result).all():
                    detail = "It writes through a view, and the tensor under the view does not get the writes."
                    judgement = examiner.blame(number, Judgement(Verdict.WRONG, detail))
            if judgement.is_right or record["view"] is None:
                observed.judgement = worst(observed.judgement, judgement)
            else:
                # A trace may not see a write through a view while it is observed.
                observed.suspected = worst(observed.suspected, judgement)
            # A scatter that had nothing to do in the graph shows nothing, whatever it did in torch.
            if judgement.is_right and not real.problems and not same_values(result, real.data).all():
                seen.add(key)
        probe.pins["choices"] = list(values)
        return probe


def compiled_answers(program: TorchProgram, feeds: Feeds | None, options: Any, gradients: bool) -> dict[str, Any]:
    """With no feeds, no options and no gradients, these are what the script's own call gave."""
    is_own, request = feeds is None and options is None and not gradients, {"feeds": feeds, "options": options}
    compiled = program.step["compiled"] if is_own else program.ask("run_compiled", request | {"gradients": gradients})
    if "failed" in compiled:
        raise error_for(**compiled["failed"])
    return compiled["answers"]


class CompiledPair(_TorchPair):
    """Nothing inside compiled code can be observed. Its outputs include what it leaves in its inputs and buffers."""

    def __init__(
        self, examiner: ProgramExaminer, program: TorchProgram, added: Sequence[Case], options: Any, gradients: bool
    ) -> None:
        """Without `options`, it is compiled as its script compiled it, and the script's own call is judged."""
        self._program, self._options, self._gradients = program, options, gradients
        self._names: dict[Example, list[str]] = {}
        own = Case.given("the example", self._with_state(program.eager))
        super().__init__(examiner, program, [own, *(replace(case, expect=self._expect) for case in added)])
        if gradients:
            self.scatters = {}

    def _answers(self, feeds: Feeds, alteration: Alteration) -> dict[str, np.ndarray]:
        # The example's own tensors may share memory or have strides, which arrays would lose.
        given = None if feeds is self._program.eager.feeds else feeds
        return self._program.ask("answers", {"feeds": given, "alteration": alteration, "gradients": self._gradients})

    def _with_state(self, eager: Eager) -> Eager:
        answers = self._answers(eager.feeds, {})
        if eager is self._program.eager and self._options is None and not self._gradients:
            found = compiled_answers(self._program, None, None, gradients=False)
            answers = {name: each for name, each in answers.items() if name in found or name.startswith("output_")}
        example = eager.with_outputs(list(answers.values()))
        self._names[example] = list(answers)
        return example

    def _expect(self, feeds: Feeds) -> Eager:
        return self._with_state(self._program.expect(feeds))

    def _rerun(self, example: Example, alteration: Alteration) -> Outputs:
        answers = self._answers(example.feeds, alteration)
        return [answers.get(name) for name in self._names[example]]

    def names(self, example: Example) -> list[str]:
        return self._names.get(example, [])

    def run(self, example: Example, assess: Callable[[Outputs], Judgement], provenance: Provenance) -> Judgement:
        feeds = None if example.feeds is self._program.eager.feeds else example.feeds
        found, names = compiled_answers(self._program, feeds, self._options, self._gradients), self.names(example)
        extra = [name for name in found if name.startswith("output_") and name not in names]
        judgement = assess([found[name] for name in (*names, *extra) if name in found])
        return replace(judgement, failures=int(judgement.is_failure), settled=True)

    def retrace(self, example: Any, agree: Callable[[Outputs, Outputs], bool]) -> Iterator[Retraced]:
        if example.has_ties or any(not call.problems and call.trace().order_dependent for call in example.calls):
            yield Retraced(unseen=self.names(example))

    def better_cases(self) -> Iterable[Case]:
        own = self._program.eager
        yield from value_cases(own, self._expect)
        yield from provoking_cases(own, self._expect, own.compared)
