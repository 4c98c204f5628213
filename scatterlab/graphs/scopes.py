"""A model as onnx-ir, in which a value knows its producer, its uses and its graph."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator

import onnx
import onnx_ir as ir

from scatterlab.errors import ScatterError


def to_ir(proto: onnx.ModelProto, folder: str | os.PathLike[str] = "") -> ir.Model:
    """`folder` holds its external data, which is read only when a tensor's values are asked for."""
    try:
        model = ir.serde.deserialize_model(proto)
    except ir.serde.SerdeError as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise ScatterError(f"The model's graph is malformed: {str(cause).splitlines()[0]}") from None
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        ir.external_data.set_base_dir(graph, folder)
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    return ir.serde.serialize_model(model)


def all_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Those of the main graph and of each function, with their subgraphs."""
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        yield from root.all_nodes()


def producer_of(value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node that gives this value, if it is one of these operators."""
    node = None if value is None else value.producer()
    return node if node is not None and not node.domain and node.op_type in operators else None


def subgraphs_of(node: ir.Node) -> list[ir.Graph]:
    graphs: list[ir.Graph] = []
    for attribute in node.attributes.values():
        if not attribute.is_ref() and attribute.type in (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS):
            graphs += [attribute.value] if attribute.type == ir.AttributeType.GRAPH else attribute.value
    return graphs


def nodes_within(node: ir.Node, model: ir.Model) -> Iterator[ir.Node]:
    """The node, and all that run as part of it: those of its subgraphs, and of the function that it calls."""
    yield node
    function = model.functions.get(node.op_identifier())
    for body in (*subgraphs_of(node), *([] if function is None else [function])):
        for inner in body:
            yield from nodes_within(inner, model)


def nodes_that_run(model: ir.Model) -> list[ir.Node]:
    """Every node, apart from those of a function that nothing calls."""
    return list(dict.fromkeys(inner for node in model.graph for inner in nodes_within(node, model)))


def dtypes_in(model: ir.Model) -> list[str]:
    """Every dtype that the model computes in, as far as its graph says."""
    values = (
        value for graph in model.graphs() for value in (*graph.inputs, *graph.outputs, *graph.initializers.values())
    )
    settings = [each for node in all_nodes(model) for each in node.attributes.values() if not each.is_ref()]
    dtypes = {value.dtype for value in values} | {ir.DataType(each.value) for each in settings if each.name == "to"}
    dtypes |= {each.value.dtype for each in settings if each.type == ir.AttributeType.TENSOR}
    return [dtype.numpy().name for dtype in dtypes if dtype]


def compared_constants(model: ir.Model) -> list[float]:
    """The numbers that the model compares values with, apart from those that it compares sizes with."""
    numbers: list[float] = []
    for node in all_nodes(model):
        operands = [value for value in node.inputs if value is not None]
        if node.op_type.startswith(("Equal", "Less", "Greater")) and not any(map(_is_a_size, operands)):
            for value in operands:
                source = cast.inputs[0] if (cast := producer_of(value, "Cast", "CastLike")) else value
                if source and (tensor := ir.convenience.get_const_tensor(source)) is not None and tensor.size == 1:
                    numbers += [float(tensor.numpy().item())] if tensor.dtype != ir.DataType.STRING else []
    return [number for number in numbers if math.isfinite(number)]


def _is_a_size(value: ir.Value | None) -> bool:
    while node := producer_of(value, "Gather", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Concat", "Cast"):
        value = node.inputs[0]
    return producer_of(value, "Shape", "Size") is not None


def values_read(node: ir.Node) -> list[ir.Value]:
    """The node's inputs, and the values that its subgraphs take from outside."""
    read = [value for value in node.inputs if value is not None]
    for graph in subgraphs_of(node):
        inner = (*(value for each in graph for value in values_read(each)), *graph.outputs)
        read += [value for value in inner if value.graph is not graph]
    return list(dict.fromkeys(read))


def upstream(values: Iterable[ir.Value]) -> set[ir.Value]:
    """These values, and all that they are computed from."""
    found, waiting = set[ir.Value](), list(values)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += [] if (producer := value.producer()) is None else values_read(producer)
    return found


def nodes_behind(value: ir.Value, model: ir.Model) -> list[ir.Node]:
    """Every node that may take part in computing this value, at any depth."""
    producers = {each.producer() for each in upstream([value])}
    return [inner for node in producers if node is not None for inner in nodes_within(node, model)]
