"""Choose the reference and the inputs on which an ONNX model is judged, and hand them to the comparison of models."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scatterlab.errors import RouteError, ScatterError, UnsupportedError, refuse
from scatterlab.exporters.exported import Exported
from scatterlab.graphs import altering
from scatterlab.graphs.draws import distribution_of, random_nodes
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Axes, Feeds, dynamic_axes, other_floats
from scatterlab.graphs.protos import fed_inputs, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import is_scatter
from scatterlab.graphs.scopes import compared_constants, nodes_that_run
from scatterlab.programs.onnx_models.evaluating import EVALUATOR, Evaluation, evaluate
from scatterlab.programs.onnx_models.model_files import read_feeds
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.scripts.script_program import Step
from scatterlab.providers.provider import Provider
from scatterlab.verdicts.baselines import Baseline, BaselineRun, baseline_for, source_baseline
from scatterlab.verdicts.examiner import run_and_judge
from scatterlab.verdicts.judge import MATCH, Judgement, unjudged
from scatterlab.verdicts.model_comparison import compare_models
from scatterlab.verdicts.onnx_pair import OnnxExample, OnnxPair, judge_alone
from scatterlab.verdicts.pairs import Case, Provenance, provoking_cases, shape_cases, size_cases, value_cases
from scatterlab.verdicts.program_examiner import OTHER_DRAWS, ComparisonOptions, ProgramExaminer
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.verdict import Asked, Verdict


class OnnxExaminer(ProgramExaminer):
    subject: OnnxProgram
    is_torch = False

    def __init__(self, subject: OnnxProgram, step: Step | None, options: ComparisonOptions) -> None:
        super().__init__(subject, step, options)
        self.usual_exporters, self.usual_opsets = [None], [subject.runnable.opset]
        self.has_generated_inputs = bool(subject.generated) and not options.inputs
        self._added = [self._accepted(f"inputs[{number}]", each) for number, each in enumerate(options.inputs)]
        self._baseline: Baseline | None = None
        if options.baseline is not None:
            given = [subject.example.feeds, *(evaluation.feeds for _, evaluation in self._added)]
            self._baseline = baseline_for(subject, options.baseline, given)
        elif step and step.source and not any("Quantize" in node.op_type for node in nodes_in(subject.runnable.proto)):
            self._baseline = source_baseline(subject, step.source.program, step.ends)  # type: ignore[arg-type]
        self.tolerance = replace(self.tolerance, takes_other_widths=self._baseline is not None)
        self.baseline = EVALUATOR if subject.example.outputs else "each scatter's result()"
        self.baseline = self._baseline.name if self._baseline else self.baseline
        self._names = [entry.name for entry in subject.runnable.proto.graph.output]
        self._shapes = (
            [] if options.shapes is None else shape_cases(subject.example, self._expect, self._axes, options.shapes)
        )

    def _accepted(self, name: str, given: Any) -> tuple[str, Evaluation]:
        runnable = self.subject.runnable
        names = [entry.name for entry in fed_inputs(runnable.proto)]
        try:
            if isinstance(given, str | os.PathLike):
                name, given = Path(given).name, read_feeds(runnable.proto, Path(given))
            if not isinstance(given, Mapping):
                given = given if isinstance(given, tuple | list) else [given]
                refuse(None if len(given) == len(names) else f"The model takes {', '.join(names)}.")
                given = dict(zip(names, given))
            evaluation = self._evaluate(convert_feeds(runnable.proto, runnable.feeds | dict(given)))
        except ScatterError as error:
            raise ScatterError(f"{name} cannot be used. {error}") from None
        self.problems = [*self.problems, *(f"For {name}, {problem}" for problem in evaluation.problems)]
        return name, evaluation

    @functools.cached_property
    def _axes(self) -> Axes:
        """Axes that have no name are taken to be equal if they are now."""
        axes: Axes = {}
        for symbol, places in dynamic_axes(self.subject.runnable.proto).items():
            for name, axis in places:
                size = self.subject.runnable.feeds[name].shape[axis]
                axes.setdefault(f"{'?' if symbol == f'{name}[{axis}]' else symbol} of {size}", []).append((name, axis))
        return axes

    def _evaluate(self, feeds: Feeds) -> Evaluation:
        """Where the evaluator cannot run the model on its own inputs, it is not tried on others."""
        return evaluate(Runnable(self.subject.steady.proto, feeds), self.subject.example.obstacle)

    @functools.cached_property
    def _has_same_draws(self) -> bool:
        ours = sorted(map(distribution_of, random_nodes(self.subject.runnable.ir)))
        theirs = sorted(self._baseline.draws) if self._baseline else ours
        is_saved = self._baseline is not None and self._baseline.altered is None
        return ours == theirs and not random_nodes(self.subject.steady.ir) and not (ours and is_saved)

    def _example_of(self, feeds: Feeds, evaluation: Callable[[], Evaluation]) -> OnnxExample:
        """Raises if the baseline has no answer."""
        if not self._has_same_draws:
            return OnnxExample(feeds, None, evaluation, ())
        run = self._baseline.run(feeds) if self._baseline else BaselineRun({})
        answers = known = run.outputs
        if not answers.keys() >= set(self._names):
            known = dict(zip(self._names, evaluation().outputs or ())) | answers
        outputs = [known[name] for name in self._names] if known.keys() >= set(self._names) else None
        return OnnxExample(feeds, outputs, evaluation, list(answers), run.calls)

    def _expect(self, feeds: Feeds) -> OnnxExample:
        evaluation, own = functools.cache(lambda: self._evaluate(feeds)), self.subject.example
        # A model that is invalid where its baseline has an answer is at fault, and running it shows that.
        if not (self._baseline and self._baseline.altered):
            refuse(*evaluation().problems, None if evaluation().ran else evaluation().obstacle)
        example = self._example_of(feeds, evaluation)
        has_emptied = any(
            np.size(old) and not np.size(new) for old, new in zip(own.outputs or (), example.outputs or ())
        )
        if has_emptied and not self._baseline and any(node.op_type.endswith(("Conv", "Pool")) for node in self._nodes):
            # The evaluator slides a window over an input that is smaller than it, which runtimes rightly refuse.
            raise ScatterError("An input is smaller than a window that slides over it.")
        return example

    @functools.cached_property
    def _nodes(self) -> list[Any]:
        return list(nodes_that_run(self.subject.steady.ir))

    @functools.cached_property
    def _own(self) -> tuple[OnnxExample, str | None]:
        """With the reason why its outputs are not judged, if they are not."""
        evaluation = self.subject.example
        try:
            example = self._example_of(evaluation.feeds, lambda: evaluation)
        except ScatterError as error:
            example = OnnxExample(evaluation.feeds, None, lambda: evaluation, ())
            return example, f"The baseline gives no answer to judge against. {error}"
        unevaluated = f"{str(self.subject.unevaluated).removesuffix('.')}, so its outputs are not judged."
        return example, None if example.outputs is not None else unevaluated if self._has_same_draws else OTHER_DRAWS

    @property
    def example(self) -> OnnxExample:  # type: ignore[override]
        return self._own[0]

    @functools.cached_property
    def _cases(self) -> list[Case]:
        later = self.step.inputs if self.step else []
        cases = [
            Case.given("the example", self.example),
            *(Case("the script's later inputs", Provenance.GIVEN, [feeds], self._expect) for feeds in later),
            *(self._given_case(*each) for each in self._added),
            *self._shapes,
        ]
        if self.example.outputs is None or (self._baseline and not self._baseline.altered):
            return cases
        # A graph may be right only for the example. Against the evaluator that cannot be, since it runs the same graph.
        cases += self._value_cases() if self._baseline else []
        nearby, named = self._baseline is not None, self.options.shapes or ()
        return [*cases, *size_cases(self.example, self._expect, self._axes, {}, nearby=nearby, named=named)]

    @functools.cached_property
    def _compared(self) -> list[float]:
        return [*compared_constants(self.subject.steady.ir), *(self._baseline.compared if self._baseline else ())]

    def _given_case(self, name: str, evaluation: Evaluation) -> Case:
        return Case(
            name, Provenance.GIVEN, [evaluation.feeds], lambda feeds: self._example_of(feeds, lambda: evaluation)
        )

    def _value_cases(self) -> list[Case]:
        """A flag that the user gave chooses a mode, for which the other inputs may be mere placeholders."""
        feeds, given = self.example.feeds, self.subject.given_feeds
        flags = {name: array for name, array in given.items() if array.dtype == bool and array.size == 1}
        cases = value_cases(self.example, lambda changed: self._expect(changed | flags), self._compared)
        drawn = other_floats(feeds, self.subject.generated)
        return [*(replace(cases[0], forms=[each]) for each in drawn), *cases]

    def _better_cases(self) -> Iterator[Case]:
        if self.example.outputs is not None and (self._baseline is None or self._baseline.altered):
            yield from () if self._baseline else self._value_cases()
            cases = provoking_cases(self.example, self._expect, self._compared)
            yield from itertools.islice(cases, self.subject.tries)

    def notes(self) -> list[str]:
        if not self._baseline or self.problems or self.example.outputs is None:
            return super().notes()
        lacking = [name for name in self._names if name not in self.example.from_baseline]
        notes = [f"The baseline lacks {', '.join(lacking)}, which is judged against {EVALUATOR}."] if lacking else []
        if self._shapes and not self._baseline.altered:
            notes.append(f"Saved outputs say nothing of other shapes, so those are judged against {EVALUATOR}.")
        return [*super().notes(), *notes, *self._baseline.notes]

    def own_routes(self) -> dict[Route, Asked]:
        if self.step is None or not (self.step.providers or self.step.source):
            return {}
        asked, opset = Asked.PROVIDER if self.step.providers else Asked.NEITHER, self.subject.runnable.opset
        providers = self.step.providers or [Provider("cpu")]
        return {self.route(None, opset, provider, repeats=self.step.repeats): asked for provider in providers}

    def examine(self, exported: Exported, route: Route) -> Judgement:
        if self.problems:
            return run_and_judge(exported, route, lambda outputs: Judgement(Verdict.INVALID))
        try:
            judgement = compare_models(OnnxPair(self, self._baseline, self._cases, self._better_cases, exported, route))
        except RouteError as error:
            if error.phase != "session" or self.subject.example.ran or not self.calls:
                raise
            return self._judge_scatters_alone(error, route)
        if random_nodes(self.subject.runnable.ir) and judgement.is_right:
            # What was judged had its random nodes replaced, and the model as it is must run too.
            judgement = replace(judgement, run=run_and_judge(exported, route, lambda outputs: MATCH).run)
        if judgement.is_failure and self._baseline and judgement.culprit is None and len(judgement.wrong_cells):
            judgement = replace(judgement, detail=f"It differs from {self.baseline}. {judgement.detail}")
        if (reason := self._own[1]) and judgement.is_right:
            judgement = judgement if self.calls else replace(unjudged(reason), run=judgement.run)
            return judgement.with_untested(reason, first=True)
        return judgement.with_untested(*self._hidden_flaws if judgement.untested else (), *self.subject.untested)

    def _judge_scatters_alone(self, refusal: RouteError, route: Route) -> Judgement:
        """The runtime cannot load the model, as when it has a plugin's node. Raises that, unless a scatter is wrong."""
        try:
            judgement = judge_alone(self, enumerate(self.calls), route)
        except UnsupportedError:
            raise refusal from None
        if judgement.is_failure:
            return judgement.with_note(f"It ran alone, since the whole model does not load: {refusal.reason}")
        refusal.args = refusal.problems = (*refusal.problems, "Each of its scatters is right when it runs alone.")
        raise refusal

    @functools.cached_property
    def _hidden_flaws(self) -> list[str]:
        """Take every branch that leads to a scatter which never ran, and say what rule it would then break."""
        ran = {node for each in (self.subject.example, *(e for _, e in self._added)) for node in each.nodes}
        flaws = []
        for name in [node.name for node in self._nodes if is_scatter(node) and node.name not in ran][:8]:
            taken = evaluate(
                altering.with_branches_taken(Runnable(self.subject.steady.proto, self.example.feeds), name)
            )
            problems = [each for call, node in zip(taken.calls, taken.nodes) if node == name for each in call.problems]
            flaws += [
                f"If its branch is taken, node {name} is invalid: {each.splitlines()[0]}" for each in problems[:1]
            ]
        return flaws
