"""Apply writes with the compiled loops, one range of cells at a time."""

from __future__ import annotations

from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from scatterlab.kernels import reference
from scatterlab.kernels.cpu import buffers, library, ranges, threads
from scatterlab.kernels.cpu import job as slot
from scatterlab.kernels.cpu.finish import finish
from scatterlab.kernels.cpu.plan import Plan, can_plan
from scatterlab.kernels.writes import Writes

_OUTSIDE = "An index entry is out of bounds."

#: Planning takes as long as copying a megabyte or two, and a call is often run again.
plans: WeakKeyDictionary[Writes, Plan] = WeakKeyDictionary()


def apply(writes: Writes, most_threads: int) -> np.ndarray:
    if not library.usable:
        return reference.apply(writes)
    plan = plans.get(writes)
    if plan is None or plan.most_threads != most_threads:
        if not can_plan(writes):
            return reference.apply(writes)
        plan = plans[writes] = Plan(writes, most_threads)
    result, reused = buffers.empty_like(writes.data)
    if plan.short:
        job = plan.jobs[0][:]
        job[slot.RESULT] = result.ctypes.data
        if threads.run_in_team(job, plan.threads):
            raise IndexError(_OUTSIDE)
    else:
        cuts = ranges.cut(writes, plan.layout, plan.threads, plan.longest)
        threads.run_all([partial(_fill, writes, plan, result, reused, low, high) for low, high in cuts], plan.threads)
    return result


def _fill(writes: Writes, plan: Plan, result: np.ndarray, reused: bool, low: int, high: int) -> None:
    """Compute the result's flat cells `low:high`."""
    part = result.reshape(-1)[low:high].reshape(-1, plan.layout.pitch)
    counts = np.empty(0 if plan.plain else len(part), np.int64)
    sums = [part if plan.in_place else np.empty(part.shape, plan.accumulator) for _ in plan.jobs]
    for template, cells in zip(plan.jobs, sums):
        job = template[:]
        # A new page is in the cache already, from being zeroed.
        job[slot.RESULT], job[slot.STREAM] = result.ctypes.data, reused and plan.mostly_copy
        job[slot.SCRATCH] = cells.ctypes.data
        if plan.counted:
            counts.fill(0)
            job[slot.COUNTS] = counts.ctypes.data
        elif not plan.in_place:
            # Most rows will be written to, so start them all.
            counts.fill(1)
            with np.errstate(invalid="ignore"):
                cells[...] = writes.data.reshape(-1)[low:high].reshape(part.shape)
        if library.function("fill").ctypes(job.buffer_info()[0], low, high):
            raise IndexError(_OUTSIDE)
    if writes.mean is not None or not plan.in_place:
        finish(writes, part, sums, counts, plan.in_place)
