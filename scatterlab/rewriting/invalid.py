"""The rules that a scatter node breaks whatever its inputs hold, in the words that `check` has for them."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir

from scatterlab.errors import ScatterError
from scatterlab.exporters.scatter_nodes import tuple_length
from scatterlab.graphs.protos import call_from_node
from scatterlab.graphs.shapes import ShapeInference


def problems_of(inference: ShapeInference, node: ir.Node) -> list[str]:
    """The node is tried as a Call on arrays of one cell, which have only the ranks and the index's dtype right."""
    needed = onnx.defs.get_schema(node.op_type).min_input
    if len(node.inputs) < needed or None in node.inputs[:needed]:
        return [f"{node.op_type} takes {needed} inputs, but has {sum(value is not None for value in node.inputs)}."]
    if node.op_type == "TensorScatter" or not all(value in inference.shapes for value in node.inputs):
        return []
    shapes = [[1] * len(inference.shapes[value]) for value in node.inputs]
    if node.op_type == "ScatterND" and shapes[1]:
        depth = inference.shapes[node.inputs[1]][-1]
        shapes[1][-1] = depth if isinstance(depth, int) else max(tuple_length(*map(len, shapes)), 0)
    dtypes = [np.float32, inference.dtypes.get(node.inputs[1], np.int64), np.float32]
    try:
        return list(call_from_node(ir.serde.serialize_node(node), list(map(np.zeros, shapes, dtypes))).problems)
    except ScatterError as error:
        return list(error.problems)
