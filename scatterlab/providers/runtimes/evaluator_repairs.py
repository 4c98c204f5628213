"""Where ONNX's evaluator departs from ONNX's specification, or takes less than runtimes do.

It is the baseline for whole models, so each of these would make a right runtime look wrong.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference.op_run import OpRun

from scatterlab.graphs.protos import graphs_in, nodes_in, opset_of

_ALWAYS = "scatterlab: always true"


def repaired(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model that means the same. The given one may be changed."""
    for graph in graphs_in(model.graph):
        # The evaluator never enters a loop that has no condition.
        loops = [node for node in graph.node if node.op_type == "Loop" and len(node.input) > 1 and not node.input[1]]
        for loop in loops:
            loop.input[1] = _ALWAYS
        if loops:
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(True), _ALWAYS))
    if _is_sorted(model.graph):
        return model
    # It is slow to load, and few models need it.
    import onnx_ir

    # Some converters leave nodes out of order, and ONNX Runtime takes them so.
    held = onnx_ir.from_proto(model)
    held.graph.sort()
    return onnx_ir.to_proto(held)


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
