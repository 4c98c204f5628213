"""A scatter as a list of writes, each of one value to one cell, described without storing every write.

The writes of a call form a *grid*: `data[index] = source` with 3 index entries and rows of 4 cells has a 3×4 grid.
They are applied in the grid's row-major order, and a write's *number* is its place in that order.

Each coordinate of a write's target cell, source element or index entry either follows one axis of the grid (`Along`),
or is read from an array that broadcasts against the grid (`Lookup`). Above, the target's row is a Lookup and its column
is an Along. So when a whole row is written, we store one index entry for the row, not one for each cell.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from scatterlab.dtypes import cast

Shape = tuple[int, ...]
Block = tuple[slice, ...]
Combine = Literal["replace", "add", "mul", "max", "min"]

COMBINERS: dict[str, np.ufunc] = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
UPDATERS: dict[str, np.ufunc] = {"+=": np.add, "-=": np.subtract, "*=": np.multiply, "/=": np.divide}


@dataclass(frozen=True)
class Along:
    """For the write at `position` in the grid, `start + step * position[axis]`. Just `start` if `axis` is None."""

    axis: int | None
    start: int = 0
    step: int = 1


@dataclass(frozen=True, eq=False)
class Lookup:
    """A coordinate read from `entries`, which has the grid's rank and broadcasts to it. Negative entries wrap."""

    entries: np.ndarray
    #: The name of the call's index array that holds these entries. None if we computed them, as we do from a mask.
    name: str | None = None


Coordinate = Along | Lookup


def strides_of(shape: Sequence[int]) -> list[int]:
    """Row-major strides, in elements."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def placed(array: np.ndarray, first_axis: int, rank: int) -> np.ndarray:
    """Pad the array's shape with 1s to `rank` axes, so that its own axes line up with a grid's from `first_axis` on."""
    return array.reshape((1,) * first_axis + array.shape + (1,) * (rank - first_axis - array.ndim))


@dataclass(frozen=True, eq=False)
class Addressing:
    """Which element of an array each write of a grid touches.

    `view` is the array's shape, or a row-major reshaping of it. There is one coordinate for each of its axes.
    """

    view: Shape
    coordinates: tuple[Coordinate, ...]

    @classmethod
    def aligned(cls, shape: Shape, first_axis: int = 0) -> Addressing:
        """An array whose axes are those of the grid from `first_axis` on."""
        return cls(shape, tuple(Along(first_axis + axis) for axis in range(len(shape))))

    @classmethod
    def broadcast(cls, shape: Shape, end_axis: int) -> Addressing:
        """An array that broadcasts against the grid's axes before `end_axis`."""
        first_axis = end_axis - len(shape)
        return cls(shape, tuple(Along(None if size == 1 else first_axis + axis) for axis, size in enumerate(shape)))

    def steps(self, rank: int) -> tuple[int, list[int]]:
        """The first write's flat offset, and what a step along each grid axis adds to it. Lookups count as 0."""
        first, steps = 0, [0] * rank
        for coordinate, stride in zip(self.coordinates, strides_of(self.view)):
            if isinstance(coordinate, Along):
                first += coordinate.start * stride
                if coordinate.axis is not None:
                    steps[coordinate.axis] += coordinate.step * stride
        return first, steps

    def offsets_in(self, block: Block) -> np.ndarray:
        """Flat offsets for a block of the grid, as an array that broadcasts to the block."""
        total = np.zeros((1,) * len(block), np.int64)
        for coordinate, size, stride in zip(self.coordinates, self.view, strides_of(self.view)):
            if isinstance(coordinate, Lookup):
                entries = coordinate.entries
                part = tuple(span if length > 1 else slice(None) for span, length in zip(block, entries.shape))
                total = total + _wrapped(entries[part], size) * stride
            elif coordinate.axis is None:
                total = total + coordinate.start * stride
            else:
                span = block[coordinate.axis]
                steps = (coordinate.start + coordinate.step * np.arange(span.start, span.stop)) * stride
                total = total + placed(steps, coordinate.axis, len(block))
        return np.asarray(total)

    def offsets_of(self, grid: Shape, numbers: np.ndarray) -> np.ndarray:
        """Flat offsets for the writes with these numbers."""
        total = np.zeros(numbers.shape, np.int64)
        if numbers.size == 0:
            return total
        positions = np.unravel_index(numbers, grid) if grid else ()
        for coordinate, size, stride in zip(self.coordinates, self.view, strides_of(self.view)):
            if isinstance(coordinate, Lookup):
                total += _wrapped(np.broadcast_to(coordinate.entries, grid)[positions], size) * stride
            else:
                steps = 0 if coordinate.axis is None else coordinate.step * positions[coordinate.axis]
                total += (coordinate.start + steps) * stride
        return total

    def numbers_at(self, grid: Shape, offset: int) -> np.ndarray:
        """The numbers of the writes that touch the element at this flat offset, in order.

        We do not visit every write. Each Along is solved for the one position on its grid axis that reaches the
        element, which pins that axis. Only the Lookup entries at the pinned positions are then searched.
        """
        nothing = np.empty(0, np.int64)
        if 0 in grid:
            return nothing
        wanted = [int(value) for value in np.unravel_index(offset, self.view)]
        pinned: dict[int, int] = {}
        for coordinate, value in zip(self.coordinates, wanted):
            if isinstance(coordinate, Lookup):
                continue
            position, remainder = divmod(value - coordinate.start, coordinate.step)
            length = 1 if coordinate.axis is None else grid[coordinate.axis]
            if remainder or not 0 <= position < length:
                return nothing
            if coordinate.axis is not None and pinned.setdefault(coordinate.axis, position) != position:
                return nothing
        part = tuple(slice(pinned[a], pinned[a] + 1) if a in pinned else slice(None) for a in range(len(grid)))
        shape = tuple(1 if axis in pinned else length for axis, length in enumerate(grid))
        hits = np.ones((1,) * len(grid), bool)
        for coordinate, value, size in zip(self.coordinates, wanted, self.view):
            if isinstance(coordinate, Lookup):
                entries = coordinate.entries
                entries = entries[tuple(span if n > 1 else slice(None) for span, n in zip(part, entries.shape))]
                hits = hits & ((entries == value) | (entries == value - size))
        strides = strides_of(grid)
        first = sum(position * strides[axis] for axis, position in pinned.items())
        # If no coordinate depends on a grid axis, every position along it is a hit. The loop adds those positions
        # afterwards, so that `hits` does not have to be as large as the grid.
        numbers = first + np.argwhere(hits) @ np.array(strides, np.int64)
        for axis, length in enumerate(shape):
            if length > np.shape(hits)[axis]:
                numbers = np.add.outer(numbers, np.arange(length) * strides[axis]).reshape(-1)
        return np.sort(numbers)


