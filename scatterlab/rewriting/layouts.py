"""Find the form that a scatter's writes had before an exporter spelled them out.

TorchScript lists a coordinate for every axis, dynamo transposes the data there and back, and both expand a vector to
the shape of the updates. Without those, a write to a KV cache is a few positions along one axis.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.exporters.scatter_nodes import tuple_length
from scatterlab.graphs.dimensions import Shape, is_static
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.affine_indices import IndexSlice, affine_index_of, columns_of, regrouped
from scatterlab.rewriting.positions import compressed, placed


@dataclass(frozen=True)
class Column:
    """The coordinates along one axis of the data, before they were expanded."""

    value: ir.Value
    #: Whether it ends in the axis of size 1 along which index tuples are joined.
    is_in_tuples: bool
    #: Its sizes without that axis, one for each axis of the grid that the index has.
    sizes: Shape


@dataclass(frozen=True)
class Layout:
    """The writes form a *grid*, which is the shape of the updates. Axes are those of the scatter's own data."""

    node: ir.Node
    grid_rank: int
    #: For each axis, the grid's axis whose position is its coordinate. None if the index gives that.
    along: tuple[int | None, ...]
    #: Those of the first kind that are written from end to end.
    whole: frozenset[int]
    #: The grid's axes that the index varies along.
    varying: frozenset[int]
    #: Empty if the index is read as it is.
    columns: dict[int, Column] = field(default_factory=dict)
    #: The Transpose before the scatter and the one after it, if there are both.
    transposes: tuple[ir.Node, ...] = ()

    @property
    def data(self) -> Any:
        return (self.transposes[0] if self.transposes else self.node).inputs[0]

    @property
    def result(self) -> ir.Value:
        return (self.transposes[1] if self.transposes else self.node).outputs[0]

    @property
    def order(self) -> list[int]:
        """The axes in the order in which `data` has them."""
        axes = range(len(self.along))
        return np.argsort(permutation_of(self.transposes[0], len(axes))).tolist() if self.transposes else list(axes)

    @property
    def span(self) -> slice:
        """The part of `order` in which cells are told apart. Before and after it, whole slices are moved."""
        listed = [
            place for place, axis in enumerate(self.order) if axis not in self.whole or self.along[axis] in self.varying
        ]
        return slice(listed[0], listed[-1] + 1) if listed else slice(0, 0)

    @property
    def lines(self) -> tuple[int, int | None] | None:
        """If each line of cells along one axis has writes of its own: that axis, and the grid's that counts them."""
        addressed = [axis for axis in range(len(self.along)) if axis not in self.whole]
        counting = [axis for axis in range(self.grid_rank) if axis not in self.along]
        is_lines = addressed == list(self.columns) and len(addressed) == 1 < len(self.order[self.span])
        return (addressed[0], next(iter(counting), None)) if is_lines and len(counting) <= 1 else None

    def write_axes(self) -> list[int]:
        """The grid's axes along which writes are told apart."""
        outside = {self.along[axis] for axis in self.order if axis not in self.order[self.span]}
        return [axis for axis in range(self.grid_rank) if axis not in outside]

    def compared(self, shapes: Any) -> tuple[Shape, Shape]:
        """The sizes that count the cells in the span, and those that count the writes to them."""
        data, grid = shapes[self.node.inputs[0]], shapes[self.node.inputs[2]]
        return tuple(data[axis] for axis in self.order[self.span]), tuple(grid[a] for a in self.write_axes())


def permutation_of(transpose: ir.Node, rank: int) -> list[int]:
    return list(attributes_of(transpose).get("perm", range(rank)[::-1]))


def plain_layout(inference: ShapeInference, node: ir.Node) -> Layout:
    """What the operator itself says. The ranks of its inputs must be known."""
    data, index, updates = (inference.shapes[value] for value in node.inputs)
    if node.op_type == "ScatterND":
        depth, batch = tuple_length(len(data), len(index), len(updates)), len(index) - 1
        along = (*[None] * depth, *range(batch, len(updates)))
        return Layout(node, len(updates), along, frozenset(range(depth, len(data))), frozenset(range(batch)))
    axis = attributes_of(node).get("axis", 0) % len(data)
    others = [each for each in range(len(data)) if each != axis]
    whole = frozenset(each for each in others if data[each] in (updates[each], index[each]))
    return Layout(
        node,
        len(updates),
        tuple(each if each in others else None for each in range(len(data))),
        whole,
        frozenset(range(len(data))),
    )


def compact_layout(inference: ShapeInference, node: ir.Node) -> Layout:
    plain = plain_layout(inference, node)
    data, index, _ = (inference.shapes[value] for value in node.inputs)
    addressed, is_nd = [axis for axis, each in enumerate(plain.along) if each is None], node.op_type == "ScatterND"
    values = columns_of(inference, node.inputs[1]) if is_nd else [node.inputs[1]]
    layout = replace(plain, transposes=_transposes_around(inference, node))
    if len(values) != len(addressed) or not values:
        return layout
    along, columns = list(plain.along), {}
    for axis, value in zip(addressed, values):
        free = [each for each in range(len(index) - is_nd) if each not in along]
        along[axis] = _counted_axis(inference, value, data[axis], free) if is_nd else None
        if along[axis] is None:
            columns[axis] = _column(inference, value, is_nd, len(index) - is_nd)
    if not columns:
        return layout
    whole = plain.whole | {axis for axis in addressed if axis not in columns}
    varying = frozenset(axis for column in columns.values() for axis, size in enumerate(column.sizes) if size != 1)
    return replace(layout, along=tuple(along), whole=whole, varying=varying, columns=columns)


