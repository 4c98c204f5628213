"""Walk a layout in order, check each index entry, and hand on the runs that fall in one range of cells."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from scatterlab.kernels.cpu.layout import FIRST, ITEMSIZE, LENGTH, LOOKUPS, LOOPS, SIZE, SOURCE, STRIDE, TARGET
from scatterlab.kernels.cpu.native import call, compile_cached, pointer, specialised

_BATCH = 512


def _copy(target_at: int, source_at: int, count: int) -> None:
    # A vector loop. The C library's copy is up to three times slower on some processors, at some alignments.
    target, source = pointer(target_at, np.uint8), pointer(source_at, np.uint8)
    head = min(-target_at & 63, count)
    for place in range(head):
        target[place] = source[place]
    for place in range(head, count):
        target[place] = source[place]


def _scan(
    table: Any,
    workspace: Any,
    width: int,
    step: int,
    low: int,
    high: int,
    write_runs: int,
    write_line: int,
    cells: int,
    cell_bytes: int,
    source: int,
    source_bytes: int,
    operands: int,
    operand_bytes: int,
    counts: int,
    start_runs: int,
    start_source: int,
    start_step: int,
) -> int:
    """Make the writes whose targets are in `low:high`. Returns 1 if an index entry is out of bounds.

    Functions and arrays are addresses, and 0 where they are not needed. `cells`, `operands`, `counts` and
    `start_source` begin at `low`. `counts` tallies the runs into each row, and `start_runs` sets a row before its first.
    """
    inner, columns = table.shape[0] - 1, table.shape[1]
    length, target_step, source_step = table[inner, LENGTH], table[inner, TARGET], table[inner, SOURCE]
    targets_at = np.int64(workspace.ctypes.data)
    places_at, fresh_at, zeros_at = targets_at + 16 * _BATCH, targets_at + 32 * _BATCH, targets_at + 48 * _BATCH
    targets, places, offsets = pointer(targets_at, np.int64), pointer(places_at, np.int64), pointer(fresh_at, np.int64)
    at, turns = pointer(zeros_at + 16 * _BATCH, np.int64), pointer(zeros_at + 8 * (2 * _BATCH + columns), np.int64)
    lowest, highest = min(0, target_step * (length - 1)), max(0, target_step * (length - 1))
    for column in range(columns):
        at[column] = table[FIRST, column]
        highest += (table[SIZE, column] - 1) * table[STRIDE, column]
    pending, done, finished = 0, 0, False
    while not finished:
        base = at[TARGET] - low
        if base + highest < 0 or base + lowest >= high - low:
            done = length
        elif write_line and not pending and not done and base >= 0 and base + highest < high - low:
            arrays = (cells + base * cell_bytes, source + at[SOURCE] * source_bytes, operands + base * operand_bytes)
            wide = table[ITEMSIZE, LOOKUPS] // 8
            if call(write_line, (*arrays, at[LOOKUPS], wide, length, table[SIZE, LOOKUPS], source_step)):
                return 1
            done = length
        else:
            count = min(length - done, _BATCH)
            for run in range(count):
                offsets[run] = base + (done + run) * target_step
            for column in range(LOOKUPS, columns):
                size, stride, apart = table[SIZE, column], table[STRIDE, column], table[inner, column]
                address, wide, outside = at[column] + done * apart, table[ITEMSIZE, column] == 8, 0
                longs, shorts = pointer(address, np.int64), pointer(address, np.int32)
                apart >>= 3 if wide else 2
                for run in range(count):
                    entry = longs[run * apart] if wide else shorts[run * apart]
                    entry += entry >> 63 & size
                    outside |= entry | (size - 1 - entry)
                    offsets[run] += entry * stride
                if outside < 0:
                    return 1
            # Store every run and step past only our own: a branch here would be wrong half the time.
            place = at[SOURCE] + done * source_step
            for run in range(count):
                offset = offsets[run]
                targets[pending], places[pending] = offset, place
                pending += np.uint64(offset) < np.uint64(high - low)
                place += source_step
            done += count
        if done == length:
            done, loop = 0, inner - 1
            while loop >= LOOPS:
                turns[loop] += 1
                move = 1 if turns[loop] < table[loop, LENGTH] else 1 - turns[loop]
                for column in range(TARGET, columns):
                    at[column] += move * table[loop, column]
                if move == 1:
                    break
                turns[loop] = 0
                loop -= 1
            finished = loop < LOOPS
        if pending >= _BATCH or (pending and (finished or write_line)):
            if counts:
                tallies, fresh = pointer(counts, np.int64), 0
                for run in range(pending):
                    row = targets[run] if width == 1 else np.int64(np.uint64(targets[run]) // np.uint64(width))
                    offsets[fresh] = targets[run]
                    fresh += tallies[row] == 0
                    tallies[row] += 1
                if start_runs:
                    starts_at = fresh_at if start_step else zeros_at
                    call(start_runs, (cells, start_source, 0, fresh_at, starts_at, fresh, width, start_step))
            call(write_runs, (cells, source, operands, targets_at, places_at, pending, width, step))
            pending = 0
    return 0


def workspace_for(table: np.ndarray) -> np.ndarray:
    """Room for four lists of up to two batches each, and for the place of each column and loop."""
    return np.zeros(8 * _BATCH + sum(table.shape), np.int64)


_WORD = numba.int64
copy = compile_cached(numba.njit, numba.void(_WORD, _WORD, _WORD), specialised(_copy), nogil=True)
scan = compile_cached(numba.njit, _WORD(_WORD[:, ::1], _WORD[::1], *[_WORD] * 16), specialised(_scan), nogil=True)
