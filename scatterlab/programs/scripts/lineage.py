"""Tell which of a script's exports an ONNX model was changed from, and which of their ends correspond."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import onnx

from scatterlab.graphs.protos import fed_inputs


def fingerprint(model: onnx.ModelProto) -> bytes:
    """The same for a model that has only been saved and opened again, or had its inner shapes inferred."""
    graph, digest = model.graph, hashlib.sha256()
    for part in (*model.opset_import, *model.functions, *graph.input, *graph.node):
        digest.update(part.SerializeToString())
    for output in graph.output:
        digest.update(f"{output.name} {output.type.tensor_type.elem_type}".encode())
    for tensor in graph.initializer:
        digest.update(f"{tensor.name} {tensor.data_type} {tensor.dims}".encode())
        digest.update(tensor.raw_data or tensor.SerializeToString())
    return digest.digest()


def kinship(changed: onnx.ModelProto, exported: onnx.ModelProto) -> float:
    """How much of an export a model still bears, or 0 for a model that was built apart from it.

    The names of inputs and outputs prove nothing, since a script may give its own model the same ones.
    """
    ours, theirs = _marks(changed), _marks(exported)
    return len(ours & theirs) / len(ours | theirs)


def _marks(model: onnx.ModelProto) -> set[str | bytes]:
    graph = model.graph
    marks: set[str | bytes] = {f"made by {model.producer_name} {model.producer_version}"}
    for node in graph.node:
        if node.name:
            marks |= {node.name, hashlib.sha256(node.SerializeToString()).digest()}
    for tensor in graph.initializer:
        marks.add(hashlib.sha256(tensor.SerializeToString()).digest())
    return marks


def corresponding_ends(changed: onnx.ModelProto, exported: onnx.ModelProto) -> dict[str, str] | None:
    """The export's name for each input and output that still stands for the same thing, though it may be renamed.

    None unless that is so for every input and for some output. The model then computes something else.
    """
    old_values, new_values = _values_in(exported), _values_in(changed)

    def paired(new: Sequence[onnx.ValueInfoProto], old: Sequence[onnx.ValueInfoProto]) -> dict[str, str]:
        old_names = [entry.name for entry in old]
        pairs = {entry.name: entry.name for entry in new if entry.name in old_names}
        fresh = [entry.name for entry in new if entry.name not in old_values]
        gone = [name for name in old_names if name not in new_values]
        return pairs | dict(zip(fresh, gone)) if len(fresh) == len(gone) else pairs

    inputs = paired(fed_inputs(changed), fed_inputs(exported))
    outputs = paired(changed.graph.output, exported.graph.output)
    return inputs | outputs if outputs and len(inputs) == len(fed_inputs(changed)) else None


def _values_in(model: onnx.ModelProto) -> set[str]:
    graph = model.graph
    given = {entry.name for entry in (*graph.input, *graph.initializer)}
    return given | {name for node in graph.node for name in node.output}
