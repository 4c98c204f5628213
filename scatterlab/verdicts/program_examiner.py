"""What judging a Program takes, whether it is torch's or ONNX's: exact scatters, and outputs within a tolerance."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from scatterlab.calls.call import Call, writes_of
from scatterlab.dtypes import HALVES
from scatterlab.errors import RouteError, UnavailableError, refuse
from scatterlab.programs.program import Example, Program
from scatterlab.programs.scripts.script_program import Step
from scatterlab.providers.provider import Provider, kind_of
from scatterlab.verdicts.examiner import CallExaminer, Examiner
from scatterlab.verdicts.judge import MATCH, Judge, Judgement, worst
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.tolerance import Tolerance
from scatterlab.verdicts.verdict import Verdict

_MAX_LISTED = 16


class ProgramExaminer(Examiner):
    subject: Program
    #: The Program's own inputs, with the outputs that they should give.
    example: Example

    def __init__(self, subject: Program, step: Step | None, dtypes: list[str], rtol: Any, atol: Any) -> None:
        super().__init__(subject)
        self.name, self.problems, self.calls, self.step = subject.name, subject.problems, subject.calls, step
        refuse(*(f"{n} is {v}, but cannot be negative." for n, v in (("rtol", rtol), ("atol", atol)) if v and v < 0))
        self.tolerance, self.has_halves = Tolerance.of(dtypes, rtol, atol), not set(HALVES).isdisjoint(dtypes)
        # A race gives one scatter many answers in a row.
        self._judge_of = functools.lru_cache(maxsize=1)(Judge)
        self._remarks: dict[str, None] = {}

    def notes(self) -> list[str]:
        undefined = dict.fromkeys(
            f"{call.origin} has duplicate indices with different values, and which one wins is undefined."
            for call in self.calls
            if not call.problems and call.trace().order_dependent
        )
        surplus = dict.fromkeys(
            f"{call.origin} reads only part of its source: the index decides the writes, and it does not broadcast."
            for call in self.calls
            if "index" in call.arrays
            and "src" in call.arrays
            and 0 < call.arrays["index"].size < call.arrays["src"].size
        )
        return [*self.subject.notes, *self.problems, *undefined, *surplus, *self._remarks]

    def examine_directly(self, route: Route) -> Judgement:
        """Each scatter on its own, since these providers run nothing else."""
        if not self.calls:
            raise RouteError("This provider runs only scatters, and the Program has none.")
        judgements = (self.blame(n, CallExaminer(call).examine_directly(route)) for n, call in enumerate(self.calls))
        return worst(*judgements).with_untested(*self.subject.untested)

    def judge_scatter(self, number: int | None, origin: str, call: Call, found: Any) -> Judgement:
        """`call` has the inputs that the scatter really got, which an earlier fault may have made invalid."""
        if call.problems:
            return Judgement(Verdict.MATCH, exact=False)
        return self.blame(number, self._judge_of(call).judge(found), origin)

    def blame(self, number: int | None, judgement: Judgement, origin: str | None = None) -> Judgement:
        origin = origin or (None if number is None else self.calls[number].origin)
        if judgement.verdict == Verdict.WRONG:
            detail = f"The first scatter to go wrong is at {origin}.\n{judgement.detail}"
            return replace(judgement, detail=detail, culprit=number)
        return replace(judgement, detail=f"At {origin}: {judgement.detail}" if judgement.detail else "")

    def combined(self, whole: Judgement, scatters: Judgement, *, outputs_judged: bool) -> Judgement:
        """The verdict on the outputs together with the verdict on the scatters."""
        failures = max(whole.failures, scatters.failures)
        if scatters.is_failure:
            hidden = whole.verdict == Verdict.MATCH and outputs_judged
            outputs = "The outputs are still within the tolerance." if hidden else whole.detail
            return replace(scatters, run=whole.run, failures=failures).with_note(outputs)
        if whole.is_failure:
            remark = "Every scatter is right on the inputs that it got, so the fault lies elsewhere."
            return replace(whole, settled=True).with_note(remark)
        return replace(worst(scatters, whole), run=whole.run)


def judge_other_inputs(what: str, example: Example, judge: Any) -> Judgement:
    """`judge()` judges this example. A failure, and a raised error too, then says which inputs it was for."""
    small = {name: array.tolist() for name, array in example.feeds.items() if array.size <= _MAX_LISTED}
    listed = f"Inputs: {small}" if small else None
    try:
        judgement = judge()
    except UnavailableError:
        raise
    except RouteError as error:
        error.args = error.problems = (
            f"It is right for the example, but not for {what}: {error}",
            *filter(None, [listed]),
        )
        error.example = example
        raise
    if not judgement.is_failure:
        return replace(MATCH if judgement.is_right else judgement, untested=judgement.untested)
    detail = f"It is right for the example, but not for {what}. {judgement.detail}"
    return replace(judgement, detail=detail, example=example).with_note(listed)


def can_vary(calls: Iterable[Call], provider: Provider) -> bool:
    """Whether two runs on this provider may apply some scatter's duplicate writes in different orders."""
    large = (call for call in calls if not call.problems and writes_of(call).count >= kind_of(provider).steady_below)
    return any(call.trace().order_dependent or call.trace().rounding_dependent for call in large)
