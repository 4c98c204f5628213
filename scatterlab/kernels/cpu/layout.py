"""A grid of writes as the nested loops that `scan.fill` runs: as few as will do, with whole rows taken as one run."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from scatterlab.kernels.writes import Lookup, Writes, strides_of


@dataclass(frozen=True)
class Layout:
    #: A column for the loops' lengths, the target, the source and each lookup. Under the rows named below,
    #: each loop has a row that says how far one turn moves each column. A lookup moves in bytes.
    table: np.ndarray
    runs: int
    #: The cells in a run, and whether the source moves along it (1) or repeats one element (0).
    width: int
    step: int
    #: No run crosses a multiple of this many cells.
    pitch: int
    #: Whether the innermost loop reads adjacent index entries into a row of adjacent cells.
    direct: bool
    #: How far apart the targets of one pass of the innermost loop can lie.
    reach: int


LENGTH, TARGET, SOURCE, LOOKUPS = range(4)
#: Where each column starts; and for a lookup, its axis's size and stride, and the bytes in an entry.
FIRST, SIZE, STRIDE, ITEMSIZE, LOOPS = range(5)


def layout_of(writes: Writes, *, whole_rows: bool, widest: int) -> Layout:
    """`whole_rows` allows runs only if they tile the data, and `widest` bounds their pitch."""
    grid, view = writes.grid, writes.target.view
    first_target, target_steps = writes.target.steps(len(grid))
    first_source, source_steps = writes.source_addressing.steps(len(grid))
    header = [[0, first_target, first_source], [0, 0, 0], [0, 0, 0], [0, 0, 0]]
    lookups = []
    for coordinate, size, stride in zip(writes.target.coordinates, view, strides_of(view)):
        if isinstance(coordinate, Lookup):
            lookups.append(coordinate.entries)
            for row, value in zip(header, (lookups[-1].ctypes.data, size, stride, lookups[-1].itemsize)):
                row.append(value)
    loops: list[list[int]] = []
    for axis, length in enumerate(grid):
        if length > 1:
            steps = [target_steps[axis], source_steps[axis]]
            steps += [entries.strides[axis] if entries.shape[axis] > 1 else 0 for entries in lookups]
            if loops and loops[-1][TARGET:] == [step * length for step in steps]:
                length *= loops.pop()[LENGTH]
            loops.append([length, *steps])
    width = pitch = step = 1
    if loops and loops[-1][TARGET] == 1 and loops[-1][SOURCE] in (0, 1) and not any(loops[-1][LOOKUPS:]):
        length = loops[-1][LENGTH]
        apart = math.gcd(writes.data.size, *header[STRIDE], *(loop[TARGET] for loop in loops[:-1]))
        if first_target % apart + length <= apart <= widest and (length == apart or not whole_rows):
            width, pitch, step = length, apart, loops.pop()[SOURCE]
    if len(loops) > 1 and loops[-1][TARGET] and loops[-1][LENGTH] <= 4 < loops[-2][LENGTH] and width == 1:
        # A short innermost loop is mostly overhead. Each turn of this one has its own cells, so it can go outermost.
        loops.insert(0, loops.pop())
    inner = loops[-1] if loops else [1] + [0] * (len(header[FIRST]) - 1)
    direct = (
        width == 1
        and inner[LENGTH] >= 32
        and inner[TARGET] == 0
        and header[STRIDE][LOOKUPS:] == [1]
        and inner[LOOKUPS] == lookups[0].itemsize
    )
    reach = abs(inner[TARGET]) * (inner[LENGTH] - 1) + width
    reach += sum((size - 1) * stride for size, stride in zip(header[SIZE], header[STRIDE]))
    table = np.array(header + (loops or [inner]), np.int64)
    return Layout(table, writes.count // width, width, step, pitch, direct, reach)
