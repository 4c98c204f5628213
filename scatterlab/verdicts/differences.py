"""Judge a candidate's outputs against its reference's. A difference is excused only by an explanation that was checked.

`PERMITTED` lists the explanations, in the order in which they are tried.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from scatterlab.dtypes import cast, is_float, same_values
from scatterlab.kernels.tolerance import Tolerance, in_full, is_inexact
from scatterlab.programs.program import Example
from scatterlab.verdicts.judge import MATCH, WRONG_FORM, Judgement, difference, form_problem, unjudged, wrong_values
from scatterlab.verdicts.pairs import Outputs, Pair, Retraced
from scatterlab.verdicts.verdict import Verdict

Arrays = dict[str, Any]

#: Rounding may move a cell this many times as far as it moved in the furthest jittered run.
_MARGIN = 4
#: One run is mostly enough, and a large model takes seconds for each.
_JITTERED_RUNS = (1, 6)
#: Rounding excuses no more than this share of an output's largest cell. Past that, a fault could hide in it.
_MAX_ROUNDING = 0.05


def flattened(names: list[str], outputs: Outputs) -> Arrays:
    """Each member of a sequence becomes an output of its own. An optional output that is empty is left out."""
    arrays: Arrays = {}
    for name, output in zip([*names, *(f"output_{number}" for number in range(len(names), len(outputs)))], outputs):
        if isinstance(output, list):
            arrays |= flattened([f"{name}[{number}]" for number in range(len(output))], output)
        elif output is not None:
            arrays[name] = output
    return arrays


def judge_array(name: str, found: Any, expected: np.ndarray, tolerance: Tolerance, far: Any = None) -> Judgement:
    """With no explanations. `far` is a mask of the cells to report, if that is known."""
    if not (isinstance(found, np.ndarray) and tolerance.fits(found, expected)):
        return form_problem(found, expected, name) or MATCH
    cells = np.flatnonzero(tolerance.far_cells(found, expected) if far is None else far)
    if cells.size == 0:
        return MATCH
    rtol, atol = tolerance.bounds(expected, found.dtype)
    beyond = f" beyond rtol={rtol:g}, atol={atol:.2g}" if is_inexact(expected.dtype) else ""
    example = f": {difference(name, int(cells[0]), found, expected)}" if expected.dtype.kind not in "OUc" else ""
    return wrong_values(
        f"{cells.size:,} of {found.size:,} cells of {name} differ{beyond}{example}.", cells, found, expected
    )


@dataclass
class Difference:
    """What is still unexplained between two sets of outputs."""

    found: Arrays
    expected: Arrays
    #: For each output that differs, a mask of the cells that do, or None if its shape or dtype is wrong.
    far: dict[str, np.ndarray | None]
    #: The explanations that were needed, and whether one of them is an order that is left undefined.
    causes: list[str] = field(default_factory=list)
    is_order: bool = False
    #: For an output that may be right for all that could be checked, why that cannot be told.
    doubts: dict[str, str] = field(default_factory=dict)
    finding: str | None = None

    def excuse(self, name: str, cells: Any, cause: str) -> None:
        far = self.far[name]
        if far is not None and (far & cells).any():
            self.causes += [] if cause in self.causes else [cause]
            self.far[name] = left = np.asarray(far & ~cells)
            if not left.any():
                del self.far[name]

    def values_that_differ(self) -> list[tuple[str, np.ndarray, np.ndarray]]:
        return [(name, self.found[name], self.expected[name]) for name, far in self.far.items() if far is not None]


class OutputJudge:
    """Judges many answers for one example, and reruns the reference only once for all of them."""

    def __init__(self, pair: Pair, example: Example) -> None:
        self.pair, self.example, self._names = pair, example, pair.names(example)
        self.expected = flattened(self._names, example.outputs or [])
        self._jittered: list[Arrays] = []

    def is_within_tolerance(self, outputs: Outputs) -> bool:
        found = flattened(self._names, outputs)
        return found.keys() == self.expected.keys() and not self.explained(found, self.expected, ()).far

    def judge(self, outputs: Outputs, explanations: tuple[Explanation, ...]) -> Judgement:
        found, tolerance = flattened(self._names, outputs), self.pair.tolerance
        if found.keys() != self.expected.keys():
            detail = f"The model gave {len(found)} outputs, but should give {len(self.expected)}."
            return Judgement(Verdict.WRONG, detail, cause=WRONG_FORM)
        left = self.explained(found, self.expected, explanations)
        judgements = {
            name: judge_array(name, found[name], left.expected[name], tolerance, far) for name, far in left.far.items()
        }
        for name, judgement in judgements.items():
            if name not in left.doubts:
                return judgement.with_note(left.finding)
        for name, judgement in judgements.items():
            return unjudged(left.doubts[name]).with_note(judgement.detail)
        if not left.causes:
            return MATCH
        detail = f"The outputs differ only by {' and by '.join(left.causes)}."
        return Judgement(Verdict.ALLOWED if left.is_order else Verdict.MATCH, detail, exact=False)

    def explained(self, found: Arrays, expected: Arrays, explanations: tuple[Explanation, ...]) -> Difference:
        left, tolerance = Difference(found, expected, {}), self.pair.tolerance
        for name, array in expected.items():
            if not (isinstance(found.get(name), np.ndarray) and tolerance.fits(found[name], array)):
                left.far[name] = None
            elif (far := tolerance.far_cells(found[name], array)).any():
                left.far[name] = far
        for explain in explanations:
            if left.far:
                explain(self, left)
        return left

    def agree(self, found: Outputs, expected: Outputs) -> bool:
        arrays = [flattened(self._names, each) for each in (found, expected)]
        return arrays[0].keys() == arrays[1].keys() and not self.explained(arrays[0], arrays[1], ROUNDINGS).far

    def named(self, outputs: Outputs | None) -> Arrays:
        """Only those that have the reference's own shapes."""
        arrays = flattened(self._names, outputs or [])
        shapes = {name: array.shape for name, array in self.expected.items()}
        return {name: each for name, each in arrays.items() if each.shape == shapes.get(name)}

    @cached_property
    def widened(self) -> Arrays:
        return self.named(self.pair.altered(self.example, {"widened": True}) if self.pair.precision else None)

    def jittered(self, count: int) -> list[Arrays]:
        while len(self._jittered) < count and (run := self.pair.altered(self.example, {"jitter": len(self._jittered)})):
            self._jittered.append(self.named(run))
        return self._jittered[:count]


