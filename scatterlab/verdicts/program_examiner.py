"""What judging a Program takes, whether it is torch's or ONNX's: exact scatters, and outputs within a tolerance."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from scatterlab.calls.call import Call
from scatterlab.dtypes import is_float
from scatterlab.errors import RouteError, refuse
from scatterlab.programs.program import Program
from scatterlab.verdicts.examiner import CallExaminer, Examiner, Finding, Runner
from scatterlab.verdicts.judge import Judgement, difference, form_problem, judge, positions_of, worst

#: rtol and atol for whole outputs, by the coarsest dtype among the outputs and the scatters.
TOLERANCES = {"bfloat16": (3e-2, 3e-2), "float16": (1e-2, 1e-2), "float32": (1e-3, 1e-4), "float64": (1e-7, 1e-7)}


class ProgramExaminer(Examiner):
    subject: Program

    def __init__(self, subject: Program, rtol: float | None, atol: float | None, outputs: Any) -> None:
        super().__init__(subject)
        self.problems = subject.problems
        refuse(*(f"{n} is {v}, but cannot be negative." for n, v in (("rtol", rtol), ("atol", atol)) if v and v < 0))
        arrays = [*(outputs or ()), *(call.data for call in subject.calls)]
        used = {array.dtype.name for array in arrays if isinstance(array, np.ndarray)}
        usual = next((pair for name, pair in TOLERANCES.items() if name in used), TOLERANCES["float32"])
        self.rtol, self.atol = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
        self._warnings: list[str] = []

    def notes(self) -> list[str]:
        undefined = dict.fromkeys(
            f"{call.origin} has duplicate indices with different values, and which one wins is undefined."
            for call in self.subject.calls
            if not call.problems and call.trace().order_dependent
        )
        return [*self.subject.notes, *self.problems, *undefined, *self._warnings]

    def examine_directly(self, runner: Runner) -> Finding:
        """Each scatter on its own, since these providers run nothing else."""
        findings = [(CallExaminer(call).examine_directly(runner), n) for n, call in enumerate(self.subject.calls)]
        if not findings:
            raise RouteError("This provider runs only scatters, and the Program has none.")
        finding, number = max(findings, key=lambda pair: (not pair[0].judgement.is_right, not pair[0].judgement.exact))
        return replace(finding, judgement=self.blame(number, finding.judgement))

    def judge_scatter(self, number: int | None, origin: str, call: Call, found: Any) -> Judgement:
        """`call` has the inputs that the scatter really got, which an earlier fault may have made invalid."""
        return Judgement("match", exact=False) if call.problems else self.blame(number, judge(call, found), origin)

    def blame(self, number: int | None, judgement: Judgement, origin: str | None = None) -> Judgement:
        origin = origin or (None if number is None else self.subject.calls[number].origin)
        if judgement.verdict == "wrong":
            detail = f"The first scatter to go wrong is at {origin}.\n{judgement.detail}"
            return replace(judgement, detail=detail, culprit=number)
        return replace(judgement, detail=f"At {origin}: {judgement.detail}" if judgement.detail else "")

    def judge_outputs(
        self, names: Sequence[str], found: Sequence[Any], expected: Sequence[Any], excused: Collection[int]
    ) -> Judgement:
        """`excused` are the outputs that lie downstream of a scatter whose order decides its result."""
        if len(found) != len(expected):
            return Judgement("wrong", f"The model gave {len(found)} outputs, but should give {len(expected)}.")
        judgements = [Judgement("match")]
        for number, (name, ours, theirs) in enumerate(zip(names, found, expected)):
            if isinstance(theirs, list) and isinstance(ours, list):
                judgement = self.judge_outputs([f"{name}[{n}]" for n in range(len(ours))], ours, theirs, ())
            else:
                judgement = self._judge_output(name, ours, theirs)
            if not judgement.is_right and number in excused:
                detail = f"{name} differs downstream of a scatter whose result depends on the order of its writes."
                judgement = Judgement("allowed", detail, exact=False)
            judgements.append(judgement)
        return worst(*judgements)

    def _judge_output(self, name: str, found: Any, expected: np.ndarray) -> Judgement:
        if problem := form_problem(found, expected, name):
            return problem
        if is_float(expected.dtype):
            close = np.isclose(found.astype(float), expected.astype(float), self.rtol, self.atol, equal_nan=True)
        else:
            close = found == expected
        cells = np.flatnonzero(~np.asarray(close))
        if cells.size == 0:
            return Judgement("match")
        beyond = f" beyond rtol={self.rtol:g}, atol={self.atol:g}" * is_float(expected.dtype)
        example = difference(name, int(cells[0]), found, expected)
        detail = f"{cells.size:,} of {found.size:,} cells of {name} differ{beyond}: {example}."
        return Judgement("wrong", detail, positions_of(cells, found.shape), exact=False)

    def combined(self, whole: Finding, scatters: Finding | None, *, outputs_judged: bool) -> Finding:
        """The verdict on the outputs together with the verdict on the scatters, if those could be observed."""
        if scatters is None:
            return whole
        failures = max(whole.failures, scatters.failures)
        if not scatters.judgement.is_right:
            hidden = whole.judgement.verdict == "match" and outputs_judged
            outputs = "The outputs are still within the tolerance." if hidden else whole.judgement.detail
            return Finding(scatters.judgement, whole.run, failures).noting(outputs)
        if not whole.judgement.is_right:
            whole = replace(whole, judgement=replace(whole.judgement, settled=True))
            return whole.noting("Every scatter is right on the inputs that it got, so the fault lies elsewhere.")
        return Finding(worst(scatters.judgement, whole.judgement), whole.run)
