"""Share a short job among threads without going through Python.

Waking a thread and handing it the interpreter's lock takes about as long as copying a few megabytes. So a helper
lingers in compiled code for a moment, watching a board on which the caller posts its job.
"""

from __future__ import annotations

import numpy as np
from numba.extending import register_jitable

from scatterlab.kernels.cpu import job as slot
from scatterlab.kernels.cpu.job import CLAIMED, LINGERING, POSTED, VISITORS
from scatterlab.kernels.cpu.native import atomic_add, atomic_load, call, pointer

#: Looks at the board between two offers of the processor to other threads: some tens of microseconds.
_LOOKS = 2**16
_LINGERS = 8


def lead(board_at: int, job_at: int, fill: int, give_way: int) -> int:
    """Do the job, with whoever comes to help. Returns nonzero if an index entry is out of bounds."""
    board, job = pointer(board_at, np.int64), pointer(job_at, np.int64)
    # If another caller has the board then the helpers are busy, and we work alone.
    posted = atomic_add(board, CLAIMED, 1) == 0
    if posted:
        atomic_add(board, POSTED, job_at)
    _work(job_at, fill)
    if posted:
        # A helper signs in before it reads the board, so once nobody is signed in, nobody can still use the job.
        atomic_add(board, POSTED, -job_at)
        looks = 0
        while atomic_load(board, VISITORS):
            looks += 1
            if looks > _LOOKS:
                call(give_way, (0,))
    atomic_add(board, CLAIMED, -1)
    return job[slot.FAILED]


def linger(board_at: int, fill: int, give_way: int) -> int:
    """Help with each job that is posted, until none has come for a while."""
    board, looks = pointer(board_at, np.int64), 0
    atomic_add(board, LINGERING, 1)
    while looks < _LOOKS * _LINGERS:
        looks += 1
        if atomic_load(board, POSTED):
            atomic_add(board, VISITORS, 1)
            job_at, helped = atomic_load(board, POSTED), False
            if job_at and atomic_add(pointer(job_at, np.int64), slot.PLACES, -1) > 0:
                _work(job_at, fill)
                helped = True
            atomic_add(board, VISITORS, -1)
            if helped:
                looks = 1
            elif job_at:
                # The job has all the threads that it asked for.
                looks += _LOOKS
        if looks & (_LOOKS - 1) == 0:
            call(give_way, (0,))
    atomic_add(board, LINGERING, -1)
    return 0


@register_jitable
def _work(job_at: int, fill: int) -> None:
    job = pointer(job_at, np.int64)
    cells, length = job[slot.CELLS], job[slot.RANGE]
    while True:
        low = atomic_add(job, slot.NEXT, length)
        if low >= cells:
            return
        if call(fill, (job_at, low, low + length if low + length < cells else cells)):
            atomic_add(job, slot.FAILED, 1)