def _wider_floats(judge: OutputJudge, left: Difference) -> None:
    """A cell may be what the reference gives in float32. Integers must then all be exactly what it gives."""
    tolerance = replace(judge.pair.tolerance, precision=judge.pair.precision)
    for name, found, _ in left.values_that_differ():
        # An output that is the same in float32 has no 16-bit floats behind it.
        if name in judge.widened and not same_values(judge.widened[name], judge.expected[name]).all():
            wide = cast(judge.widened[name], found.dtype) if is_float(found.dtype) else judge.widened[name]
            near = ~tolerance.far_cells(found, wide)
            left.excuse(name, near if is_float(found.dtype) else near.all(), "computing 16-bit floats in float32")


def _rounding(judge: OutputJudge, left: Difference) -> None:
    """A float may be as far off as rounding is seen to move it in the reference, unless the user chose a tolerance."""
    if judge.pair.tolerance.atol is None and judge.pair.tolerance.rtol is None:
        for count in _JITTERED_RUNS:
            _within_noise(judge, left, count)


def _within_noise(judge: OutputJudge, left: Difference, count: int) -> None:
    for name, found, expected in left.values_that_differ():
        far: Any = left.far[name]
        if not (runs := [run[name] for run in judge.jittered(count) if name in run]):
            continue
        if not is_inexact(expected.dtype):
            # An integer is never excused. But if rounding flips most of those that differ, it may have flipped all.
            is_reached = np.full(far.shape, np.any([found == run for run in runs], 0)[far].mean() >= 0.5)
        else:
            with np.errstate(all="ignore"):
                centre, error = in_full(judge.expected[name]), np.abs(in_full(found) - in_full(expected))
                noise = np.nan_to_num(np.max([np.abs(in_full(run) - centre) for run in runs], 0), posinf=0)
            # One cell may have hardly moved by luck, which is unlikely of most of them.
            is_reached = error <= _MARGIN * np.maximum(noise, np.quantile(noise[far], 0.5, method="lower"))
            largest = np.abs(np.nan_to_num(centre, posinf=0, neginf=0)).max()
            left.excuse(name, is_reached & (error <= _MAX_ROUNDING * largest), "rounding")
        if name in left.far and is_reached[left.far[name]].all():
            left.doubts[name] = f"Rounding alone moves {name} so far on these inputs that a fault could hide in it."


def _runtime_choices(judge: OutputJudge, left: Difference) -> None:
    """The order of duplicate writes, of ties and of long sums is the runtime's to choose."""
    retraced = Retraced()
    for retraced in judge.pair.retrace(judge.example, judge.agree):
        expected = flattened(judge.pair.names(judge.example), retraced.outputs or [])
        if retraced.outputs is None or expected.keys() != left.found.keys():
            continue
        # What is left once the runtime's choices are granted is the fault to describe.
        rest = judge.explained(left.found, expected, ROUNDINGS)
        left.expected, left.far, left.doubts = expected, rest.far, rest.doubts
        if not left.far:
            left.causes, left.is_order = [retraced.cause, *rest.causes], retraced.is_order
            return
    left.finding = retraced.finding
    for name, _, _ in left.values_that_differ():
        is_beyond_reach = name in retraced.reach and np.any(left.far[name] & ~retraced.reach[name])
        if not is_beyond_reach and (name in retraced.unseen or name.rpartition("[")[0] in retraced.unseen):
            left.doubts[name] = retraced.doubt


Explanation = Callable[[OutputJudge, Difference], None]
ROUNDINGS: tuple[Explanation, ...] = (_wider_floats, _rounding)
PERMITTED: tuple[Explanation, ...] = (*ROUNDINGS, _runtime_choices)
