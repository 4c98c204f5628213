"""Is this array a right answer to this call?"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from scatterlab.calls.arguments import element
from scatterlab.calls.call import Call, writes_of
from scatterlab.calls.display import array_summary
from scatterlab.dtypes import float_info, is_float, plain, same_values
from scatterlab.kernels import orders, rounding
from scatterlab.kernels.writes import Writes

VERDICTS = ("match", "allowed", "wrong", "invalid", "fallback", "unsupported", "error", "crash", "unavailable")
FAILURES = ("wrong", "invalid", "error", "crash")

_MOST_CELLS, _MOST_WRITES = 3, 4


def _no_cells() -> np.ndarray:
    return np.empty((0, 0), np.int64)


@dataclass(frozen=True, eq=False)
class Judgement:
    verdict: str
    detail: str = ""
    #: One row of coordinates for each wrong cell.
    wrong_cells: np.ndarray = field(default_factory=_no_cells)
    #: Whether the values are the reference's own, and not just acceptable.
    exact: bool = True
    #: In a Program, the number of the first scatter that went wrong.
    culprit: int | None = None
    #: In a Program, whether every scatter was seen to be right.
    settled: bool = False

    @property
    def is_right(self) -> bool:
        return self.verdict in ("match", "allowed")


def worst(*judgements: Judgement) -> Judgement:
    """The first of the most serious."""
    return max(judgements, key=lambda each: (not each.is_right, each.verdict == "allowed", not each.exact))


def form_problem(found: Any, expected: np.ndarray, name: str) -> Judgement | None:
    if isinstance(found, np.ndarray) and (found.shape, found.dtype) == (expected.shape, expected.dtype):
        return None
    given = array_summary(found) if isinstance(found, np.ndarray) else f"a {type(found).__name__}"
    return Judgement("wrong", f"{name} is {given}, but should be {array_summary(expected)}.")


def judge(call: Call, found: Any, expected: np.ndarray | None = None) -> Judgement:
    """`expected` is `call.result()`, for a caller that already has it."""
    expected = call.result() if expected is None else expected
    if problem := form_problem(found, expected, "The result"):
        return problem
    cells = np.flatnonzero(~same_values(found, expected))
    if cells.size == 0:
        return Judgement("match")
    writes, values = writes_of(call), found.reshape(-1)[cells]
    if writes.combine == "replace":
        rounded = _is_quotient_rounding(writes, values, expected.reshape(-1)[cells], cells)
        admitted = rounded | _is_some_write(writes, cells, values)
        if admitted.all() and not rounded.all():
            detail = f"{_count(cells.size)} of several writes, though not the last. Their order is undefined."
            return Judgement("allowed", detail, exact=False)
    elif writes.combine in ("add", "mul") and is_float(found.dtype):
        admitted = _is_rounding(call, cells, found.reshape(-1))
    else:
        admitted = np.zeros(cells.size, bool)
    if admitted.all():
        return Judgement("match", f"{cells.size:,} of {found.size:,} cells differ only by rounding.", exact=False)
    wrong = cells[~admitted]
    lines = [f"{wrong.size:,} of {found.size:,} cells {'is' if wrong.size == 1 else 'are'} wrong."]
    lines += [_explain(call, int(cell), found, expected) for cell in wrong[:_MOST_CELLS]]
    return Judgement("wrong", "\n".join(lines), positions_of(wrong, found.shape), exact=False)


def positions_of(cells: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.stack(np.unravel_index(cells, shape), -1) if shape else np.empty((cells.size, 0), np.int64)


def difference(name: str, cell: int, found: np.ndarray, expected: np.ndarray) -> str:
    position = tuple(positions_of(np.array([cell]), found.shape)[0].tolist())
    return f"{element(name, position)} is {plain(found[position])}, but should be {plain(expected[position])}"


def _count(cells: int) -> str:
    return "1 cell holds one" if cells == 1 else f"{cells:,} cells each hold one"


@functools.lru_cache(maxsize=1)
def _outcomes_of_every_cell(call: Call) -> rounding.Sums | rounding.Products:
    writes = writes_of(call)
    return orders.outcomes(writes, np.arange(writes.data.size))


def _is_rounding(call: Call, cells: np.ndarray, found: np.ndarray) -> np.ndarray:
    writes = writes_of(call)
    # A race gives other wrong cells in each run, and going through all of its writes each time takes minutes.
    is_crowded = writes.count >= 4 * found.size
    outcomes = _outcomes_of_every_cell(call) if is_crowded else orders.outcomes(writes, cells)
    admitted = outcomes.admit(found if is_crowded else found[cells]) & (outcomes.count > writes.include_self)
    return admitted[cells] if is_crowded else admitted


def _is_some_write(writes: Writes, cells: np.ndarray, values: np.ndarray) -> np.ndarray:
    admitted = np.zeros(cells.size, bool)
    for places, written in orders.writes_into(writes, cells):
        admitted[places[same_values(written, values[places])]] = True
    return admitted


def _is_quotient_rounding(writes: Writes, values: np.ndarray, expected: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """GPUs divide by multiplying with a reciprocal, which can move a quotient by one spacing."""
    if writes.update != "/=":
        return np.zeros(cells.size, bool)
    with np.errstate(invalid="ignore"):
        wanted = expected.astype(np.float64)
        close = np.abs(values.astype(np.float64) - wanted) <= np.abs(wanted) * float(float_info(values.dtype).eps)
    return close & np.isfinite(wanted) & (orders.count_writes(writes)[cells] > 0)


def _explain(call: Call, cell: int, found: np.ndarray, expected: np.ndarray) -> str:
    writes, trace = writes_of(call), call.trace()
    numbers = writes.target.numbers_at(writes.grid, cell)
    behind = [trace[int(number)] for number in numbers[:_MOST_WRITES]]
    listed = [f"{element(writes.source_name, each.source)} = {plain(found.dtype.type(each.value))}" for each in behind]
    listed += [f"{numbers.size - len(behind):,} more"] * (numbers.size > len(behind))
    start = f"It starts at {plain(writes.data.reshape(-1)[cell])}" if writes.include_self else "It is reset"
    story = f"{start} and gets {', '.join(listed)}." if behind else "No write reaches it."
    return f"{difference('out', cell, found, expected)}. {story}"
