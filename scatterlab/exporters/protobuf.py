"""The builder that writes an ONNX model directly."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from scatterlab.exporters.graph import element_type
from scatterlab.exporters.values import Body, Branch, Value, emit
from scatterlab.graphs.protos import ir_version_for

_OUTPUT = "out"


def build_model(name: str, inputs: Sequence[Value], result: Value, opset: int) -> onnx.ModelProto:
    model = onnx.ModelProto(ir_version=ir_version_for(opset), producer_name="scatterlab")
    model.opset_import.add(domain="", version=opset)
    model.graph.name = name
    builder = _ModelBuilder(model.graph, inputs)
    produced = emit(result, builder, builder.handles)
    if model.graph.node and model.graph.node[-1].output[-1] == produced:
        model.graph.node[-1].output[-1] = _OUTPUT
    else:
        why = "The result is this array as it stands, since nothing else is left to write."
        model.graph.node.add(
            op_type="Identity", name="Identity_out", input=[produced], output=[_OUTPUT], doc_string=why
        )
    builder.declare(model.graph.output, _OUTPUT, result)
    return model


def build_nodes(results: Mapping[str, Value], taken: set[str]) -> onnx.GraphProto:
    """Nodes and constants that give these values under these names, to be added to a model that has `taken` names.

    An input stands for the value of that name in the model. The new names are added to `taken`.
    """
    graph = onnx.GraphProto()
    builder = _ModelBuilder(graph, (), taken)
    for name, result in results.items():
        produced = emit(result, builder, builder.handles)
        if graph.node and graph.node[-1].output[-1] == produced and produced not in results:
            graph.node[-1].output[-1] = name
            builder.handles = {value: name if was == produced else was for value, was in builder.handles.items()}
        else:
            label = builder.unique(f"Identity_{name}")
            graph.node.add(op_type="Identity", name=label, input=[produced], output=[name], doc_string=result.why)
    return graph


class _ModelBuilder:
    def __init__(self, graph: onnx.GraphProto, inputs: Sequence[Value], taken: set[str] | None = None) -> None:
        self._graph, self._body = graph, onnx.GraphProto()
        self._branch: onnx.GraphProto | None = None
        self.handles = {value: value.name for value in inputs}
        self._names = {_OUTPUT, *self.handles.values()} if taken is None else taken
        self._constants: dict[Any, str] = {}
        self._symbols = {
            size: f"{value.name}_size_{axis}"
            for value in inputs
            for axis, size in enumerate(value.shape)
            if isinstance(size, Value)
        }
        for value in inputs:
            self.declare(graph.input, value.name, value)

    def declare(self, entries: Any, name: str, value: Value) -> None:
        tensor = entries.add(name=name).type.tensor_type
        tensor.elem_type = element_type(value.dtype)
        tensor.shape.SetInParent()
        for size in value.shape:
            if isinstance(size, int):
                tensor.shape.dim.add(dim_value=size)
            else:
                tensor.shape.dim.add(dim_param=self._symbols.get(size))

    def unique(self, wanted: str) -> str:
        name, number = wanted, 1
        while name in self._names:
            number += 1
            name = f"{wanted}_{number}"
        self._names.add(name)
        return name

    def constant(self, value: Value) -> str:
        array: Any = value.constant
        raw = np.ascontiguousarray(array).view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False).tobytes()
        key = (value.name, array.dtype, array.shape, raw)
        if key not in self._constants:
            name = self._constants[key] = self.unique(value.name)
            self._graph.initializer.add(
                name=name, data_type=element_type(array.dtype), dims=array.shape, raw_data=raw, doc_string=value.why
            )
        return self._constants[key]

    def node(self, value: Value, inputs: list[str | None]) -> str:
        if value.operator == "Input":
            return value.name
        attributes = [self._attribute(name, setting) for name, setting in value.attributes.items()]
        outputs = [self.unique(name) for name in (*value.unused_outputs, value.name)]
        (self._body if value.in_loop else self._branch or self._graph).node.add(
            op_type=value.operator,
            name=self.unique(f"{value.operator}_{outputs[-1]}"),
            input=[name or "" for name in inputs],
            output=outputs,
            attribute=attributes,
            doc_string=value.why,
        )
        return outputs[-1]

    def _attribute(self, name: str, setting: Any) -> onnx.AttributeProto:
        if isinstance(setting, int):
            return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INT, i=setting)
        if isinstance(setting, Body):
            body = self._body = onnx.GraphProto(name=self.unique("round_body"))
            for value in setting.inputs:
                self.handles[value] = self.unique(value.name)
                self.declare(body.input, self.handles[value], value)
            for value in setting.outputs:
                self.declare(body.output, emit(value, self, self.handles), value)
            setting = body
        if isinstance(setting, Branch):
            setting = self._built_branch(name, setting)
        return onnx.helper.make_attribute(name, setting)

    def _built_branch(self, name: str, branch: Branch) -> onnx.GraphProto:
        for value in branch.outer:
            emit(value, self, self.handles)
        graph = self._branch = onnx.GraphProto(name=self.unique(name))
        # Nothing outside a branch can read its values, so their handles are not kept.
        self.declare(graph.output, emit(branch.result, self, dict(self.handles)), branch.result)
        self._branch = None
        return graph
