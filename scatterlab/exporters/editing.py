"""Change the nodes of an existing model, in place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnx_ir
from onnx_ir.passes import common as passes

from scatterlab.exporters.graph import Graph
from scatterlab.exporters.lowerings.targets import Placed, Target
from scatterlab.exporters.values import Value
from scatterlab.graphs.protos import SCATTER_BUILDERS, graphs_in, nodes_in

_COMBINES = {"none": "replace"}


def is_scatter(node: onnx.NodeProto) -> bool:
    return node.op_type in SCATTER_BUILDERS and node.domain in ("", "ai.onnx")


def scatters_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    return filter(is_scatter, nodes_in(model))


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute if not entry.ref_attr_name}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }


def combine_of(node: onnx.NodeProto) -> str:
    """The node's reduction, under the name that Writes and the lowerings have for it."""
    reduction = attributes_of(node).get("reduction", "none")
    return _COMBINES.get(reduction, reduction)


def names_in(model: onnx.ModelProto) -> set[str]:
    graphs = list(graphs_in(model.graph))
    names = {entry.name for graph in graphs for entry in (*graph.input, *graph.initializer, *graph.value_info)}
    return names | {name for graph in graphs for node in graph.node for name in (node.name, *node.output)}


def tuple_length(data_rank: int, indices_rank: int, updates_rank: int) -> int:
    """How many axes a ScatterND's index tuples address. The ranks decide it, even where that size is declared free."""
    return data_rank + indices_rank - 1 - updates_rank


def target_of(graph: Graph, node: onnx.NodeProto, data: Value, indices: Value, updates: Value) -> Target:
    """The cells that a ScatterElements or a ScatterND writes."""
    if node.op_type != "ScatterND":
        axis = attributes_of(node).get("axis", 0) % data.ndim
        return Target(
            updates.shape,
            tuple(
                Placed(graph.assume(indices, updates.shape), data.ndim) if a == axis else a for a in range(data.ndim)
            ),
        )
    depth = tuple_length(data.ndim, indices.ndim, updates.ndim)
    batch, why = indices.ndim - 1, "Takes one coordinate out of each index tuple."
    columns = (
        graph.take(indices, batch, graph.constant(axis, "axis", np.dtype("int64")), "coordinates", why)
        for axis in range(depth)
    )
    addressed = [Placed(graph.assume(column, updates.shape[:batch]), batch) for column in columns]
    return Target(updates.shape, (*addressed, *range(batch, updates.ndim)))


def splice(graph: onnx.GraphProto, new: onnx.GraphProto) -> None:
    """Add these nodes, in place of any that gave the same values. `tidied` then puts the nodes in order."""
    given = {name for node in new.node for name in node.output}
    for place in reversed([place for place, node in enumerate(graph.node) if given.intersection(node.output)]):
        del graph.node[place]
    graph.node.extend(new.node)
    graph.initializer.extend(new.initializer)


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with its nodes in order, and without the nodes and constants that nothing uses any more."""
    # Before version 4, every constant had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    steps = (passes.TopologicalSortPass(), passes.RemoveUnusedNodesPass(), passes.RemoveUnusedFunctionsPass())
    return onnx_ir.to_proto(onnx_ir.passes.Sequential(*steps)(onnx_ir.from_proto(model)).model)
