"""Judge the scatters inside a torch Program's graph, on the inputs that they really got in the runtime."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scatterlab.calls.arguments import map_arrays
from scatterlab.dtypes import same_values
from scatterlab.programs.messages import Pins
from scatterlab.programs.torch_models.torch_program import Eager
from scatterlab.verdicts.judge import MATCH, Judgement, worst
from scatterlab.verdicts.program_examiner import ProgramExaminer
from scatterlab.verdicts.verdict import Verdict


@dataclass
class Probe:
    """One run of an export that also gives out what happens inside it."""

    outputs: list[Any]
    pins: Pins
    #: For each scatter, the arrays that it got.
    given: list[dict[str, np.ndarray]] = field(default_factory=list)
    judgement: Judgement = MATCH
    #: A trace may not see a write through a view while it is observed, so this counts only if the outputs show it.
    through_views: Judgement = MATCH


def probed_outputs(eager: Eager, deep: bool) -> int:
    """How many outputs the probing export has, if it ran the scatters that ran eagerly."""
    scatters = sum(len(record["tensors"]) + 1 + (record["view"] is not None) for record in eager.records)
    return len(eager.outputs or ()) + scatters + (eager.choices if deep else 0)


def read_probe(examiner: ProgramExaminer, eager: Eager, outputs: list[Any]) -> Probe:
    count = len(eager.outputs or ())
    probe, values = Probe(outputs[:count], {"scatters": [], "choices": []}), iter(outputs[count:])
    for number, (call, record) in enumerate(zip(eager.calls, eager.records)):
        given = {name: next(values) for name in record["tensors"]}
        result = next(values)
        probe.given.append(given)
        probe.pins["scatters"].append(result)
        real = call.replace(**map_arrays(call.arguments, given.get), check=False)
        judgement = examiner.judge_scatter(number, str(call.origin), real, result)
        if record["view"] is not None:
            cells, base = record["view"], next(values)
            checkable = cells.shape == result.shape and cells.max(initial=-1) < base.size
            if judgement.is_right and checkable and not same_values(base.reshape(-1)[cells], result).all():
                detail = "It writes through a view, and the tensor under the view does not get the writes."
                judgement = examiner.blame(number, Judgement(Verdict.WRONG, detail), call.origin)
        probe.through_views = worst(probe.through_views, judgement)
        if judgement.is_right or record["view"] is None:
            probe.judgement = worst(probe.judgement, judgement)
    probe.pins["choices"] = list(values)
    return probe
