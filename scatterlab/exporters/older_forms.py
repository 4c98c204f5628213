"""Build the nodes that stand for a newer node at an older opset, with the helpers that lowerings use."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from scatterlab.exporters.graph import END, INT64, Graph, element_type
from scatterlab.exporters.lowerings.reductions import FIRST_OPSETS, write
from scatterlab.exporters.protobuf import build_nodes
from scatterlab.exporters.scatter_nodes import input_for, target_of
from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import is_static
from scatterlab.graphs.downgrade import refusal
from scatterlab.graphs.scatters import attributes_of, combine_of, is_scatter
from scatterlab.graphs.shapes import ShapeInference

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


def older_form(inference: ShapeInference, node: ir.Node, opset: int, taken: set[str]) -> onnx.GraphProto | None:
    """None where it is enough to change the node's inputs and attributes."""
    result = _rebuilt(inference, Graph(opset), node)
    return None if result is None else build_nodes({str(node.outputs[0].name): result}, taken)


def _may_be_empty(inference: ShapeInference, reshape: ir.Node) -> bool:
    """Whether the shape that it is given may hold a 0, as far as the ranks are known."""
    sizes = inference.listed(reshape.inputs[1])
    is_typed = reshape.inputs[0] in inference.shapes and reshape.inputs[0] in inference.dtypes
    return is_typed and sizes is not None and not (is_static(sizes) and 0 not in sizes)


def _rebuilt(inference: ShapeInference, graph: Graph, node: ir.Node) -> Value | None:
    settings, opset, combine = attributes_of(node), graph.opset, combine_of(node)
    why = f"Stands for {node.op_type} in a form that opset {opset} lacks."

    def operand(place: int, *, needs_rank: bool = True) -> Value:
        value = node.inputs[place]
        assert value is not None
        if not needs_rank:
            return Value("Input", str(value.name), "", INT64, ())
        if value not in inference.shapes or value not in inference.dtypes:
            raise refusal(node, opset, f"the rank of {value.name} is not known")
        return input_for(graph, inference, value)

    if is_scatter(node) and opset < FIRST_OPSETS.get(combine, 29) and node.op_type != "TensorScatter":
        data, indices, updates = map(operand, range(3))
        target = target_of(graph, node, data, indices, updates)
        is_mean, is_partial = combine == "mean", node.op_type != "ScatterND"
        return write(graph, data, target, updates, "add" if is_mean else combine, mean=is_mean, partial=is_partial)
    if node.op_type == "Shape" and settings and opset < 15:
        whole = graph.node("Shape", [operand(0, needs_rank=False)], "shape", why, INT64, (1,))
        return graph.cut(whole, 0, settings.get("start", 0), settings.get("end", END), why, size=1)
    if node.op_type == "Reshape" and settings.get("allowzero") and opset < 14 and _may_be_empty(inference, node):
        return graph.reshape(operand(0), graph.sizes_in(operand(1)), "reshaped", why)
    if node.op_type == "CastLike" and opset < 15 and node.inputs[1] in inference.dtypes:
        to = element_type(inference.dtypes[node.inputs[1]])
        return graph.node("Cast", [operand(0, needs_rank=False)], "cast", why, INT64, (), to=to)
    if node.op_type in ("Min", "Max") and opset < 12 and len(node.inputs) == 2:
        left, right = operand(0), operand(1)
        if left.dtype.kind == "i":
            test = graph.binary("Less" if node.op_type == "Min" else "Greater", left, right, "is_first", why)
            return graph.where(test, left, right, "chosen", why)
    if node.op_type in _SOFTMAXES and opset < 13:
        # Before opset 13 it flattens the axes from `axis` on, which changes nothing only for the last.
        value = operand(0)
        order, axis = list(range(value.ndim)), settings.get("axis", -1)
        order[axis], order[-1] = order[-1], order[axis]
        last = graph.transpose(value, order, "axis_last", why)
        result = graph.node(node.op_type, [last], "normalised", why, value.dtype, last.shape, axis=value.ndim - 1)
        return graph.transpose(result, order, "restored", why)
    return None
