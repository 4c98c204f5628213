"""What a model says of its shapes, and no runtime holds it to.

A runtime checks each input's rank and fixed sizes. It does not check `value_info`, or that axes of one name have one
length, and an input's default may be replaced. Tools that edit a graph often leave these as they were.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from scatterlab.graphs.inputs import dynamic_axes
from scatterlab.graphs.protos import fed_inputs, graphs_in


def remove_claims(model: onnx.ModelProto) -> None:
    """In place. Dtypes stay, since a runtime refuses a model in which they are wrong."""
    names = set[str]()
    for entry in model.graph.input:
        for axis, size in enumerate(entry.type.tensor_type.shape.dim):
            if size.dim_param and size.dim_param in names:
                size.dim_param = f"{entry.name}[{axis}]"
            names.add(size.dim_param)
    inputs = {entry.name for entry in model.graph.input}
    if model.ir_version >= 4:
        for place in reversed(range(len(model.graph.initializer))):
            if model.graph.initializer[place].name in inputs:
                del model.graph.initializer[place]
    for entry in _declarations(model):
        kind = entry.type
        while kind.WhichOneof("value") in ("sequence_type", "optional_type"):
            kind = getattr(kind, kind.WhichOneof("value")).elem_type
        if kind.HasField("tensor_type"):
            kind.tensor_type.ClearField("shape")


def _declarations(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """Those of the values between the model's inputs and its outputs."""
    entries = []
    for graph in graphs_in(model.graph):
        given = {each.name for each in (*graph.initializer, *graph.input)}
        entries += [entry for entry in graph.value_info if entry.name not in given]
        for node in graph.node:
            for subgraph in (attribute.g for attribute in node.attribute):
                # A runtime gives a loop's counter and condition the rank that they declare.
                entries += [*subgraph.input[2 if node.op_type == "Loop" else 0 :], *subgraph.output]
    return entries


def claims_of(model: onnx.ModelProto) -> list[str]:
    """Each as a sentence."""
    shared = [symbol for symbol, places in dynamic_axes(model).items() if len(places) > 1]
    claims = [f"Axes of one name have one length ({', '.join(shared)})."] if shared else []
    if any(entry.type.tensor_type.HasField("shape") for entry in _declarations(model)):
        claims.append("The shapes that the model declares for its inner values hold.")
    if claims and model.ir_version >= 4 and len(fed_inputs(model)) < len(model.graph.input):
        claims.append("Inputs that have a default keep it.")
    return claims


def supports_claims(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> bool:
    """Whether these are the shapes of all of the model's inputs, and give axes of one name one length."""
    if not all(entry.name in shapes for entry in fed_inputs(model)):
        return False
    return all(len({shapes[name][axis] for name, axis in places}) == 1 for places in dynamic_axes(model).values())
