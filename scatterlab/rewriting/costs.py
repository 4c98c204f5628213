"""Estimate what nodes take on ONNX Runtime's CPU, from their shapes alone, so that any machine chooses the same form.

The figures are nanoseconds. Only their ratios matter, and `benchmarks/rewriting.py` measures what they lead to.
"""

from __future__ import annotations

import math
from typing import Any

import onnx
import onnx_ir as ir

from scatterlab.graphs.dimensions import Shape, is_static
from scatterlab.graphs.inputs import Feeds
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.scopes import to_ir
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.layouts import permutation_of

_NODE, _BYTE = 1000, 0.045
#: For each stretch of neighbouring cells that an operator copies or computes in one go.
_STRETCH = {"Slice": 8, "Concat": 0.5, "Transpose": 1, "Gather": 4, "Expand": 6, "ScatterND": 3, "ScatterElements": 4}
_OTHER_STRETCH, _WHERE_CELL = 0.25, 0.3
#: The runtime transposes in tiles, which is nearly as quick as copying, unless a last axis is as short as this.
_SHORT = 4
_FREE = ("Reshape", "Squeeze", "Unsqueeze", "Shape", "Constant")


def estimated_seconds(model: onnx.ModelProto, feeds: Feeds) -> float:
    graph = to_ir(model)
    inputs = [value for value in graph.graph.inputs if value.name in feeds]
    is_folded = {value: is_static(value.shape or [None]) for value in inputs}
    for value in inputs:
        value.shape = ir.Shape(feeds[str(value.name)].shape)
    # Even a model of nothing but constants has to hand over its result.
    inference, total = ShapeInference(graph), float(_NODE)
    all_static, constants = all(is_folded.values()), set[ir.Value | None]([None, *graph.graph.initializers.values()])
    for node in graph.graph:
        # The runtime computes these once, as it loads the model.
        if constants.issuperset(node.inputs) or (all_static and node.outputs[0] in inference.fixed):
            constants.update(node.outputs)
        else:
            total += _NODE + (0 if node.op_type in _FREE else _work(inference, node))
    return total * 1e-9


def _work(inference: ShapeInference, node: ir.Node) -> float:
    shapes = [inference.shapes.get(value, ()) for value in (node.outputs[0], *node.inputs)]
    if not all(map(is_static, shapes)) or not (cells := math.prod(shapes[0])):
        return 0
    size = inference.dtypes[node.outputs[0]].itemsize if node.outputs[0] in inference.dtypes else 4
    stretches = _stretches(node, *shapes) * _STRETCH.get(node.op_type, _OTHER_STRETCH)
    return cells * (size * _BYTE + (_WHERE_CELL if node.op_type == "Where" else 0)) + stretches


def _stretches(node: ir.Node, result: Shape, *inputs: Any) -> float:
    rank, axis = len(result), attributes_of(node).get("axis", 0)
    if node.op_type == "Concat":
        return len(inputs) * math.prod(result[: axis % rank])
    if node.op_type == "Gather":
        return math.prod(inputs[0][: axis % len(inputs[0])]) * math.prod(inputs[1])
    if node.op_type in ("ScatterND", "ScatterElements"):
        return math.prod(inputs[1])
    if node.op_type == "Transpose":
        moved = [place for place, each in enumerate(permutation_of(node, rank)) if place != each]
        return math.prod(result[: max(moved) + 1]) if moved and min(result[-1], inputs[0][-1]) <= _SHORT else 0
    # A stretch ends at the last axis that is cut, or along which an operand changes between broadcasting and not.
    operands = inputs[:1] if node.op_type in ("Slice", "Expand") else [each for each in inputs if math.prod(each) > 1]
    padded = [(*[1] * (rank - len(shape)), *shape) for shape in operands]
    kinds = [[shape[each] == size for shape in padded] for each, size in enumerate(result)]
    if node.op_type == "Slice":
        return math.prod(result[: max((each for each in range(rank) if not kinds[each][0]), default=0)])
    long = [each for each in range(rank) if result[each] > 1]
    return math.prod(result[: max((each + 1 for each in long if kinds[each] != kinds[long[-1]]), default=0)])
