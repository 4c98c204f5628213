"""Work out where a scatter node writes, for every run, if its index does not depend on data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.graphs.dimensions import Shape, is_static
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.affine_indices import AffineIndex, IndexSlice, affine_index_of, columns_of, is_last_position

MAX_CELLS = 2**23


class NotFixed(Exception):
    """Its message says why a scatter's positions cannot be known ahead of a run."""


class OutOfRange(NotFixed):
    @property
    def sentence(self) -> str:
        return f"An index is out of range: {self}."


@dataclass(frozen=True)
class Positions:
    """The writes form a grid, which is the shape of the updates. Each axis of the data is in one of three dicts."""

    grid: Shape
    #: The data's axes that are written whole, each with the grid's axis that runs along it.
    whole: dict[int, int]
    #: Those of which one slice is written, whose place depends on the run. A single position has no grid axis.
    slices: dict[int, tuple[int | None, int | ir.Value]]
    #: The others, each with its coordinates, which broadcast to the grid.
    tables: dict[int, np.ndarray]

    @property
    def listed_axes(self) -> list[int]:
        """The grid's axes that the tables run along."""
        taken = {*self.whole.values(), *(axis for axis, _ in self.slices.values())}
        return [axis for axis in range(len(self.grid)) if axis not in taken]

    def cells(self, shape: Shape) -> np.ndarray:
        """For each write along `listed_axes`, its flat position among the tables' axes of the data."""
        listed: Any = [size if axis in self.listed_axes else 1 for axis, size in enumerate(self.grid)]
        flat = np.zeros(listed, np.int64)
        for axis, table in self.tables.items():
            flat = flat * shape[axis] + table
        return flat.reshape(-1)

    def has_duplicates(self, shape: Shape) -> bool:
        cells = self.cells(shape)
        return np.unique(cells).size < cells.size


def positions_of(inference: ShapeInference, node: ir.Node) -> Positions:
    shape = inference.shapes.get(node.inputs[0])
    if node.op_type == "TensorScatter":
        raise NotFixed("its positions come from data")
    found = None if shape is None else _index_columns(inference, node, shape)
    if found is None and node.inputs[1] not in inference.fixed:
        raise NotFixed("its positions come from data")
    if found is None or shape is None:
        raise NotFixed("its positions follow from shapes in a way that cannot be shown to hold at every size")
    if node.op_type == "ScatterND":
        depth, lead = len(found), inference.shapes[node.inputs[1]][:-1]
        grid, batch = (*lead, *shape[depth:]), len(lead)
        axes = [*range(batch), *[None] * (len(grid) - batch)]
        coordinates = {axis: column.moved(grid, axes) for axis, column in enumerate(found)}
        along = {axis: axis - depth + batch for axis in range(depth, len(shape))}
    else:
        grid, axis = found[0].shape, attributes_of(node).get("axis", 0) % max(len(shape), 1)
        coordinates, along = {axis: found[0]}, {other: other for other in range(len(shape)) if other != axis}
    if len(coordinates) + len(along) != len(shape) or any(axis >= len(grid) for axis in along.values()):
        raise OutOfRange("its index does not fit the rank of its data")
    coordinates |= {axis: _counting(grid, position, shape[axis]) for axis, position in along.items()}
    return _sorted_axes(grid, shape, dict(sorted(coordinates.items())))


def _index_columns(inference: ShapeInference, node: ir.Node, shape: Shape) -> list[AffineIndex] | None:
    """The coordinates along each axis that the index addresses."""

    def described(value: ir.Value | None, size: Any) -> AffineIndex | None:
        if isinstance(size, int) or value not in inference.shapes or not is_last_position(inference, value, size):
            return affine_index_of(inference, value)
        return AffineIndex(inference.shapes[value], np.full([1] * len(inference.shapes[value]), -1), {})

    if node.op_type != "ScatterND":
        index = described(node.inputs[1], shape[attributes_of(node).get("axis", 0)] if shape else 0)
        return None if index is None else [index]
    if (index := affine_index_of(inference, node.inputs[1])) and index.shape and is_static(index.shape[-1:]):
        return [index.column(axis) for axis in range(index.shape[-1])]
    columns = [described(*pair) for pair in zip(columns_of(inference, node.inputs[1]), shape)]
    fitting: Any = [each for each in columns if each and each.shape[:-1] == inference.shapes[node.inputs[1]][:-1]]
    return [each.column(0) for each in fitting] if columns and len(fitting) == len(columns) else None


def _counting(grid: Shape, axis: int, within: Any) -> AffineIndex:
    ones, size = np.ones([1] * len(grid), np.int64), grid[axis]
    if isinstance(size, int):
        return AffineIndex(grid, placed(np.arange(size), axis, len(grid)), {})
    return AffineIndex(grid, ones * 0, {axis: (IndexSlice(within), ones)})


def placed(vector: np.ndarray, axis: int, rank: int) -> np.ndarray:
    return vector.reshape([vector.size if each == axis else 1 for each in range(rank)])


def compressed(table: np.ndarray) -> np.ndarray:
    """The same table, with size 1 along each axis that it does not vary along."""
    for axis in range(table.ndim):
        if table.shape[axis] > 1 and (table == (first := table.take([0], axis))).all():
            table = first
    return table


def _sorted_axes(grid: Shape, shape: Shape, coordinates: dict[int, AffineIndex]) -> Positions:
    found = Positions(grid, {}, {}, {})
    tables = {axis: compressed(index.table) for axis, index in coordinates.items()}
    varies = {
        axis: [g for g in range(len(grid)) if tables[axis].shape[g] > 1 or g in index.counts]
        for axis, index in coordinates.items()
    }
    for axis, index in coordinates.items():
        size, table, own = shape[axis], tables[axis], varies[axis]
        is_alone = len(own) < 2 and not any(set(own) & set(other) for each, other in varies.items() if each != axis)
        if index.counts:
            part, times = index.counts[own[0]] if own[0] in index.counts else (IndexSlice(0), table)
            if not is_alone or table.any() or (times != 1).any() or (part.start != 0 and part.within != size):
                raise NotFixed("its indices on a dynamic axis are not contiguous")
            if grid[own[0]] == size and part.start == 0:
                found.whole[axis] = own[0]
            else:
                found.slices[axis] = own[0], part.start
            continue
        if isinstance(size, int):
            if (outside := table[(table < -size) | (table >= size)]).size:
                raise OutOfRange(f"its index holds {outside[0]}, but axis {axis} of its data has {size} entries")
            table = np.where(table < 0, table + size, table)
        steps = table.reshape(-1)
        is_slice = is_alone and steps.size > 0 and (np.diff(steps) == 1).all() and (steps[0] >= 0 or steps[-1] < 0)
        if is_slice and own and steps.size == size:
            found.whole[axis] = own[0]
        elif isinstance(size, int):
            found.tables[axis] = table
        elif is_slice:
            found.slices[axis] = own[0] if own else None, int(steps[0])
        else:
            raise NotFixed("its indices on a dynamic axis are not contiguous")
    listed: Any = [[grid[axis] for axis in found.listed_axes], [shape[axis] for axis in found.tables]]
    if not is_static(listed[0]):
        raise NotFixed("it writes to the same cells as often as a dynamic size says")
    if max(map(math.prod, listed)) > MAX_CELLS:
        raise NotFixed(f"a table of its positions would have more than {MAX_CELLS:,} cells")
    return found
