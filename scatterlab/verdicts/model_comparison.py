"""The one comparison of whole models. Torch code, ONNX models and rewrites each come to it as a Pair."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import replace

from scatterlab.errors import CrashError, RouteError, TimeLimitError, UnavailableError
from scatterlab.graphs.variations import describe_shapes
from scatterlab.programs.program import Example
from scatterlab.verdicts.differences import PERMITTED, OutputJudge
from scatterlab.verdicts.evidence import Evidence
from scatterlab.verdicts.judge import MATCH, WRONG_VALUES, Judgement, OtherInputs, worst
from scatterlab.verdicts.pairs import Case, Observed, Outputs, Pair, Provenance
from scatterlab.verdicts.verdict import Verdict

_MAX_LISTED = 16


def compare_models(pair: Pair) -> Judgement:
    """The first failure, or else a right answer with whatever kept it from being put to the test."""
    evidence, (own, *others) = Evidence(pair), pair.cases
    assert isinstance(own.example, Example)
    judgement = first = _judge_example(pair, own.example, own.provenance, evidence)
    shapes = [describe_shapes(own.example.feeds)]
    for case in () if first.is_failure else itertools.chain(others, _better_cases(pair, evidence)):
        other = _judge_case(pair, case, evidence)
        shapes += other.shapes
        if other.is_failure:
            return replace(other, shapes=_distinct(shapes)).with_untested(*judgement.untested)
        judgement = replace(worst(judgement, other), run=first.run)
    return replace(judgement, shapes=_distinct(shapes)).with_untested(*(evidence.gaps() if judgement.is_right else ()))


def _distinct(shapes: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, shapes)))


def _better_cases(pair: Pair, evidence: Evidence) -> Iterator[Case]:
    for case in pair.better_cases() if evidence.is_lacking else ():
        if isinstance(case.example, Example) and evidence.could_gain(case.example):
            yield case
            if not evidence.is_lacking:
                return


def _judge_case(pair: Pair, case: Case, evidence: Evidence) -> Judgement:
    """On inputs other than the subject's own. A failure, and a raised error too, then says which they were."""
    answer, is_made_up = case.example, case.provenance == Provenance.MADE_UP
    lacks_answer = None
    if isinstance(answer, str):
        if is_made_up:
            remark = f"It was not tried with {case.name}, for which the reference has no answer. {answer}"
            return replace(MATCH, remarks=(remark,) if case.is_announced else ())
        lacks_answer = f"The reference has no answer for {case.name}, so that is not judged. {answer}"
        if case.provenance != Provenance.SHAPE:
            return MATCH.with_untested(lacks_answer)
    example = Example(case.forms[-1], None, []) if isinstance(answer, str) else answer
    inputs, shapes = OtherInputs(case.name, example, is_made_up), (describe_shapes(example.feeds),)
    if refusal := pair.refusal(example.feeds):
        if is_made_up:
            return replace(MATCH, remarks=(f"The export fixed a size that was to be dynamic. {refusal}",))
        detail = f"The graph does not take {case.name}. {refusal}"
        return Judgement(Verdict.ERROR, detail, reason=refusal, inputs=inputs, shapes=shapes)
    small = {name: array.tolist() for name, array in example.feeds.items() if array.size <= _MAX_LISTED}
    opening, listed = f"It is right for the example, but not for {case.name}", f"Inputs: {small}" if small else None
    try:
        judgement = _judge_example(pair, example, case.provenance, evidence)
    except (UnavailableError, TimeLimitError):
        raise
    except RouteError as error:
        if isinstance(error, CrashError) or not is_made_up:
            error.args = error.problems = (f"{opening}: {error}", *filter(None, [listed]))
            error.inputs = inputs
            raise
        # The reference has an answer for these inputs, and a graph that stands for it has none.
        judgement = Judgement(Verdict.WRONG, str(error), cause=WRONG_VALUES, reason=error.reason)
    if judgement.is_failure:
        failure = replace(judgement, detail=f"{opening}. {judgement.detail}", inputs=inputs, shapes=shapes)
        return failure.with_note(listed).with_note(pair.remark_on(example))
    if is_made_up:
        return replace(MATCH, shapes=shapes if judgement.is_right else ())
    kept = replace(MATCH if judgement.is_right else judgement, untested=judgement.untested, shapes=shapes)
    return kept.with_untested(*filter(None, [lacks_answer]))


def _judge_example(pair: Pair, example: Example, provenance: Provenance, evidence: Evidence) -> Judgement:
    """The outputs within a tolerance, and each scatter exactly."""
    judge, observe = OutputJudge(pair, example), functools.cache(lambda: pair.observe(example))

    def assess(outputs: Outputs) -> Judgement:
        if example.outputs is None or judge.is_within_tolerance(outputs):
            return MATCH
        # A wrong scatter is explanation enough.
        observed = observe() or Observed()
        return judge.judge(outputs, () if worst(observed.judgement, observed.suspected).is_failure else PERMITTED)

    whole = pair.run(example, assess, provenance)
    is_enough = whole.is_right and provenance == Provenance.MADE_UP and not evidence.could_test_a_scatter(example)
    observed = None if is_enough or whole.culprit is not None else observe()
    judgement = whole if observed is None else _combined(whole, observed, example)
    if judgement.is_right:
        evidence.add(judge, provenance, observed.seen if observed else ())
    return judgement


def _combined(whole: Judgement, observed: Observed, example: Example) -> Judgement:
    scatters = observed.judgement if whole.is_right else worst(observed.judgement, observed.suspected)
    if scatters.is_failure:
        is_hidden = whole.verdict == Verdict.MATCH and example.outputs is not None
        outputs = "The outputs are still within the tolerance." if is_hidden else whole.detail
        return replace(scatters, run=whole.run, failures=max(whole.failures, scatters.failures)).with_note(outputs)
    if whole.is_failure and observed.seen:
        remark = "Every scatter is right on the inputs that it got, so the fault lies elsewhere."
        return replace(whole, settled=True).with_note(remark)
    return replace(worst(scatters, whole), run=whole.run)
