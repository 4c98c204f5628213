"""Move an ONNX model to a newer opset, replacing the deprecated Scatter."""

from __future__ import annotations

import os

import onnx
import onnx_ir as ir
from onnx import version_converter

from scatterlab.errors import ScatterError, UnsupportedError
from scatterlab.graphs.editing import inline_functions
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import OPSETS, ir_version_for, opset_of
from scatterlab.graphs.scopes import all_nodes, to_ir, to_proto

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
    proto = open_model(model)
    current = opset_of(proto)
    lowest = max(current, OPSETS[0])
    if not isinstance(opset, int) or not lowest <= opset <= OPSETS[-1]:
        raise UnsupportedError(
            f"opset is {opset!r}, but this model is at {current}, and ScatterElements arrived in 11. "
            f"Choose from {lowest} to {OPSETS[-1]}."
        )
    held = to_ir(proto)
    if not all(_survives(function, opset) for function in held.functions.values()):
        inline_functions(held)
    if 0 < current < opset:
        _convert(held, opset)
    for node in all_nodes(held):
        # The two operators differ only in name, so the inputs and `axis` stay as they are.
        if node.op_type == "Scatter" and node.domain in ("", _SHIELD):
            node.domain, node.op_type = "", "ScatterElements"
    for imports in (held.opset_imports, *(function.opset_imports for function in held.functions.values())):
        imports.pop(_SHIELD, None)
        imports.update({"": opset} if "" in imports else {})
    held.ir_version = max(held.ir_version, ir_version_for(opset))
    return to_proto(held)


def _convert(model: ir.Model, opset: int) -> None:
    """Have ONNX's converter move the main graph, and put back the notes that it drops."""
    try:
        shielded = to_ir(onnx.shape_inference.infer_shapes(to_proto(model)))
        # The converter would rename each Scatter and its output, but it leaves other domains alone.
        shielded.opset_imports[_SHIELD] = 1
        for node in shielded.graph.all_nodes():
            node.domain = _SHIELD if node.op_identifier()[:2] == ("", "Scatter") else node.domain
        graph = to_ir(version_converter.convert_version(to_proto(shielded), opset)).graph
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise ScatterError(f"ONNX's converter cannot move this model to opset {opset}: {error}") from None
    notes = {(node.outputs[0].name, node.op_type): node.metadata_props for node in model.graph.all_nodes()}
    for node in graph.all_nodes():
        node.metadata_props.update(notes.get((node.outputs[0].name, node.op_type), {}))
    for new, old in zip(graph.outputs, model.graph.outputs):
        new.shape = old.shape
    graph.metadata_props.update(model.graph.metadata_props)
    graph.opset_imports.update(model.opset_imports)
    model.graph = graph


def _survives(function: ir.Function, opset: int) -> bool:
    """Whether every node of a function means the same at the new opset. The converter does not look inside them."""
    current, operators = function.opset_imports.get("", 0), {n.op_type for n in function.all_nodes() if not n.domain}
    return all(_form(operator, current) == _form(operator, opset) for operator in operators - {"Scatter"})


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
