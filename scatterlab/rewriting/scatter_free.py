"""A scatter whose positions come from data, with no scatter operator: each cell looks up the write that it gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.exporters.graph import INT64, Graph, is_known
from scatterlab.exporters.lowerings.sorting import combined, combined_writes, ends_of_runs, sorting_order
from scatterlab.exporters.lowerings.targets import Placed, Target, flat_offsets
from scatterlab.exporters.scatter_nodes import input_for, target_of
from scatterlab.exporters.values import Size, Value
from scatterlab.graphs.scatters import attributes_of, combine_of
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.dense import by_comparing
from scatterlab.rewriting.layouts import Layout, permutation_of

#: Takes the data, an index, the updates, the axis that the index addresses, and how writes combine.
Method = Callable[[Graph, Value, Value, Value, int, str], Value]


def without_scatter(graph: Graph, inference: ShapeInference, layout: Layout, method: Method) -> Value:
    """The data gets one axis for the layout's span, and the updates one for the writes to it."""
    data, updates = (input_for(graph, inference, value) for value in (layout.data, layout.node.inputs[2]))
    span, order, writes = layout.span, layout.order, layout.write_axes()
    before, after = data.shape[: span.start], data.shape[span.stop :]
    target = _writes_to_span(graph, inference, layout, updates)
    index = flat_offsets(graph, data.shape[span], target).indices
    why = "Gives the data one axis for all that the index addresses, and the updates one for all writes."
    table = graph.reshape(data, (*before, graph.product(data.shape[span], "cells"), *after), "table", why)
    outside: Any = [layout.along[axis] for axis in order]
    moved = graph.transpose(updates, [*outside[: span.start], *writes, *outside[span.stop :]], "ordered", why)
    written = graph.reshape(moved, (*before, index.shape[0], *after), "written_rows", why)
    result = method(graph, table, index, written, span.start, combine_of(layout.node))
    result = graph.reshape(
        graph.assume(result, table.shape), data.shape, "restored", "Gives it the data's shape again."
    )
    return _as_transposed(graph, layout, result)


def _as_transposed(graph: Graph, layout: Layout, result: Value) -> Value:
    if not layout.transposes:
        return result
    first, second = (permutation_of(each, result.ndim) for each in layout.transposes)
    return graph.transpose(result, [first[axis] for axis in second], "transposed", "Stands for two Transposes.")


def _writes_to_span(graph: Graph, inference: ShapeInference, layout: Layout, updates: Value) -> Target:
    node, writes, why = layout.node, layout.write_axes(), "Keeps the axes along which writes differ."
    whole = target_of(graph, node, *(input_for(graph, inference, value) for value in node.inputs))
    rank = len(inference.shapes[node.inputs[1]]) - (node.op_type == "ScatterND")
    factor: Size = 1
    if layout.columns and not is_known(updates.shape):
        # An index that was expanded to no entries may hold anything, so all of it is then cut off.
        cells = graph.vector([graph.product(updates.shape, "count")], "count")
        factor = graph.smaller(cells, graph.integers([1], "one"), "has_writes", "Is 0 if nothing is written.")

    def entry_for(axis: int) -> Placed | int:
        if (along := layout.along[axis]) is not None:
            return writes.index(along)
        if not layout.columns:
            plain: Any = whole.axes[axis]
            return Placed(plain.value, sum(each < plain.end for each in writes))
        column = layout.columns[axis]
        value = input_for(graph, inference, column.value)
        grid_axes = range(rank + column.is_in_tuples - value.ndim, rank + column.is_in_tuples)
        spare = [place for place, each in enumerate(grid_axes) if each >= rank or each not in writes]
        value = graph.squeeze(value, spare, "coordinates", why)
        if factor != 1:
            value = value if value.ndim or not writes else graph.flatten(value, "coordinates", why)
            sizes = tuple(graph.product([size, factor], "used") for size in value.shape)
            value = graph.corner(value, sizes, "used_coordinates", why) if sizes else value
        return Placed(value, sum(each < rank for each in writes))

    grid = tuple(graph.product([updates.shape[axis], factor], "writes") for axis in writes)
    return Target(grid, tuple(map(entry_for, layout.order[layout.span])))


def by_comparing_lines(graph: Graph, inference: ShapeInference, node: ir.Node) -> Value:
    """For a ScatterElements whose other axes are whole: each line of cells is compared only with its own writes."""
    data, index, updates = (input_for(graph, inference, value) for value in node.inputs if value is not None)
    axis = attributes_of(node).get("axis", 0) % data.ndim
    shape = tuple(updates.shape[axis] if each == axis else size for each, size in enumerate(data.shape))
    return by_comparing(graph, data, index, graph.assume(updates, shape), axis, combine_of(node))


