"""What judging a Program takes, whether it is torch's or ONNX's."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scatterlab.calls.call import Call, writes_of
from scatterlab.errors import RouteError, refuse
from scatterlab.kernels.tolerance import Tolerance
from scatterlab.programs.program import Example, Program
from scatterlab.programs.scripts.script_program import Step
from scatterlab.providers.provider import Provider, kind_of
from scatterlab.verdicts.examiner import CallExaminer, Examiner
from scatterlab.verdicts.judge import Judge, Judgement, worst
from scatterlab.verdicts.route import Route
from scatterlab.verdicts.verdict import Verdict

OTHER_DRAWS = "The model draws random numbers that cannot be given to both sides, so its outputs are not judged."


@dataclass(frozen=True)
class ComparisonOptions:
    """What a user adds to the comparison of a Program. `compare` describes each."""

    rtol: float | None = None
    atol: float | None = None
    inputs: Sequence[Any] = ()
    baseline: Any = None
    shapes: Any = None

    def __post_init__(self) -> None:
        given = {"rtol": self.rtol, "atol": self.atol}
        refuse(*(f"{name} is {value}, but cannot be negative." for name, value in given.items() if value and value < 0))


class ProgramExaminer(Examiner):
    subject: Program
    #: The Program's own inputs, with the outputs that they should give.
    example: Example

    def __init__(self, subject: Program, step: Step | None, options: ComparisonOptions) -> None:
        super().__init__(subject)
        self.name, self.problems, self.calls, self.step = subject.name, subject.problems, subject.calls, step
        self.options, self.tolerance = options, Tolerance(options.rtol, options.atol)
        # A race gives one scatter many answers in a row.
        self._judge_of = functools.lru_cache(maxsize=1)(Judge)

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
        return [*self.subject.notes, *self.problems, *undefined, *surplus]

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


def can_vary(calls: Iterable[Call], provider: Provider) -> bool:
    """Whether two runs on this provider may apply some scatter's duplicate writes in different orders."""
    large = (call for call in calls if not call.problems and writes_of(call).count >= kind_of(provider).steady_below)
    return any(call.trace().order_dependent or call.trace().rounding_dependent for call in large)