def _wrapped(entries: np.ndarray, size: int) -> np.ndarray:
    entries = np.asarray(entries, np.int64)
    return np.where(entries < 0, entries + size, entries) if entries.size and entries.min() < 0 else entries


@dataclass(frozen=True)
class Mean:
    """Finish by dividing each touched cell by its count, rounding down for integers."""

    #: The dtype in which the writes are counted.
    counter: np.dtype
    #: torch stores the sum and the count in the data's dtype before it divides. ONNX divides first.
    narrowed: bool


@dataclass(frozen=True, eq=False)
class Writes:
    """Everything that one call does to its data, in terms that are the same for every operation."""

    #: What the result starts as. Row-major, and written to only if a kernel is also given it as `out`.
    data: np.ndarray
    grid: Shape
    target: Addressing
    #: The values to write. Row-major, of the data's dtype unless `update` is set, and never addressed by a Lookup.
    source: np.ndarray
    source_addressing: Addressing
    #: The argument that `source` came from.
    source_name: str
    #: For each index array or mask, by name: which of its entries chose each write's cell.
    indices: Mapping[str, Addressing] = field(default_factory=dict)
    #: For each array that may broadcast, the shape that it is stretched to.
    broadcasts: Mapping[str, Shape] = field(default_factory=dict)
    #: Whether an index entry is a whole tuple, as in ScatterND. Its addressing then leaves out the last axis.
    tuples: bool = False
    combine: Combine = "replace"
    #: The dtype in which writes are combined, where that is not the data's.
    accumulator: np.dtype | None = None
    include_self: bool = True
    mean: Mean | None = None
    #: A 0-d array that multiplies each source element.
    scale: np.ndarray | None = None
    #: The operator of `x[i] += v` and the like. A write then stores its cell's *original* value, combined with `v`.
    update: str | None = None
    #: Whether a negative Lookup entry is valid. Only a kernel that checks the entries itself needs to know.
    wraps: bool = True

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    def blocks(self, most: int = 2**18) -> Iterator[Block]:
        """Cut the grid, in order, into blocks of at most this many writes."""
        if self.count <= most:
            if self.count:
                yield tuple(slice(0, length) for length in self.grid)
            return
        strides = strides_of(self.grid)
        axis = next(axis for axis, stride in enumerate(strides) if stride <= most)
        step = most // strides[axis]
        rest = tuple(slice(0, length) for length in self.grid[axis + 1 :])
        for outer in np.ndindex(self.grid[:axis]):
            for start in range(0, self.grid[axis], step):
                span = slice(start, min(start + step, self.grid[axis]))
                yield (*(slice(position, position + 1) for position in outer), span, *rest)

    def targets_in(self, block: Block) -> np.ndarray:
        """The flat offset of each write in a block, in order."""
        return flat_offsets(self.target, block)

    def expand(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The flat offset and the value of each write in a block, in order."""
        targets = self.targets_in(block)
        return targets, self._values(targets, flat_offsets(self.source_addressing, block))

    @cached_property
    def unread(self) -> np.ndarray:
        """For each flat element of the source, whether no write reads it."""
        unread = np.ones(self.source.size, bool)
        for block in self.blocks():
            unread[self.source_addressing.offsets_in(block)] = False
        return unread

    def without_update(self) -> Writes:
        """The same writes with their values worked out, so that making them no longer reads the data."""
        values = np.empty(self.count, self.data.dtype)
        done = 0
        for block in self.blocks():
            part = self.expand(block)[1]
            values[done : done + part.size] = part
            done += part.size
        return replace(self, source=values, source_addressing=Addressing.aligned(self.grid), update=None)

    def values_of(self, numbers: np.ndarray) -> np.ndarray:
        return self._values(
            self.target.offsets_of(self.grid, numbers), self.source_addressing.offsets_of(self.grid, numbers)
        )

    def _values(self, targets: np.ndarray, sources: np.ndarray) -> np.ndarray:
        values = self.source.reshape(-1)[sources]
        if self.scale is None and self.update is None:
            return values
        with np.errstate(all="ignore"):
            if self.scale is not None:
                values = values * self.scale
            if self.update is not None:
                values = UPDATERS[self.update](cast(self.data.reshape(-1)[targets], values.dtype), values)
        return cast(values, self.data.dtype)


def flat_offsets(addressing: Addressing, block: Block) -> np.ndarray:
    """One flat offset for each write in a block, in order."""
    offsets = addressing.offsets_in(block)
    shape = tuple(span.stop - span.start for span in block)
    return (offsets if offsets.shape == shape else np.broadcast_to(offsets, shape)).reshape(-1)
