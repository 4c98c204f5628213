"""The part of an array that is in view, as JSON for the browser's grid.

Every array is read as a table: its last axis gives the columns, and the others, flattened, give the rows. A cell is
named by its flat offset. A small array is shown whole, and a large one as a heat map above a few cells.
"""

from __future__ import annotations

import base64
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from scatterlab.dtypes import plain

# Without a GPU, a browser can highlight about four grids of this many cells within one frame.
_MAX_CELLS, _MAX_ALONG_AXIS = 144, 24
_CELLS = (6, 5)
_BINS = (32, 96)
_ZOOM_FACTOR = 4
_NOT_FINITE = 255


@dataclass(frozen=True)
class Window:
    """The cell of the table that the view is centred on, and how many times the heat map is zoomed in."""

    row: int = 0
    column: int = 0
    zoom: int = 0
    #: Show every cell, however many.
    whole: bool = False


def table_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return (math.prod(shape[:-1]), shape[-1]) if shape else (1, 1)


def is_large(shape: tuple[int, ...]) -> bool:
    return 0 not in shape and (math.prod(shape) > _MAX_CELLS or max(shape, default=1) > _MAX_ALONG_AXIS)


def window_on(shape: tuple[int, ...], offset: int, zoom: int = 0) -> Window:
    return Window(*divmod(offset, max(table_shape(shape)[1], 1)), zoom)


def _around(centre: int, length: int, size: int) -> range:
    start = max(0, min(centre - length // 2, size - length))
    return range(start, min(start + length, size))


def _spans(shape: tuple[int, ...], window: Window) -> tuple[range, range]:
    height, width = table_shape(shape) if 0 not in shape else (0, 0)
    if window.whole or not is_large(shape):
        return range(height), range(width)
    return _around(window.row, _CELLS[0], height), _around(window.column, _CELLS[1], width)


def offsets_in_view(shape: tuple[int, ...], window: Window) -> np.ndarray:
    rows, columns = (np.array(span, np.int64) for span in _spans(shape, window))
    return np.add.outer(rows * table_shape(shape)[1], columns).reshape(-1)


def exact_text(value: Any) -> str:
    """Text that reads back as this value."""
    number = plain(value) if isinstance(value, np.generic) else value
    return str(number) if number == 0 and str(number).startswith("-") else str(number).removesuffix(".0")


def short_text(value: Any) -> str:
    """Text that fits a cell."""
    text = exact_text(value)
    if len(text) <= 6 or (len(text) <= 8 and text.lstrip("-").isdigit()):
        return text
    number = float(value)
    return (
        f"{number:.{4 if 1 <= abs(number) < 1e4 else 3}g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    )


def array_view(name: str, array: np.ndarray, window: Window | None = None, role: str = "data") -> dict[str, Any]:
    """What static/grid.js draws. `role` picks the colour: "data", "index", "mask", "source" or "result"."""
    window = window or Window()
    rows, columns = _spans(array.shape, window)
    values = array.reshape(-1)[offsets_in_view(array.shape, window)]
    exact = [exact_text(value) for value in values]
    texts = [text if len(text) <= 6 else short_text(value) for text, value in zip(exact, values)]
    return {
        "name": name,
        "role": role,
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "rows": [rows.start, rows.stop],
        "columns": [columns.start, columns.stop],
        "texts": texts,
        "exact": None if exact == texts else exact,
        "heat": _heat_map(array, window) if is_large(array.shape) and not window.whole else None,
    }


def _binned(array: np.ndarray, window: Window) -> tuple[range, range, np.ndarray, np.ndarray]:
    """The rows and the columns that a heat map covers, and each bin's sum and number of cells."""
    table = array.reshape(table_shape(array.shape))
    scale = _ZOOM_FACTOR ** min(window.zoom, 32)
    rows, columns = (
        _around(centre, max(-(-size // scale), least), size)
        for centre, size, least in zip((window.row, window.column), table.shape, _BINS)
    )
    part = table[rows.start : rows.stop, columns.start : columns.stop]
    edges = [np.arange(min(bins, size) + 1) * size // min(bins, size) for size, bins in zip(part.shape, _BINS)]
    with np.errstate(all="ignore"):
        wide = np.float32 if array.dtype.name in ("float32", "bfloat16") else np.float64
        bands = np.stack([part[start:stop].sum(0, dtype=wide) for start, stop in zip(edges[0], edges[0][1:])])
        return rows, columns, np.add.reduceat(bands, edges[1][:-1], 1), np.outer(*map(np.diff, edges))


def _levels(values: np.ndarray, lowest: float, highest: float) -> str:
    """Each bin as a byte, from 0 for the lowest to 254 for the highest."""
    with np.errstate(all="ignore"):
        levels = np.nan_to_num((values - lowest) / ((highest - lowest) or 1) * (_NOT_FINITE - 1))
    return base64.b64encode(np.where(np.isfinite(values), levels, _NOT_FINITE).astype(np.uint8).tobytes()).decode()


def landing_map(counts: np.ndarray, window: Window) -> dict[str, Any]:
    """How many writes land in each bin of the result's heat map, and the bins that hold a collision."""
    writes, collisions = _binned(counts, window)[2], _binned(counts > 1, window)[2]
    # One write among thousands must still stand out from none.
    raised = np.where(writes > 0, writes + writes.max() / 2, 0)
    landings = {"levels": _levels(raised, 0, raised.max()), "range": ["0", short_text(int(writes.max()))]}
    return {"landings": landings, "collisionBins": np.flatnonzero(collisions).tolist()}


def _heat_map(array: np.ndarray, window: Window) -> dict[str, Any]:
    """The mean of each bin."""
    rows, columns, sums, sizes = _binned(array, window)
    means = sums / sizes
    finite = np.isfinite(means)
    lowest, highest = (means[finite].min(), means[finite].max()) if finite.any() else (0.0, 0.0)
    return {
        "rows": [rows.start, rows.stop],
        "columns": [columns.start, columns.stop],
        "bins": list(means.shape),
        "levels": _levels(means, lowest, highest),
        "range": [short_text(float(f"{end:.3g}")) for end in (lowest, highest)],
        "zoom": window.zoom,
        "finest": bool(sizes.max() == 1),
    }


def bins_holding(heat: dict[str, Any], shape: tuple[int, ...], offsets: np.ndarray) -> list[int]:
    """The bins of a heat map in which these cells lie."""
    places = np.stack(np.divmod(offsets, table_shape(shape)[1]), 1)
    starts, stops = np.array([heat["rows"], heat["columns"]]).T
    places = places[((places >= starts) & (places < stops)).all(1)] - starts
    bins = ((places + 1) * heat["bins"] - 1) // (stops - starts)
    return np.unique(bins[:, 0] * heat["bins"][1] + bins[:, 1]).tolist()
