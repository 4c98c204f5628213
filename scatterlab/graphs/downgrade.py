"""Move an ONNX model to an older opset. ONNX's own converter does that for few operators, and for no reduction."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir

from scatterlab.errors import UnsupportedError
from scatterlab.graphs.editing import inline_functions, names_in, remove_unused, splice
from scatterlab.graphs.protos import OPSETS, ir_version_for
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.scopes import to_proto
from scatterlab.graphs.shapes import ShapeInference

#: Gives the nodes that stand for a node at an older opset, under names that are not taken, or else None.
Rebuild = Callable[[ShapeInference, ir.Node, int, set[str]], onnx.GraphProto | None]

#: An operator of these kinds changed its meaning at this opset, and kept its inputs and attributes.
_CHANGED_MEANING = {"GridSample": 20, "GroupNormalization": 21, "RoiAlign": 16, "DFT": 20}
_DEFINITIONS = "scatterlab.definitions"
_MAX_ROUNDS = 4


def downgrade(model: ir.Model, opset: int, rebuild: Rebuild, *, trusts_claims: bool = True) -> None:
    """In place. Raises UnsupportedError, which names the node, if some operator has no form at this opset."""
    if opset < OPSETS[0]:
        raise UnsupportedError(
            f"Opset {opset} has no ScatterElements or ScatterND. The lowest that works is {OPSETS[0]}."
        )
    inline_functions(model)
    # A newer operator may be defined by others that are newer too, which then need a round of their own.
    for _ in range(_MAX_ROUNDS):
        if missing := [node for node in model.graph.all_nodes() if _is_missing(node, opset)]:
            _replace_by_definitions(model, missing, opset)
    inference, taken, replacements = ShapeInference(model, trusts_claims=trusts_claims), names_in(model), []
    for node in list(model.graph.all_nodes()):
        if node.domain or onnx.defs.get_schema(node.op_type, inference.opset).since_version <= opset:
            continue
        if (new := rebuild(inference, node, opset, taken)) is not None:
            replacements.append(new)
        else:
            _adapt(inference, node, opset)
    splice(model, replacements)
    remove_unused(model)
    model.opset_imports[""], model.ir_version = opset, max(ir_version_for(opset), 4)
    try:
        onnx.shape_inference.infer_shapes(to_proto(model), check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnsupportedError(f"The model has no form at opset {opset}: {str(error).splitlines()[0]}") from None


def refusal(node: ir.Node, opset: int, why: str) -> UnsupportedError:
    return UnsupportedError(f"Node {node.name} ({node.op_type}) has no form at opset {opset}: {why}.")


def _is_missing(node: ir.Node, opset: int) -> bool:
    """CastLike is left out, since it becomes a Cast directly."""
    return not node.domain and node.op_type != "CastLike" and not onnx.defs.has(node.op_type, opset)


def _replace_by_definitions(model: ir.Model, nodes: list[ir.Node], opset: int) -> None:
    """Make each node a call of the function by which ONNX defines its operator, and inline that."""
    inference = ShapeInference(model)
    for number, node in enumerate(nodes):
        schema: Any = onnx.defs.get_schema(node.op_type, inference.opset)
        body = schema.function_body if schema.has_function else None
        with contextlib.suppress(KeyError, ValueError, RuntimeError):
            if body is None and schema.has_context_dependent_function:
                types = [_type_of(inference, value).SerializeToString() for value in node.inputs]
                made = schema.get_context_dependent_function(ir.serde.serialize_node(node).SerializeToString(), types)
                body = onnx.FunctionProto.FromString(made)
        if body is None or not body.node:
            raise refusal(node, opset, "the operator did not exist")
        # A definition names every output of its operator, and may compute only those that the node has.
        wanted = [value for value in node.outputs if value.name]
        outputs = [name for name, value in zip(body.output, node.outputs) if value.name]
        function = ir.serde.deserialize_function(onnx.FunctionProto(input=body.input, output=outputs, node=body.node))
        function.domain, function.name = _DEFINITIONS, f"{node.op_type}_{number}"
        model.functions[function.identifier()] = function
        defaults = (entry.default_value for entry in schema.attributes.values() if entry.default_value.type)
        for default in defaults:
            node.attributes.setdefault(default.name, ir.serde.deserialize_attribute(default))
        call = ir.Node(_DEFINITIONS, function.name, node.inputs, node.attributes.values(), num_outputs=len(wanted))
        assert node.graph is not None
        ir.convenience.replace_nodes_and_values(node.graph, node, [node], [call], wanted, call.outputs)
    inline_functions(model)


def _type_of(inference: ShapeInference, value: ir.Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    element_type = onnx.helper.np_dtype_to_tensor_dtype(inference.dtypes[value])
    return onnx.helper.make_tensor_type_proto(element_type, inference.onnx_shape(value))


def _adapt(inference: ShapeInference, node: ir.Node, opset: int) -> None:
    """Give the node the inputs and attributes that its operator had."""
    if not onnx.defs.has(node.op_type, opset):
        raise refusal(node, opset, "the operator did not exist")
    old, new = (onnx.defs.get_schema(node.op_type, each) for each in (opset, inference.opset))
    if opset < _CHANGED_MEANING.get(node.op_type, 0) <= inference.opset:
        raise refusal(node, opset, "it meant something else then")
    if node.op_type == "Resize" and opset < 13:
        raise refusal(node, opset, "its inputs were not optional then")
    if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
        node.attributes.clear()
        node.attributes.add(ir.AttrTensor("value", tensor))
    for place in range(old.max_input, len(node.inputs)):
        # Many an attribute has become an input, such as the axes of a reduction.
        if node.inputs[place] is not None:
            name, given = new.inputs[place].name, inference.constant(node.inputs[place], 2**12)
            if name not in old.attributes or given is None:
                raise refusal(node, opset, f"its input {name} would have to be a constant attribute")
            if given.size:
                node.attributes.add(ir.convenience.convert_attribute(name, given.tolist()))
    node.resize_inputs(min(len(node.inputs), old.max_input))
    for name in node.attributes.keys() - old.attributes.keys():
        default = new.attributes[name].default_value
        is_default = default.type and node.attributes[name].value == ir.serde.deserialize_attribute(default).value
        if not (is_default or _changes_nothing(inference, node, name)):
            raise refusal(node, opset, f"it had no attribute {name}")
        del node.attributes[name]


def _changes_nothing(inference: ShapeInference, node: ir.Node, name: str) -> bool:
    settings = attributes_of(node)
    if name == "allowzero":
        # It matters only for an empty array, which older opsets cannot reshape freely in any case.
        shape = inference.constant(node.inputs[1])
        return shape is None or 0 not in shape
    if name == "num_outputs":
        sizes = inference.shapes.get(node.inputs[0])
        size = sizes[settings.get("axis", 0)] if sizes else None
        return isinstance(size, int) and size % settings[name] == 0
    if name == "dilations":
        return set(settings[name]) == {1}
    return name == "noop_with_empty_axes" and "axes" in settings