def write_by_write(graph: Graph, inference: ShapeInference, layout: Layout) -> Value:
    """For a layout with `lines`: one Where for each of a line's few writes, in their order."""
    assert layout.lines is not None
    (addressed, write_axis), node, why = layout.lines, layout.node, "Lays the writes out along the data's axes."
    data, updates = (input_for(graph, inference, value) for value in (layout.data, node.inputs[2]))
    column, axis = layout.columns[addressed], layout.order.index(addressed)
    index = input_for(graph, inference, column.value)
    index = graph.squeeze(index, [index.ndim - 1] if column.is_in_tuples else [], "coordinates", why)
    missing = len(column.sizes) - index.ndim
    index = graph.unsqueeze(index, [*range(missing), *range(len(column.sizes), updates.ndim)], "coordinates", why)
    order: Any = [write_axis if each == addressed else layout.along[each] for each in layout.order]
    index, updates = (
        graph.transpose(each, [a for a in order if a is not None], "lines", why) for each in (index, updates)
    )
    index, updates = (
        graph.unsqueeze(each, [axis] if write_axis is None else [], "lines", why) for each in (index, updates)
    )
    why, size = "Wraps a negative index.", graph.cast(graph.scalar(data.shape[axis], "size"), index.dtype, why)
    is_negative = graph.binary("Less", index, graph.constant(0, "zero", index.dtype), "is_negative", why)
    index = graph.where(is_negative, graph.binary("Add", index, size, "wrapped", why), index, "wrapped", why)
    why, count = "Gives each line's next write to the cell that it names.", updates.shape[axis]
    cells = graph.unsqueeze(graph.range(data.shape[axis], "positions", why), range(1, data.ndim - axis), "cells", why)
    cells, result = graph.cast(cells, index.dtype, why), data
    for number in range(count):  # type: ignore[arg-type]
        target, value = (
            each if each.shape[axis] == 1 else graph.take(each, axis, graph.integers([number], "write"), "next", why)
            for each in (index, updates)
        )
        value = value if combine_of(node) == "replace" else combined(graph, combine_of(node), value, result, why)
        result = graph.assume(
            graph.where(graph.binary("Equal", cells, target, "hits", why), value, result, "written", why), data.shape
        )
    return _as_transposed(graph, layout, result)


def by_inverse(graph: Graph, inference: ShapeInference, node: ir.Node, updates: Value) -> Value | None:
    """For an index that ranks a whole axis. It writes each cell once, so its inverse says what each cell gets."""
    (data, index, _), is_nd = node.inputs, node.op_type == "ScatterND"
    shape, axis = inference.shapes[data], attributes_of(node).get("axis", 0) % len(inference.shapes[data])
    if is_nd and inference.shapes[index][1:] == (1,) and (column := producer_of(index, "Unsqueeze", "Reshape")):
        index = column.inputs[0]
    ranking = producer_of(index, "TopK")
    if ranking is None or index is not ranking.outputs[1] or combine_of(node) != "replace":
        return None
    ranked = inference.shapes.get(ranking.inputs[0])
    if ranked != (shape[:1] if is_nd else shape) or inference.listed(ranking.inputs[1]) != [shape[axis]]:
        return None
    if attributes_of(ranking).get("axis", -1) % len(ranked) != axis or (is_nd and index is node.inputs[1]):
        return None
    why, order = "Sorting a permutation gives its inverse.", input_for(graph, inference, index)
    count = graph.vector([order.shape[axis]], "count")
    inverse = graph.node("TopK", [order, count], "inverse", why, INT64, order.shape, largest=0, axis=axis)
    inverse.unused_outputs = ("in_order",)
    operator, why = "Gather" if is_nd else "GatherElements", "Takes each cell's one write."
    return graph.node(operator, [updates, inverse], "written", why, updates.dtype, updates.shape, axis=axis)


def by_sorting(graph: Graph, data: Value, index: Value, updates: Value, axis: int, combine: str) -> Value:
    """`index` is a vector, with one entry for each slice of the updates along `axis`."""
    if combine != "replace":
        why, order = "Rows are combined along the first axis.", [axis, *range(axis), *range(axis + 1, data.ndim)]
        start, rows = (graph.transpose(graph.widen(each), order, "rows", why) for each in (data, updates))
        index, rows = combined_writes(graph, start, index, rows, combine)
        updates = graph.narrow(graph.transpose(rows, np.argsort(order).tolist(), "restored", why), data.dtype)
    why = "Lists each cell and then each write. Sorted, the last for a position is what that cell ends with."
    positions = graph.range(data.shape[axis], "positions", why)
    # Looking an index up wraps a negative one, and refuses one that is out of range.
    keys = graph.concat([positions, graph.gather(positions, index, "wrapped", why)], 0, "keys", why)
    ranked = sorting_order(graph, keys, keys.shape[0])
    is_last = ends_of_runs(graph, graph.gather(keys, ranked, "sorted_keys", why))
    chosen = graph.node("Compress", [ranked, is_last], "chosen", why, INT64, positions.shape, axis=0)
    both = graph.concat([data, updates], axis, "both", why)
    return graph.take(both, axis, chosen, "written", "Takes each cell's last write, or its own value.")
