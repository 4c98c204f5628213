"""Before a comparison passes, it shows that it could have failed."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator

import numpy as np

from scatterlab.calls.call import changes_a_cell, writes_of
from scatterlab.kernels.tolerance import is_inexact
from scatterlab.programs.program import Example
from scatterlab.verdicts.differences import ROUNDINGS, OutputJudge, flattened
from scatterlab.verdicts.pairs import Pair, Provenance

#: How far a scatter has come toward being put to the test.
_SHORTFALLS = (
    "never ran on the inputs that were tried",
    "made no writes on the inputs that were tried",
    "changed no cell on the inputs that were tried",
    "cannot be observed inside the model, and dropping its writes does not show in the outputs",
)
_MAX_LISTED = 8


class Evidence:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        #: The scatters that have not been put to the test, each with the number of its shortfall.
        self._scatters = dict.fromkeys(pair.scatters, 0)
        #: The outputs whose check could not have failed, each with why. One that was all zeros has no reason.
        self._outputs: dict[str, str | None] = {}
        self._proven_outputs: set[str] = set()

    @property
    def is_lacking(self) -> bool:
        return bool(self._scatters or self._outputs)

    def could_test_a_scatter(self, example: Example) -> bool:
        everyones = (self._pair.calls_of(example, scatter) for scatter in self._scatters)
        return any(calls is None or any(map(changes_a_cell, calls)) for calls in everyones)

    def could_gain(self, example: Example) -> bool:
        arrays = flattened(self._pair.names(example), example.outputs or [])
        outputs = (arrays[name] for name in self._outputs if name in arrays)
        return any(np.any(each) and not self._weakness(each) for each in outputs) or self.could_test_a_scatter(example)

    def add(self, judge: OutputJudge, provenance: Provenance, seen: Collection[Hashable]) -> None:
        """The candidate was right on the judge's example. `seen` are the scatters that were observed to be right."""
        for scatter in list(self._scatters):
            shortfall = self._shortfall(judge, provenance, scatter, scatter in seen)
            self._scatters[scatter] = max(self._scatters[scatter], shortfall or 0)
            if shortfall is None:
                del self._scatters[scatter]
        for name, expected in judge.expected.items():
            if name in self._proven_outputs or expected.dtype.kind in "OU":
                continue
            if not np.any(expected):
                self._outputs.setdefault(name, None)
            elif weakness := self._weakness(expected):
                self._outputs[name] = f"The check of {name} could not have failed: {weakness}."
            else:
                self._proven_outputs.add(name)
                self._outputs.pop(name, None)

    def _shortfall(self, judge: OutputJudge, provenance: Provenance, scatter: Hashable, is_seen: bool) -> int | None:
        pair, example = self._pair, judge.example
        calls = pair.calls_of(example, scatter)
        if calls is None or any(map(changes_a_cell, calls)):
            dropped = None if is_seen or example.outputs is None else pair.without_writes(example, scatter)
            return None if is_seen or (dropped and judge.judge(dropped, ROUNDINGS).is_failure) else 3
        if not calls:
            return 0
        makes_writes = any(call.problems or writes_of(call).count for call in calls)
        # What no input can change has been tested in full, and so has an empty index that the user gave.
        is_given_empty = provenance != Provenance.MADE_UP and any(array.size == 0 for array in example.feeds.values())
        is_empty = not makes_writes and any(array.size == 0 for array in calls[0].arrays.values())
        if (is_given_empty and is_empty) or pair.is_constant(example, scatter, only_positions=not makes_writes):
            return None
        return 2 if makes_writes else 1

    def _weakness(self, expected: np.ndarray) -> str | None:
        """What wrong answer would pass for this output, which is not all zeros."""
        if not is_inexact(expected.dtype):
            return None
        if (np.isnan(expected) | (expected == 0)).all():
            return "it is NaN wherever it is not zero"
        for what, wrong in (("all zeros", np.zeros_like(expected)), ("a flipped sign", np.asarray(-expected))):
            if self._pair.tolerance.accepts(wrong, expected):
                return f"its tolerance would accept {what}"
        return None

    def gaps(self) -> Iterator[str]:
        """An output that was zero on every input really is zero, and that is a fair test."""
        scatters = list(self._scatters.items())
        for scatter, shortfall in scatters[:_MAX_LISTED]:
            yield f"The scatter at {self._pair.scatters[scatter]} {_SHORTFALLS[shortfall]}."
        if len(scatters) > _MAX_LISTED:
            yield f"{len(scatters) - _MAX_LISTED:,} more scatters were not put to the test either."
        yield from filter(None, self._outputs.values())
