"""An IndexMap says of each cell of a value which cell of which earlier value it is a copy of.

Transposes, slices and scatters with fixed positions only move cells, so a whole chain of them is one IndexMap.
The steps in between then need not be computed at all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import Shape
from scatterlab.rewriting.positions import MAX_CELLS, NotFixed, Positions, compressed, placed

#: A coordinate for each cell of an IndexMap. An int means the cell's own position along that axis of the IndexMap.
#: An array is a table that has the IndexMap's rank, and that broadcasts to its shape.
Coordinate = int | np.ndarray


@dataclass(frozen=True, eq=False)
class Tile:
    """A value that some cells come from, with a coordinate for each of its axes."""

    value: Value
    coordinates: tuple[Coordinate, ...]


@dataclass(frozen=True, eq=False)
class IndexMap:
    shape: Shape
    tiles: list[Tile]
    #: A table of the number of the tile that each cell comes from.
    owner: np.ndarray

    @classmethod
    def of(cls, value: Value, shape: Shape) -> IndexMap:
        return cls(shape, [Tile(value, tuple(range(len(shape))))], np.zeros([1] * len(shape), np.int64))

    def table(self, coordinate: Coordinate) -> np.ndarray:
        """Only for a coordinate that does not run along a dynamic axis."""
        if isinstance(coordinate, np.ndarray):
            return coordinate
        return placed(np.arange(self.shape[coordinate]), coordinate, len(self.shape))

    def read(self, shape: Shape, coordinates: Sequence[Coordinate]) -> IndexMap:
        """The IndexMap of this shape whose cells are ours at these coordinates, one for each of our axes."""
        result, zero = IndexMap(shape, [], self.owner), np.zeros([1] * len(shape), np.int64)

        def moved(table: np.ndarray) -> np.ndarray:
            lookups = [result.table(each) if size != 1 else zero for each, size in zip(coordinates, table.shape)]
            _check_size(lookups)
            return compressed(table[tuple(lookups)] + zero)

        def tile_moved(tile: Tile) -> Tile:
            return Tile(tile.value, tuple(coordinates[c] if isinstance(c, int) else moved(c) for c in tile.coordinates))

        owner = moved(self.owner)
        used, numbers = np.unique(owner, return_inverse=True) if owner.size else ([0], owner)
        return IndexMap(shape, [tile_moved(self.tiles[number]) for number in used], numbers.reshape(owner.shape))

    def rearranged(self, shape: Shape, axes: Sequence[int | None]) -> IndexMap:
        """`axes` gives each new axis' old number. The old axes that are left out have size 1."""
        zero = np.zeros([1] * len(shape), np.int64)
        return self.read(shape, [axes.index(axis) if axis in axes else zero for axis in range(len(self.shape))])

    def taken(self, axis: int, positions: np.ndarray) -> IndexMap:
        """As Gather does it, along an axis of known size."""
        shape = (*self.shape[:axis], *positions.shape, *self.shape[axis + 1 :])
        table = positions.reshape([1] * axis + list(positions.shape) + [1] * (len(self.shape) - axis - 1))
        return self.read(shape, [*range(axis), table, *range(axis + positions.ndim, len(shape))])

    def at(self, positions: Positions) -> IndexMap:
        """The cells that a scatter writes to, in the shape of its updates."""
        return self.read(
            positions.grid, [(positions.whole | positions.tables)[axis] for axis in range(len(self.shape))]
        )

    def written(self, positions: Positions, updates: IndexMap) -> IndexMap:
        """After a scatter that replaces. Of several writes to one cell, the last stays."""
        covered: Any = [size if axis in positions.tables else 1 for axis, size in enumerate(self.shape)]
        cells, writer = positions.cells(self.shape), np.full(math.prod(covered), -1)
        if cells.size == 0:
            return self
        writer[cells] = np.arange(cells.size)
        writer = writer.reshape(covered)
        listed: Any = [positions.grid[axis] for axis in positions.listed_axes]
        places = np.unravel_index(np.maximum(writer, 0), listed) if listed else ()
        coordinates: dict[int, Coordinate] = dict(zip(positions.listed_axes, map(np.asarray, places)))
        coordinates |= {grid_axis: axis for axis, grid_axis in positions.whole.items()}
        new = updates.read(self.shape, [coordinates[axis] for axis in range(len(positions.grid))])
        _check_size([writer, new.owner, self.owner])
        owner = np.where(writer >= 0, new.owner + len(self.tiles), self.owner)
        return IndexMap(self.shape, [*self.tiles, *new.tiles], owner)._merged()

    def _merged(self) -> IndexMap:
        """Cells that were read and written back are one tile again with those that stayed."""
        owner, kept = self.owner.copy(), dict[int, Tile]()
        for number in np.unique(owner).tolist():
            tile, mask = self.tiles[number], self.owner == number
            twins = (other for other in kept if self._also_gives(kept[other], tile, mask))
            if (twin := next(twins, None)) is None:
                kept[number] = tile
            else:
                owner[mask] = twin
        return IndexMap(
            self.shape, list(kept.values()), compressed(np.searchsorted(list(kept), owner).reshape(owner.shape))
        )

    def _also_gives(self, tile: Tile, other: Tile, mask: np.ndarray) -> bool:
        def agree(ours: Coordinate, theirs: Coordinate) -> bool:
            if isinstance(ours, int) and isinstance(theirs, int):
                return ours == theirs
            is_dynamic = any(isinstance(c, int) and not isinstance(self.shape[c], int) for c in (ours, theirs))
            return not is_dynamic and bool(((self.table(ours) == self.table(theirs)) | ~mask).all())

        return tile.value is other.value and all(map(agree, tile.coordinates, other.coordinates))


def _check_size(tables: Sequence[np.ndarray]) -> None:
    if math.prod(np.broadcast_shapes(*(table.shape for table in tables))) > MAX_CELLS:
        raise NotFixed(f"a table of its positions would have more than {MAX_CELLS:,} cells")
