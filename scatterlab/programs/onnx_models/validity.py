"""The rules that an ONNX model breaks whatever its inputs are."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from scatterlab.graphs.protos import SCATTER_BUILDERS, nodes_in, opset_of
from scatterlab.graphs.weights import sendable


def checker_complaint(model: onnx.ModelProto) -> str | None:
    """Runtimes forgive much that ONNX's checker refuses, so this alone makes no model invalid."""
    try:
        with sendable(model) as sent:
            onnx.checker.check_model(sent)
    except onnx.checker.ValidationError as error:
        return str(error).splitlines()[0]
    return None


def refused_scatters(model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    """For each scatter node that ONNX's checker refuses: its words, and a sentence that names the node."""
    context, opset = onnx.checker.C.CheckerContext(), opset_of(model)
    context.ir_version, context.opset_imports = model.ir_version, {"": opset}
    for node in nodes_in(model):
        if node.op_type not in SCATTER_BUILDERS or node.domain or any(each.ref_attr_name for each in node.attribute):
            continue
        try:
            onnx.checker.check_node(node, context)
        except onnx.checker.ValidationError as error:
            refusal = str(error).splitlines()[0]
            yield refusal, f"node {node.name}: onnx.checker refuses it: {refusal}.{_arrival(node, opset)}"


def _arrival(node: onnx.NodeProto, opset: int) -> str:
    """In which later opset this operator first has all of the node's attributes."""
    schemas = (each for each in onnx.defs.get_all_schemas_with_history() if each.name == node.op_type)
    names = [entry.name for entry in node.attribute]
    first = min((each.since_version for each in schemas if all(name in each.attributes for name in names)), default=0)
    return f" It needs opset {first}, but the model has {opset}." if first > opset else ""
