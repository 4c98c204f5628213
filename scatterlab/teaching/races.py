"""A simulation of threads that update one cell. The arithmetic is real, and the order is whatever the caller says.

A *schedule* lists, step by step, the thread that moves next.
"""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from scatterlab.dtypes import DTYPES, cast, dtype_named, is_float, plain
from scatterlab.errors import ScatterError, refuse
from scatterlab.kernels import orders
from scatterlab.kernels.writes import COMBINERS, Writes
from scatterlab.markup import html_table, text_table

METHODS = ("plain", "atomic", "compare-and-swap")
COMBINES = (*COMBINERS, "replace")
#: Every interleaving is searched, and their number grows faster than a factorial.
MAX_THREADS = 5

_FORMS = {"add": "{} + {}", "mul": "{} × {}", "max": "max({}, {})", "min": "min({}, {})"}
_HEADER = ("step", "thread", "does", "cell", "lost")


def value_text(value: Any) -> str:
    return str(plain(value)).removesuffix(".0")


class _Thread(NamedTuple):
    #: What it does next: "read", "combine", "write", "swap", "atomic" or "store". None once it is done.
    action: str | None
    seen: Any = None
    computed: Any = None
    #: The threads whose updates were in the cell when this one read it.
    knows: frozenset[int] = frozenset()


class _State(NamedTuple):
    cell: Any
    #: The threads whose updates are in the cell.
    holds: frozenset[int]
    threads: tuple[_Thread, ...]


@dataclass(frozen=True)
class Step:
    thread: int
    #: A thread's action, or "retry" for a swap that found the cell changed.
    action: str
    text: str
    #: The cell after this step.
    cell: Any
    #: The threads whose updates this step wiped out.
    lost: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Interleaving:
    steps: tuple[Step, ...]
    cell: Any
    #: What each thread does next. None for one that is done.
    next_actions: tuple[str | None, ...]
    #: The threads that are done, and whose updates are not in the cell.
    lost: tuple[int, ...]

    @property
    def finished(self) -> bool:
        return not any(self.next_actions)

    def _rows(self) -> list[tuple[Any, ...]]:
        return [
            (number, step.thread, step.text, value_text(step.cell), ", ".join(f"thread {each}" for each in step.lost))
            for number, step in enumerate(self.steps, 1)
        ]

    def __repr__(self) -> str:
        return text_table(_HEADER, self._rows())

    def _repr_html_(self) -> str:
        return html_table(_HEADER, self._rows(), "A simulated interleaving")


class Outcome(NamedTuple):
    value: Any
    #: A schedule that ends with this value.
    schedule: tuple[int, ...]
    #: Whether threads that take turns, each finishing before the next starts, can also give it.
    allowed: bool


