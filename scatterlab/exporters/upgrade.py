"""Move an ONNX model to a newer opset, replacing the deprecated Scatter."""

from __future__ import annotations

import os

import onnx
from onnx import inliner, version_converter

from scatterlab.errors import ScatterError, UnsupportedError
from scatterlab.exporters.exporter import OPSETS
from scatterlab.exporters.protobuf import ir_version_for
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import graphs_in, opset_of

_DEFAULT_DOMAINS = ("", "ai.onnx")
_SHIELD = "scatterlab.shield"


def upgrade(model: onnx.ModelProto | str | os.PathLike[str], opset: int) -> onnx.ModelProto:
    """A copy of the model at this opset, in which each `Scatter` is a `ScatterElements` with the same `axis`.

    Functions are kept, unless an operator inside one changed its form on the way, in which case they are inlined.

    Args:
        model: An ONNX model, or a path, which is opened with its external data.
        opset: The opset to move to, which cannot be lower than the model's.

    Example:
        >>> old = sl.export(sl.scatter([0.0], 0, [0], [1]), opset=11).model
        >>> sl.upgrade(old, 18).opset_import[0].version
        18
    """
    model = open_model(model)
    current = opset_of(model)
    lowest = max(current, OPSETS[0])
    if not isinstance(opset, int) or not lowest <= opset <= OPSETS[-1]:
        raise UnsupportedError(
            f"opset is {opset!r}, but this model is at {current}, and ScatterElements arrived in 11. "
            f"Choose from {lowest} to {OPSETS[-1]}."
        )
    try:
        if not all(_survives(function, opset) for function in model.functions):
            model = inliner.inline_local_functions(model)
        for function in model.functions:
            _replace_scatter(function)
            set_opset(function, opset)
        if 0 < current < opset:
            _convert(model, opset)
        _replace_scatter(model.graph)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ScatterError(f"ONNX's converter cannot move this model to opset {opset}: {error}") from None
    set_opset(model, opset)
    model.ir_version = max(model.ir_version, ir_version_for(opset))
    return model


def _replace_scatter(root: onnx.GraphProto | onnx.FunctionProto) -> None:
    """The two operators differ only in name, so the inputs and `axis` stay as they are."""
    for node in _nodes(root):
        if node.op_type == "Scatter" and node.domain in _DEFAULT_DOMAINS:
            node.op_type = "ScatterElements"


def set_opset(holder: onnx.ModelProto | onnx.FunctionProto, opset: int) -> None:
    for entry in holder.opset_import:
        if entry.domain in _DEFAULT_DOMAINS:
            entry.version = opset


def _convert(model: onnx.ModelProto, opset: int) -> None:
    """Convert the main graph in place, and put back the notes that the converter drops."""
    shielded = onnx.shape_inference.infer_shapes(model)
    # The converter would rename each Scatter and its output, but it leaves other domains alone.
    shielded.opset_import.add(domain=_SHIELD, version=1)
    for node in _nodes(shielded.graph):
        if node.op_type == "Scatter" and node.domain in _DEFAULT_DOMAINS:
            node.domain = _SHIELD
    converted = version_converter.convert_version(shielded, opset)
    originals = {(tuple(node.output), node.op_type): node for node in _nodes(model.graph)}
    for node in _nodes(converted.graph):
        if node.domain == _SHIELD:
            node.ClearField("domain")
        if not node.metadata_props and (original := originals.get((tuple(node.output), node.op_type))):
            node.metadata_props.extend(original.metadata_props)
    for field in ("node", "initializer", "input", "value_info"):
        del getattr(model.graph, field)[:]
        getattr(model.graph, field).extend(getattr(converted.graph, field))


def _nodes(root: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.NodeProto]:
    return [node for graph in graphs_in(root) for node in graph.node]


def _survives(function: onnx.FunctionProto, opset: int) -> bool:
    """Whether every node of a function means the same at the new opset. The converter does not look inside them."""
    current = opset_of(function)
    nodes = (node for node in _nodes(function) if node.domain in _DEFAULT_DOMAINS)
    return all(
        node.op_type == "Scatter" or _form(node.op_type, current) == _form(node.op_type, opset) for node in nodes
    )


def _form(operator: str, opset: int) -> object:
    """What a node must agree with. New dtypes, and new attributes of the scatters, break no old node."""
    if not onnx.defs.has(operator, opset):
        return None
    schema = onnx.defs.get_schema(operator, opset)
    defaults = {name: str(attribute.default_value) for name, attribute in schema.attributes.items()}
    if operator.startswith("Scatter"):
        defaults.pop("reduction", None)
    # These two changed their meaning and nothing else.
    era = schema.since_version if operator in ("GridSample", "GroupNormalization") else None
    return schema.deprecated, [entry.name for entry in schema.inputs], len(schema.outputs), defaults, era
