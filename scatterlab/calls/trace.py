"""A Trace answers questions about a call's writes, and expands only those that a question needs."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from scatterlab.errors import ScatterError
from scatterlab.kernels import orders
from scatterlab.kernels.writes import Addressing, Lookup, Shape, Writes
from scatterlab.markup import html_table

Position = tuple[int, ...]


@dataclass(frozen=True)
class Write:
    """One value on its way to one cell."""

    #: Its place in index order, from 0.
    number: int
    #: The cell of the result.
    target: Position
    #: The element of the source. A scalar's is `()`.
    source: Position
    #: The entry of each index array or mask that chose the cell, by the array's name. For ScatterND it is the
    #: position of a whole tuple, without the last axis.
    index: Mapping[str, Position]
    value: bool | int | float


class Trace(Sequence[Write]):
    """A call's writes, as a sequence in index order."""

    def __init__(self, writes: Writes, shapes: Mapping[str, Shape]) -> None:
        self._writes = writes
        self._shapes = {writes.source_name: (), **shapes}
        if writes.tuples:
            self._shapes |= {name: shapes[name][:-1] for name in writes.indices}

    @property
    def combine(self) -> str:
        """How a write meets its cell: "replace", "add", "mul", "max" or "min"."""
        return self._writes.combine

    @property
    def include_self(self) -> bool:
        """Whether a touched cell starts from the data's value, instead of being reset."""
        return self._writes.include_self

    @property
    def mean(self) -> bool:
        """Whether each cell is finally divided by the number of values in it."""
        return self._writes.mean is not None

    def __len__(self) -> int:
        return self._writes.count

    @overload
    def __getitem__(self, number: int) -> Write: ...
    @overload
    def __getitem__(self, number: slice | list[int]) -> list[Write]: ...
    def __getitem__(self, number: int | slice | list[int]) -> Write | list[Write]:
        if isinstance(number, list):
            return self._expand(np.array([range(len(self))[each] for each in number], np.int64))
        chosen = range(len(self))[number]
        if isinstance(chosen, range):
            return self._expand(np.arange(chosen.start, chosen.stop, chosen.step))
        return self._expand(np.array([chosen]))[0]

    def __iter__(self) -> Iterator[Write]:
        for start in range(0, len(self), 4096):
            yield from self[start : start + 4096]

    def writes_to(self, cell: int | Sequence[int]) -> list[Write]:
        """The writes that reach one cell of the result, in order."""
        return self._touching("the result", self._writes.data.shape, self._writes.target, cell)

    def writes_from(self, name: str, position: int | Sequence[int]) -> list[Write]:
        """The writes that read one element of the source, an index array or a mask, named as in `call.arrays`."""
        read = {self._writes.source_name: self._writes.source_addressing, **self._writes.indices}
        if name not in read:
            raise ScatterError(f"The writes read no array named {name!r}. Choose from {', '.join(read)}.")
        return self._touching(name, self._shapes[name], read[name], position)

    @cached_property
    def counts(self) -> np.ndarray:
        """For each cell of the result, the number of writes that reach it."""
        counts = orders.count_writes(self._writes).reshape(self._writes.data.shape)
        counts.flags.writeable = False
        return counts

    @property
    def collisions(self) -> list[Position]:
        """The cells that more than one write reaches."""
        return _positions(self.counts > 1)

    @property
    def untouched(self) -> list[Position]:
        """The cells that no write reaches."""
        return _positions(self.counts == 0)

    @property
    def unread(self) -> list[Position]:
        """The source elements that no write reads."""
        return _positions(self._writes.unread.reshape(self._shapes[self._writes.source_name]))

    @cached_property
    def order_dependent(self) -> bool:
        """Whether the order of writes decides the result: a cell is replaced by several different values."""
        return orders.is_contested(self._writes)

    @cached_property
    def rounding_dependent(self) -> bool:
        """Whether another order may round a floating-point sum or product differently."""
        return orders.may_round(self._writes)

    def replay(self, order: Sequence[int] | np.ndarray | None = None) -> np.ndarray:
        """The result of applying the writes with these numbers, in this order. By default, all in index order."""
        numbers = np.arange(len(self)) if order is None else np.asarray(order)
        if numbers.size and (numbers.dtype.kind not in "iu" or numbers.min() < 0 or numbers.max() >= len(self)):
            raise ScatterError(f"order must hold the numbers of writes, which run from 0 to {len(self) - 1}.")
        return orders.replay(self._writes, numbers.astype(np.int64).reshape(-1))

    def _touching(self, name: str, shape: Shape, addressing: Addressing, position: Any) -> list[Write]:
        position = tuple(map(operator.index, position)) if np.ndim(position) else (operator.index(position),)
        if len(position) != len(shape) or not all(-size <= place < size for place, size in zip(position, shape)):
            raise ScatterError(f"{position} is not a position in {name}, which has shape {shape}.")
        offset = int(np.ravel_multi_index(position, shape, mode="wrap")) if shape else 0
        return self._expand(addressing.numbers_at(self._writes.grid, offset))

    def _expand(self, numbers: np.ndarray) -> list[Write]:
        writes = self._writes

        def positions(addressing: Addressing, shape: Shape) -> list[Position]:
            if not shape or not numbers.size:
                return [()] * numbers.size
            coordinates = np.unravel_index(addressing.offsets_of(writes.grid, numbers), shape)
            return list(zip(*(axis.tolist() for axis in coordinates)))

        targets = positions(writes.target, writes.data.shape)
        sources = positions(writes.source_addressing, self._shapes[writes.source_name])
        entries = {name: positions(addressing, self._shapes[name]) for name, addressing in writes.indices.items()}
        return [
            Write(number, targets[row], sources[row], {name: entries[name][row] for name in entries}, value.item())
            for row, (number, value) in enumerate(zip(numbers.tolist(), writes.values_of(numbers)))
        ]

    @property
    def chosen_by(self) -> tuple[str | None, ...]:
        """For each axis of the result, the index array whose entry is that coordinate, or None."""
        target = self._writes.target
        if target.view != self._writes.data.shape:
            return (None,) * self._writes.data.ndim
        return tuple(part.name if isinstance(part, Lookup) else None for part in target.coordinates)

    def describe(self, write: Write) -> str:
        """The rule behind one write, with its real numbers: `out[index[1][0]][0] = out[2][0] += src[1][0]`."""
        writes = self._writes
        chosen = [
            place if name is None else _subscripted(name, write.index[name] + ((axis,) if writes.tuples else ()))
            for axis, (name, place) in enumerate(zip(self.chosen_by, write.target))
        ]
        cell, value = _subscripted("out", write.target), _subscripted(writes.source_name, write.source)
        if writes.scale is not None:
            value = f"alpha * {value}"
        if writes.update is not None:
            value = f"{_subscripted('data', write.target)} {writes.update[0]} {value}"
        forms = {"replace": "{0} = {1}", "add": "{0} += {1}", "mul": "{0} *= {1}"}
        step = forms.get(writes.combine, "{0} = {2}({0}, {1})").format(cell, value, writes.combine)
        return f"{_subscripted('out', chosen)} = {step}" if any(self.chosen_by) else step

    def __repr__(self) -> str:
        return f"Trace({len(self):,} writes, combine={self.combine!r})"

    def _repr_html_(self) -> str:
        rows = [(write.number, self.describe(write), f"{write.value:.7g}") for write in self[:20]]
        caption = f"{len(self):,} writes" + (f", of which the first {len(rows)}" if len(rows) < len(self) else "")
        return html_table(("write", "rule", "value"), rows, caption)


def _positions(chosen: np.ndarray) -> list[Position]:
    return [tuple(position) for position in np.argwhere(chosen).tolist()]


def _subscripted(name: str, position: Sequence[int | str]) -> str:
    return name + "".join(f"[{place}]" for place in position)