@dataclass(frozen=True)
class Race:
    """One thread for each of `values`, and each combines its value into a cell that holds `start`.

    Args:
        values: One number for each thread, for 1 to 5 threads.
        start: What the cell holds before any thread runs.
        dtype: The name of the dtype in which the cell is stored and the arithmetic is done.
        combine: "add", "mul", "max", "min", or "replace", which is a single store whatever the method.
        method: "plain" reads, combines and writes in three steps, so it can lose an update. "atomic" takes one step.
            "compare-and-swap" writes only if the cell still holds what was read, and otherwise tries again.

    Example:
        >>> from scatterlab.teaching import Race
        >>> [float(outcome.value) for outcome in Race([1, 2], start=10).outcomes]  # 11 and 12 each lost an update
        [11.0, 12.0, 13.0]
    """

    values: Sequence[float] = (1, 2)
    start: float = 10
    dtype: str = "float32"
    combine: str = "add"
    method: str = "plain"

    def __post_init__(self) -> None:
        for name, choices in (("dtype", DTYPES), ("combine", COMBINES), ("method", METHODS)):
            if getattr(self, name) not in choices:
                raise ScatterError(f"{name} is {getattr(self, name)!r}, but must be one of {', '.join(choices)}.")
        values = tuple(self.values) if isinstance(self.values, Iterable) else (self.values,)
        if not 1 <= len(values) <= MAX_THREADS:
            raise ScatterError(f"There are {len(values):,} values. Give 1 to {MAX_THREADS}, one for each thread.")
        start, *rest = (plain(_held(value, self.dtype)) for value in (self.start, *values))
        vars(self).update(start=start, values=tuple(rest))

    @cached_property
    def _values(self) -> list[Any]:
        return [_held(value, self.dtype) for value in self.values]

    @property
    def _opening(self) -> _State:
        first = "store" if self.combine == "replace" else "atomic" if self.method == "atomic" else "read"
        return _State(_held(self.start, self.dtype), frozenset(), (_Thread(first),) * len(self.values))

    def run(self, schedule: Iterable[int] = ()) -> Interleaving:
        """Take these steps, which need not finish the race."""
        state, steps = self._opening, []
        for number in schedule:
            if not isinstance(number, int | np.integer) or not 0 <= number < len(self.values):
                raise ScatterError(f"There is no thread {number!r} (valid: 0 to {len(self.values) - 1}).")
            refuse(None if state.threads[number].action else f"Thread {number} is done. Step another.")
            with np.errstate(all="ignore"):
                before, state = state, self._advanced(state, int(number))
                steps.append(self._described(int(number), before, state))
        actions = tuple(thread.action for thread in state.threads)
        lost = tuple(number for number, action in enumerate(actions) if not action and number not in state.holds)
        return Interleaving(tuple(steps), state.cell, actions, lost)

    def completed(self, schedule: Sequence[int] = (), seed: int | None = None) -> list[int]:
        """The schedule, carried on until every thread is done: in lockstep, or with a `seed` at random."""
        taken, chance = list(schedule), np.random.default_rng(seed)
        while waiting := [number for number, action in enumerate(self.run(taken).next_actions) if action]:
            later = [number for number in waiting if not taken or number > taken[-1]]
            taken.append((later or waiting)[0] if seed is None else int(chance.choice(waiting)))
        return taken

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Every value that the cell can end with, from the lowest."""
        allowed = replace(self, method="atomic")._endings()
        found = [Outcome(value, schedule, key in allowed) for key, (value, schedule) in self._endings().items()]
        return sorted(found, key=lambda each: (bool(each.value != each.value), each.value.item()))

    def _endings(self) -> dict[Any, tuple[Any, tuple[int, ...]]]:
        endings: dict[Any, tuple[Any, tuple[int, ...]]] = {}
        reached: list[tuple[_State, tuple[int, ...]]] = [(self._opening, ())]
        known = set()
        with np.errstate(all="ignore"):
            for state, schedule in reached:
                waiting = [number for number, thread in enumerate(state.threads) if thread.action]
                if not waiting:
                    # NaNs count as one value, whatever their bits.
                    key = state.cell.tobytes() if state.cell == state.cell else None
                    endings.setdefault(key, (state.cell, schedule))
                for number in waiting:
                    following, steps = self._advanced(state, number), (*schedule, number)
                    # Combining touches nothing shared, so when it happens makes no difference.
                    if following.threads[number].action == "combine":
                        following, steps = self._advanced(following, number), (*steps, number)
                    if (identity := _identity(following)) not in known:
                        known.add(identity)
                        reached.append((following, steps))
        return endings

    def _advanced(self, state: _State, number: int) -> _State:
        cell, holds, threads = state
        thread, value = threads[number], self._values[number]
        if thread.action == "read" or (thread.action == "swap" and cell.tobytes() != thread.seen.tobytes()):
            thread = _Thread("combine", cell, None, holds)
        elif thread.action == "combine":
            computed = COMBINERS[self.combine](thread.seen, value)
            thread = _Thread("write" if self.method == "plain" else "swap", thread.seen, computed, thread.knows)
        else:
            if thread.action == "atomic":
                cell = COMBINERS[self.combine](cell, value)
            else:
                cell = value if thread.action == "store" else thread.computed
            holds = (thread.knows if thread.action == "write" else holds) | {number}
            thread = _Thread(None)
        return _State(cell, holds, (*threads[:number], thread, *threads[number + 1 :]))

    def _described(self, number: int, before: _State, after: _State) -> Step:
        thread, moved = before.threads[number], after.threads[number]
        action = "retry" if thread.action == "swap" and moved.action else str(thread.action)
        match action:
            case "read":
                text = f"reads {value_text(before.cell)}"
            case "combine":
                text = self._arithmetic(thread.seen, number, moved.computed)
            case "atomic":
                text = self._arithmetic(before.cell, number, after.cell)
            case "retry":
                text = f"finds {value_text(before.cell)}, not {value_text(thread.seen)}: tries again"
            case "swap":
                text = f"finds {value_text(before.cell)}, swaps in {value_text(after.cell)}"
            case _:
                text = f"writes {value_text(after.cell)}"
        return Step(number, action, text, after.cell, tuple(sorted(before.holds - after.holds)))

    def _arithmetic(self, held: Any, number: int, result: Any) -> str:
        value = self._values[number]
        exact = COMBINERS[self.combine](np.float64(held), np.float64(value))
        rounded = is_float(result.dtype) and exact == exact and np.float64(result) != exact
        is_whole = result.dtype.kind in "iu"
        wrapped = is_whole and int(result) != COMBINERS[self.combine](int(held), int(value), dtype=object)
        written = _FORMS[self.combine].format(value_text(held), value_text(value))
        return f"{written} {'overflows to' if wrapped else 'rounds to' if rounded else '='} {value_text(result)}"

    def _repr_html_(self) -> str:
        rows = [(value_text(each.value), "some order" if each.allowed else "a lost update") for each in self.outcomes]
        return f"<code>{html.escape(repr(self))}</code>" + html_table(("result", "from"), rows, "Simulated results")


def _identity(state: _State) -> tuple[Any, ...]:
    threads = (thread.action if thread.seen is None else thread.seen.tobytes() for thread in state.threads)
    return state.cell.tobytes(), *threads


def _held(value: Any, name: str) -> Any:
    """A number in the dtype. Floats are rounded, and any other loss is refused."""
    dtype, number = dtype_named(name), value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, int | float):
        raise ScatterError(f"{value!r} is not a number.")
    if is_float(dtype) and (isinstance(number, float) or abs(number) < 2**1023):
        return cast(np.array(float(number)), dtype)[()]
    lowest, highest = (0, 1) if dtype.kind not in "iu" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (lowest <= number <= highest and number == int(number)):
        raise ScatterError(f"{name} cannot hold {str(number)[:30]}. Change it, or the dtype.")
    return dtype.type(number)


def busiest_race(writes: Writes, method: str = "plain") -> tuple[Race, tuple[int, ...], int]:
    """The first few writes to the cell that gets the most, with that cell's position and its number of writes."""
    refuse(None if writes.count else "This call makes no writes, so there is nothing to race.")
    offset = int(orders.count_writes(writes).argmax())
    numbers = writes.target.numbers_at(writes.grid, offset)
    values = list(writes.values_of(numbers[: MAX_THREADS + 1]))
    # A cell that is reset behaves as if the first write had been stored in it.
    start = writes.data.reshape(-1)[offset] if writes.include_self or len(values) == 1 else values.pop(0)
    combine = writes.combine if writes.include_self or numbers.size > 1 else "replace"
    race = Race(values[:MAX_THREADS], start, writes.data.dtype.name, combine, method)
    return race, tuple(map(int, np.unravel_index(offset, writes.data.shape))), numbers.size
