"""The rules that a scatter node breaks whatever its inputs hold, in the words of `check`, and how to repair it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from scatterlab.dtypes import is_float
from scatterlab.errors import ScatterError
from scatterlab.exporters.graph import INT32, INT64, Graph
from scatterlab.exporters.scatter_nodes import input_for, tuple_length
from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import is_static
from scatterlab.graphs.protos import call_from_node
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.shapes import ShapeInference

_MAX_CELLS = 2**22


def problems_of(inference: ShapeInference, node: ir.Node) -> list[str]:
    needed = onnx.defs.get_schema(node.op_type).min_input
    if len(node.inputs) < needed or None in node.inputs[:needed]:
        return [f"{node.op_type} takes {needed} inputs, but has {sum(value is not None for value in node.inputs)}."]
    if node.op_type == "TensorScatter" or not all(value in inference.shapes for value in node.inputs):
        return []
    shapes = [inference.shapes[value] for value in node.inputs]
    return _problems(node, shapes, inference.dtypes.get(node.inputs[1], INT64))


def _problems(node: ir.Node, shapes: list[Any], index_dtype: np.dtype) -> list[str]:
    """The node is tried as a Call on zeros. Unless all sizes are static, the arrays have only their ranks right."""
    if not all(is_static(shape) and math.prod(shape) <= _MAX_CELLS for shape in shapes):
        depth, shapes = shapes[1][-1:], [[1] * len(shape) for shape in shapes]
        if node.op_type == "ScatterND" and depth:
            shapes[1][-1] = depth[0] if is_static(depth) else max(tuple_length(*map(len, shapes)), 0)
    # ONNX's ScatterND takes only int64 indices, where a Call takes any integers.
    narrow = (
        ["ScatterND takes int64 indices, but has int32."] if (node.op_type, index_dtype) == ("ScatterND", INT32) else []
    )
    arrays = [np.zeros(shape, index_dtype if place == 1 else np.float32) for place, shape in enumerate(shapes)]
    try:
        return list(call_from_node(ir.serde.serialize_node(node), arrays).problems) or narrow
    except ScatterError as error:
        return list(error.problems)


@dataclass(frozen=True)
class Repair:
    result: Value
    #: How the node was read, as in "its indices are cast to int64".
    reading: str


def repair_of(inference: ShapeInference, node: ir.Node) -> Repair | None:
    """For an invalid node that has one sensible reading."""
    if len(node.inputs) != 3 or not all(each in inference.shapes and each in inference.dtypes for each in node.inputs):
        return None
    graph, why, readings = Graph(inference.opset), "Makes the scatter valid.", []
    data, index, updates = (input_for(graph, inference, value) for value in node.inputs if value is not None)
    shapes = [inference.shapes[value] for value in node.inputs]
    if is_float(index.dtype) or (index.dtype.kind in "iu" and index.dtype != INT64):
        readings += ["its indices are whole numbers, and are cast to int64"]
        index = graph.cast(index, INT64, why)
    if node.op_type == "ScatterND" and shapes[2] == (*shapes[1], *shapes[0][1:]):
        readings += ["each of its indices names one position along axis 0"]
        index, shapes[1] = graph.unsqueeze(index, [index.ndim], "tuples", why), (*shapes[1], 1)
    if node.op_type != "ScatterND" and shapes[1] != shapes[2] and _is_within(shapes[1], shapes[2]):
        readings += ["its updates are cut to the shape of its indices, as in torch"]
        updates, shapes[2] = graph.corner(updates, index.shape, "used_updates", why), shapes[1]
    if not readings or _problems(node, shapes, index.dtype):
        return None
    result = graph.node(
        node.op_type, [data, index, updates], "written", why, data.dtype, data.shape, **attributes_of(node)
    )
    return Repair(result, ", and ".join(readings))


def _is_within(inner: Any, outer: Any) -> bool:
    pairs = list(zip(inner, outer))
    return len(inner) == len(outer) and all(a == b or (is_static((a, b)) and a <= b) for a, b in pairs)