def _transposes_around(inference: ShapeInference, node: ir.Node) -> tuple[ir.Node, ...]:
    before, (result,) = producer_of(node.inputs[0], "Transpose"), node.outputs
    readers = result.consumers()
    if before is None or before.inputs[0] not in inference.shapes or len(readers) != 1 or result.is_graph_output():
        return ()
    after = producer_of(readers[0].outputs[0], "Transpose")
    return (before, after) if after and after.graph is node.graph else ()


def _counted_axis(inference: ShapeInference, column: ir.Value | None, size: Any, free: list[int]) -> int | None:
    """The grid's axis along which these coordinates count from 0 to `size`."""
    if (found := affine_index_of(inference, column)) is None:
        return None
    index = found.column(0)
    table = compressed(index.table)
    for axis in (each for each in free if index.shape[each] == size):
        if isinstance(size, int):
            if not index.counts and np.array_equal(table, placed(np.arange(size), axis, table.ndim)):
                return axis
        elif list(index.counts) == [axis] and not table.any():
            part, times = index.counts[axis]
            return axis if part == IndexSlice(size) and (times == 1).all() else None
    return None


def _column(inference: ShapeInference, value: Any, is_in_tuples: bool, rank: int) -> Column:
    while node := producer_of(value, "Expand", "Identity", "Unsqueeze", "Reshape"):
        inner = inference.shapes.get(node.inputs[0])
        adds_the_last_axis = is_in_tuples and inner is not None and inference.shapes[value] == (*inner, 1)
        if inner is None or not (adds_the_last_axis or node.op_type in ("Expand", "Identity")):
            break
        if node.op_type == "Expand" and adds_the_last_axis:
            adds_the_last_axis = not inner
        value, is_in_tuples = node.inputs[0], is_in_tuples and bool(inner) and not adds_the_last_axis
    sizes = inference.shapes[value][: -1 if is_in_tuples else None]
    return Column(value, is_in_tuples, (*[1] * (rank - len(sizes)), *sizes))


def cannot_repeat(inference: ShapeInference, layout: Layout) -> bool:
    """Whether the coordinates tell every two writes apart."""
    grid, (cells, writes) = inference.shapes[layout.node.inputs[2]], layout.compared(inference.shapes)
    if is_static((*cells, *writes)) and math.prod(writes) > math.prod(cells):
        return False
    known = {*layout.along, *(axis for axis, size in enumerate(grid) if size == 1)}
    known |= {axis for axis, size in enumerate(inference.shapes[layout.node.inputs[1]][:-1]) if size == 1}
    for _ in grid:
        for column in layout.columns.values():
            unknown = [axis for axis, size in enumerate(column.sizes) if size != 1 and axis not in known]
            ends = len(column.sizes) + column.is_in_tuples
            if len(unknown) == 1 and _is_distinct(inference, column.value, unknown[0] - ends):
                known.add(unknown[0])
    return known >= set(range(len(grid)))


def _is_distinct(inference: ShapeInference, value: ir.Value, axis: int) -> bool:
    numbers = inference.constant(value, 2**20)
    is_listed = numbers is not None and (numbers >= 0).all() and np.diff(np.sort(numbers, axis), axis=axis).all()
    return bool(is_listed) or _differs_along(inference, value, axis)


def _differs_along(inference: ShapeInference, value: Any, axis: int) -> bool:
    """Whether it counts or ranks along this axis, which is counted from the end."""
    shape, node = inference.shapes.get(value), value.producer()
    if shape is None or -axis > len(shape) or shape[axis] == 1:
        return False
    if (numbers := inference.constant(value, 2**20)) is not None:
        return bool((np.diff(numbers, axis=axis) == 1).all())
    if node is None or node.domain or not node.inputs or (inner := inference.shapes.get(node.inputs[0])) is None:
        return False
    if node.op_type in ("Add", "Sub"):
        shapes = [inference.shapes.get(each) for each in node.inputs]
        varied = [each for each, s in zip(node.inputs, shapes) if s is None or (-axis <= len(s) and s[axis] != 1)]
        return len(varied) == 1 and _differs_along(inference, varied[0], axis)
    if node.op_type == "TopK":
        return value is node.outputs[1] and attributes_of(node).get("axis", -1) % len(shape) == axis % len(shape)
    if node.op_type in ("Identity", "Unsqueeze", "Squeeze", "Reshape", "Cast", "Expand"):
        axes = regrouped(inner, shape) if inference.dtypes.get(node.inputs[0]) in (np.int32, np.int64) else None
        old = None if axes is None else axes[axis]
        return old is not None and _differs_along(inference, node.inputs[0], old - len(inner))
    return node.op_type == "Range" and inference.listed(node.inputs[2]) == [1]
