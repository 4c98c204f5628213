"""Where ONNX's evaluator departs from ONNX's specification, or takes less than runtimes do.

It is the baseline for whole models, so each of these would make a right runtime look wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from scatterlab.graphs.protos import nodes_in, opset_of


def repaired(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, str]]:
    """A model that means the same, and the name that each node had if that has changed."""
    if not proto.functions and _is_sorted(proto.graph) and all(node.op_type != "Loop" for node in nodes_in(proto)):
        return proto, {}
    # onnx-ir is slow to load, and few models need it here.
    import onnx_ir as ir

    from scatterlab.graphs.editing import inline_functions, normalize
    from scatterlab.graphs.scopes import to_ir, to_proto

    # The evaluator would run a function with its own kernels, and takes no nodes out of order, as ONNX Runtime does.
    inline_functions(model := to_ir(proto))
    for node in list(model.graph.all_nodes()):
        # It never enters a loop that has no condition.
        if node.op_type == "Loop" and len(node.inputs) > 1 and node.inputs[1] is None:
            node.prepend(always := ir.node("Constant", [], {"value": ir.tensor(np.array(True))}))
            node.replace_input_with(1, always.outputs[0])
    normalize(model)
    return to_proto(model), {str(node.name): node.meta.get("name", "") for node in model.graph.all_nodes()}


def _is_sorted(graph: onnx.GraphProto) -> bool:
    places = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    return all(places.get(name, -1) < place for place, node in enumerate(graph.node) for name in node.input)


def repaired_kernels(model: onnx.ModelProto) -> list[type]:
    """The evaluator gives these operators their newest meaning at every opset."""
    kernels: dict[str, Any] = {}
    if opset_of(model) < 13:
        kernels |= dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _flattening_softmax)
    normalizations = [node for node in nodes_in(model) if node.op_type == "BatchNormalization"]
    if opset_of(model) < 14 and all(len(node.output) == 1 for node in normalizations):
        kernels["BatchNormalization"] = _batch_normalization
    return [type(name, (OpRun,), {"op_domain": "", "_run": kernel}) for name, kernel in kernels.items()]


def _flattening_softmax(self: OpRun, values: np.ndarray, **defaults: Any) -> tuple[np.ndarray]:
    """Before opset 13, all the axes from `axis` on count as one, and `axis` is 1 unless it is given."""
    axis = next((entry.i for entry in self.onnx_node.attribute if entry.name == "axis"), 1)
    if values.size == 0:
        return (values,)
    rows = values.reshape(*values.shape[:axis], -1).astype(float)
    shifted = rows - rows.max(-1, keepdims=True)
    result = shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))
    if self.onnx_node.op_type == "Softmax":
        result = np.exp(result)
    elif self.onnx_node.op_type == "Hardmax":
        result = np.arange(rows.shape[-1]) == rows.argmax(-1, keepdims=True)
    return (result.reshape(values.shape).astype(values.dtype),)


def _batch_normalization(self: OpRun, values: np.ndarray, *statistics: np.ndarray, **attributes: Any) -> Any:
    """With one output it is in inference mode, whatever its momentum."""
    scale, bias, mean, variance = (each.reshape(-1, *[1] * (values.ndim - 2)) for each in statistics)
    return ((scale * (values - mean) / np.sqrt(variance + attributes["epsilon"]) + bias).astype(values.dtype),)
