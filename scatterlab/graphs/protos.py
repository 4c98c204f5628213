"""The little that is read straight from protobuf, so that exporting and running a Call never load onnx-ir.

Nothing here follows a value from one node to another. Code that does so takes `runnable.ir`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.call import Call
from scatterlab.calls.operation import OPERATIONS
from scatterlab.errors import ScatterError

SCATTER_BUILDERS = {operation.node: name for name, operation in OPERATIONS.items() if operation.node} | {
    "Scatter": "scatter_elements"
}


OPSETS = tuple(range(11, onnx.defs.onnx_opset_version() + 1))


@functools.cache
def ir_version_for(opset: int) -> int:
    """The oldest IR version that supports this opset, so that runtimes as old as the opset can load the model."""
    return onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def graphs_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    """The graph and its subgraphs, at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type in (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS):
                for subgraph in attribute.graphs or [attribute.g]:
                    yield from graphs_in(subgraph)


def nodes_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for root in (model.graph, *model.functions):
        for graph in graphs_in(root):
            yield from graph.node


def name_nodes(model: onnx.ModelProto) -> None:
    """Give each node a name of its own, in place. Runtimes report placement by name."""
    given, taken = {node.name for node in nodes_in(model)}, {""}
    for number, node in enumerate(nodes_in(model)):
        if node.name in taken:
            node.name = f"{node.op_type}_{number}"
            while node.name in given:
                node.name += "_"
        taken.add(node.name)


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer to fall back on."""
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in initialized]


def declared_dtype(entry: onnx.ValueInfoProto) -> np.dtype:
    if not entry.type.tensor_type.elem_type:
        raise ScatterError(f"{entry.name!r} is not a tensor, and only tensors can be given.")
    return onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)


def declared_shape(entry: onnx.ValueInfoProto) -> list[int | str] | None:
    """Each size, or its symbol, or "?". None where even the rank is open."""
    if not entry.type.tensor_type.HasField("shape"):
        return None
    sizes = entry.type.tensor_type.shape.dim
    return [s.dim_value if s.HasField("dim_value") and s.dim_value >= 0 else s.dim_param or "?" for s in sizes]


def call_from_node(node: onnx.NodeProto, inputs: Sequence[np.ndarray | None]) -> Call:
    """A scatter node with its inputs, as a Call that may break its rules."""
    values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    arrays = [None if array is None else np.asarray(array) for array in inputs]
    return OPERATIONS[SCATTER_BUILDERS[node.op_type]].builder(*arrays, **attributes, check=False)
