"""Share the cells out among threads."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from scatterlab.kernels.cpu.layout import Layout
from scatterlab.kernels.writes import Writes

#: With fewer writes than this, sampling them costs more than an uneven share.
FEWEST_TO_SAMPLE = 2**17
_SAMPLES = 512


def cut(writes: Writes, layout: Layout, parts: int, longest: int) -> list[tuple[int, int]]:
    """Ranges of cells that take about equal work: `parts` of them, or more so that none is longer than `longest`."""
    rows, pitch = writes.data.size // layout.pitch, layout.pitch
    most = max(longest // pitch, 1)
    parts *= -(-rows // (most * parts))
    if parts > 1 and writes.count > max(writes.data.size // 4, FEWEST_TO_SAMPLE):
        edges = _balanced_edges(writes, layout, parts)
    else:
        edges = [rows * part // parts for part in range(parts + 1)]
    return [
        (start * pitch, min(start + most, high) * pitch)
        for low, high in pairwise(edges)
        for start in range(low, high, most)
    ]


def _balanced_edges(writes: Writes, layout: Layout, parts: int) -> list[int]:
    """A few rows can draw most of the writes, so weigh a sample of the writes together with the cells to copy."""
    rows = writes.data.size // layout.pitch
    # Multiples of the golden ratio spread evenly, and fall in step with no period of the index.
    numbers = (np.arange(_SAMPLES) * 0.6180339887498949 % 1 * writes.count).astype(np.int64)
    hit = np.sort(np.clip(writes.target.offsets_of(writes.grid, numbers) // layout.pitch, 0, rows))
    marks = np.concatenate([[0], hit, [rows]])
    work = marks * float(layout.pitch) + np.linspace(0, writes.count, marks.size)
    inner = np.interp(work[-1] * np.arange(1, parts) / parts, work, marks)
    return [0, *np.rint(inner).astype(np.int64).tolist(), rows]
