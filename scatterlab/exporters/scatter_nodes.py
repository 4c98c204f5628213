"""Read an existing node with the helpers that lowerings use, so that it can be built again in another form."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from scatterlab.exporters.graph import Graph
from scatterlab.exporters.lowerings.targets import Placed, Target
from scatterlab.exporters.values import Value
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.shapes import ShapeInference


def input_for(graph: Graph, inference: ShapeInference, value: ir.Value | None) -> Value:
    """Stands for a value of the model, whose dtype and rank must be known."""
    assert value is not None
    return graph.input(str(value.name), inference.dtypes[value], inference.shapes[value])


def tuple_length(data_rank: int, indices_rank: int, updates_rank: int) -> int:
    """How many axes a ScatterND's index tuples address. The ranks decide it, even where that size is declared free."""
    return data_rank + indices_rank - 1 - updates_rank


def target_of(graph: Graph, node: ir.Node, data: Value, indices: Value, updates: Value) -> Target:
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
