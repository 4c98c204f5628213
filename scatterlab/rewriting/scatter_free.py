"""A scatter whose positions come from data, with no scatter operator: each cell looks up the write that it gets."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from scatterlab.exporters.graph import INT64, Graph
from scatterlab.exporters.lowerings.sorting import combined_writes, ends_of_runs, sorting_order
from scatterlab.exporters.lowerings.targets import Target, flat_offsets
from scatterlab.exporters.scatter_nodes import input_for, target_of
from scatterlab.exporters.values import Value
from scatterlab.graphs.scatters import attributes_of, combine_of
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference

#: Takes the data, an index, the updates, the axis that the index addresses, and how writes combine.
Method = Callable[[Graph, Value, Value, Value, int, str], Value]


def without_scatter(graph: Graph, node: ir.Node, inputs: list[Value], form: str, method: Method) -> Value:
    """`form` is "rows" if whole rows are written, "along" if only one axis is addressed, and otherwise "cells"."""
    data, indices, updates = inputs
    combine, target = combine_of(node), target_of(graph, node, data, indices, updates)
    why = "Gives the data one axis for all that the index addresses."
    if node.op_type == "ScatterND":
        depth, batch = len(target.addressed), indices.ndim - 1
        rows = flat_offsets(graph, data.shape[:depth], Target(updates.shape[:batch], target.axes[:depth])).indices
        width = graph.product(data.shape[depth:], "width")
        table = graph.reshape(data, (graph.product(data.shape[:depth], "rows"), width), "table", why)
        written = graph.reshape(updates, (rows.shape[0], width), "written_rows", why)
        result = method(graph, table, rows, written, 0, combine)
    elif form == "cells":
        route = flat_offsets(graph, data.shape, target)
        result = method(graph, route.prepare(data), route.indices, route.arrange(updates), 0, combine)
    else:
        axis = attributes_of(node).get("axis", 0) % data.ndim
        if form == "rows":
            why = "The index is the same along every other axis, so one line of it is enough."
            first = tuple(size if each == axis else 1 for each, size in enumerate(indices.shape))
            indices = graph.flatten(graph.corner(indices, first, "line", why), "rows", why)
        shape = tuple(updates.shape[axis] if each == axis else size for each, size in enumerate(data.shape))
        result = method(graph, data, indices, graph.assume(updates, shape), axis, combine)
    return graph.reshape(result, data.shape, "restored", "Gives the result the data's shape again.")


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
