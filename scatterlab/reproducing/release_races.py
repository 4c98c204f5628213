"""A race can hide by luck, so a release that looks right is run again until that would be too much luck."""

from __future__ import annotations

import math
from collections.abc import Callable

from scatterlab.calls.call import writes_of
from scatterlab.kernels import orders
from scatterlab.providers.provider import kind_of
from scatterlab.reproducing.history import Trial
from scatterlab.verdicts.examiner import Examiner
from scatterlab.verdicts.row import Row

#: A race that shows in one run of fifty hides from this many runs once in a thousand times.
ENOUGH_RUNS = 350
_MAX_RUNS = 5000
_ACCEPTED_LUCK = 0.001


def may_race(examiner: Examiner, row: Row) -> bool:
    """Whether several threads could reduce into one cell on this route."""
    kind = kind_of(row.settings)
    if row.settings.threads == 1 or not (kind.threaded or kind.on_cuda):
        return False
    writes = (writes_of(call) for call in examiner.scatters() if not call.problems)
    large = (each for each in writes if each.combine != "replace" and each.count >= kind.steady_below)
    return any(orders.count_writes(each).max(initial=0) > 1 for each in large)


def settled(trial: Trial, failing: Trial | None, rerun: Callable[[str, int], Row]) -> Trial:
    """A trial that looked right, after enough runs to tell. `failing` is a release on which the race did show."""
    if failing is None:
        doubt = "This case is known to race, and was right only while no release showed the race. "
        doubt += "A machine that is busy, or has one core, can hide it."
        return Trial(trial.release, trial.row, doubt if trial.row._judgement.untested else None)
    # How often a race shows depends on what else the machine is doing, so that is measured now.
    witness = rerun(failing.release, ENOUGH_RUNS)
    rate = witness.failures / witness.repeats
    needed = math.inf if rate == 0 else 1 if rate == 1 else math.log(_ACCEPTED_LUCK) / math.log(1 - rate)
    if needed > _MAX_RUNS:
        return Trial(
            trial.release, trial.row, f"The race shows too rarely on {failing.release} to tell where it is gone."
        )
    return Trial(trial.release, rerun(trial.release, max(math.ceil(needed), ENOUGH_RUNS)))
