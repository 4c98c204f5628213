"""Move an ONNX model to an older opset. ONNX's own converter does that for few operators, and for no reduction."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import inliner

from scatterlab.errors import UnsupportedError
from scatterlab.exporters.editing import attributes_of, combine_of, is_scatter, names_in, splice, target_of, tidied
from scatterlab.exporters.exporter import OPSETS
from scatterlab.exporters.graph import END, INT64, Graph
from scatterlab.exporters.lowerings.reductions import FIRST_OPSETS, write
from scatterlab.exporters.protobuf import build_nodes, ir_version_for
from scatterlab.exporters.upgrade import set_opset
from scatterlab.exporters.values import Value
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import declared_dtype, declared_shape, graphs_in, name_nodes, nodes_in, opset_of

#: An operator of these kinds changed its meaning at this opset, and kept its inputs and attributes.
_CHANGED_MEANING = {"GridSample": 20, "GroupNormalization": 21, "RoiAlign": 16, "DFT": 20}
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_MAX_ROUNDS = 4


def downgrade(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy at this opset. Raises UnsupportedError, which names the node, if some operator has no form there."""
    if opset < OPSETS[0]:
        raise UnsupportedError(
            f"Opset {opset} has no ScatterElements or ScatterND. The lowest that works is {OPSETS[0]}."
        )
    model, current = inliner.inline_local_functions(model) if model.functions else open_model(model), opset_of(model)
    # A newer operator may be defined by others that are newer too, which then need a round of their own.
    for _ in range(_MAX_ROUNDS):
        if not any(_is_missing(node, opset) for node in nodes_in(model)):
            break
        model = _replace_nodes(model, _Mover(model, current, opset).defined)
    model = _replace_nodes(model, _Mover(model, current, opset).moved)
    set_opset(model, opset)
    model.ir_version = max(ir_version_for(opset), 4)
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        raise UnsupportedError(f"The model has no form at opset {opset}: {str(error).splitlines()[0]}") from None
    return model


def _is_missing(node: onnx.NodeProto, opset: int) -> bool:
    """CastLike is left out, since it becomes a Cast directly."""
    return node.domain in ("", "ai.onnx") and node.op_type != "CastLike" and not onnx.defs.has(node.op_type, opset)


def _replace_nodes(model: onnx.ModelProto, replace: Callable[[onnx.NodeProto], onnx.GraphProto]) -> onnx.ModelProto:
    name_nodes(model)
    for graph in reversed(list(graphs_in(model.graph))):
        for new in [replace(node) for node in graph.node]:
            splice(graph, new)
    return tidied(model)


class _Mover:
    def __init__(self, model: onnx.ModelProto, current: int, opset: int) -> None:
        self._current, self._opset, self._taken = current, opset, names_in(model)
        self._types: dict[str, onnx.ValueInfoProto] = {}
        self._constants: dict[str, onnx.TensorProto] = {}
        for graph in graphs_in(onnx.shape_inference.infer_shapes(model, data_prop=True).graph):
            self._constants |= {tensor.name: tensor for tensor in graph.initializer}
            for node in graph.node:
                if node.op_type == "Constant" and (tensor := _tensor_of(node)):
                    self._constants[node.output[0]] = tensor
            self._types |= {entry.name: entry for entry in (*graph.input, *graph.output, *graph.value_info)}
        for name, tensor in self._constants.items():
            self._types[name] = onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)

    def _refusal(self, node: onnx.NodeProto, why: str) -> UnsupportedError:
        return UnsupportedError(f"Node {node.name} ({node.op_type}) has no form at opset {self._opset}: {why}.")

    def _value(self, graph: Graph, node: onnx.NodeProto, name: str) -> Value:
        shape = declared_shape(self._types[name]) if name in self._types else None
        if shape is None:
            raise self._refusal(node, f"the rank of {name} is not known")
        return graph.input(name, declared_dtype(self._types[name]), shape)

    def moved(self, node: onnx.NodeProto) -> onnx.GraphProto:
        """The nodes that replace this one. Where it is enough to change the node in place, there are none."""
        if (
            node.domain not in ("", "ai.onnx")
            or onnx.defs.get_schema(node.op_type, self._current).since_version <= self._opset
        ):
            return onnx.GraphProto()
        if (result := self._rebuilt(Graph(self._opset), node)) is not None:
            return build_nodes({node.output[0]: result}, self._taken)
        if not onnx.defs.has(node.op_type, self._opset):
            raise self._refusal(node, "the operator did not exist")
        self._adapt(node)
        return onnx.GraphProto()

    def _rebuilt(self, graph: Graph, node: onnx.NodeProto) -> Value | None:
        settings, why = attributes_of(node), f"Stands for {node.op_type} in a form that opset {self._opset} lacks."
        if (
            is_scatter(node)
            and self._opset < FIRST_OPSETS.get(combine_of(node), 29)
            and node.op_type != "TensorScatter"
        ):
            data, indices, updates = (self._value(graph, node, name) for name in node.input)
            combine, target = combine_of(node), target_of(graph, node, data, indices, updates)
            is_mean, is_partial = combine == "mean", node.op_type != "ScatterND"
            return write(graph, data, target, updates, "add" if is_mean else combine, mean=is_mean, partial=is_partial)
        if node.op_type == "Shape" and settings and self._opset < 15:
            whole = graph.node("Shape", [Value("Input", node.input[0], "", INT64, ())], "shape", why, INT64, (1,))
            return graph.cut(whole, 0, settings.get("start", 0), settings.get("end", END), why, size=1)
        if node.op_type == "CastLike" and self._opset < 15 and node.input[1] in self._types:
            to = self._types[node.input[1]].type.tensor_type.elem_type
            return graph.node("Cast", [Value("Input", node.input[0], "", INT64, ())], "cast", why, INT64, (), to=to)
        if node.op_type in ("Min", "Max") and self._opset < 12 and len(node.input) == 2:
            left, right = (self._value(graph, node, name) for name in node.input)
            if left.dtype.kind == "i":
                test = graph.binary("Less" if node.op_type == "Min" else "Greater", left, right, "is_first", why)
                return graph.where(test, left, right, "chosen", why)
        if node.op_type in _SOFTMAXES and self._opset < 13:
            # Before opset 13 it flattens the axes from `axis` on, which changes nothing only for the last.
            value = self._value(graph, node, node.input[0])
            order, axis = list(range(value.ndim)), settings.get("axis", -1)
            order[axis], order[-1] = order[-1], order[axis]
            last = graph.transpose(value, order, "axis_last", why)
            result = graph.node(node.op_type, [last], "normalised", why, value.dtype, last.shape, axis=value.ndim - 1)
            return graph.transpose(result, order, "restored", why)
        return None

    def _adapt(self, node: onnx.NodeProto) -> None:
        old, new = (onnx.defs.get_schema(node.op_type, opset) for opset in (self._opset, self._current))
        settings = attributes_of(node)
        if self._opset < _CHANGED_MEANING.get(node.op_type, 0) <= self._current:
            raise self._refusal(node, "it meant something else then")
        if node.op_type == "Constant" and (tensor := _tensor_of(node)):
            settings = {"value": tensor}
        for place in range(len(old.inputs), len(node.input)) if old.max_input <= len(old.inputs) else ():
            # Many an attribute has become an input, such as the axes of a reduction.
            name, given = new.inputs[place].name, node.input[place]
            if given and (name not in old.attributes or given not in self._constants):
                raise self._refusal(node, f"its input {name} would have to be a constant attribute")
            if given and (values := onnx.numpy_helper.to_array(self._constants[given]).tolist()) != []:
                settings[name] = values
        del node.input[old.max_input :]
        if node.op_type == "Resize" and self._opset < 13:
            raise self._refusal(node, "its inputs were not optional then")
        if "num_outputs" in settings and (
            shape := declared_shape(self._types.get(node.input[0], onnx.ValueInfoProto()))
        ):
            size, count = shape[settings.get("axis", 0)], settings["num_outputs"]
            if isinstance(size, int) and size % count == 0:
                del settings["num_outputs"]
        for name in settings.keys() - old.attributes.keys():
            default = new.attributes[name].default_value
            is_default = default.type and settings[name] == attributes_of(onnx.NodeProto(attribute=[default]))[name]
            if not (is_default or self._changes_nothing(node, name, settings)):
                raise self._refusal(node, f"it had no attribute {name}")
            del settings[name]
        graphs = [entry for entry in node.attribute if entry.HasField("g")]
        if not graphs:
            del node.attribute[:]
            node.attribute.extend(onnx.helper.make_attribute(name, value) for name, value in settings.items())

    def _changes_nothing(self, node: onnx.NodeProto, name: str, settings: dict[str, Any]) -> bool:
        if name == "allowzero":
            # It matters only for an empty array, which older opsets cannot reshape freely in any case.
            shape = self._constants.get(node.input[1])
            return shape is None or 0 not in onnx.numpy_helper.to_array(shape)
        if name == "dilations":
            return set(settings[name]) == {1}
        return name == "noop_with_empty_axes" and "axes" in settings

    def defined(self, node: onnx.NodeProto) -> onnx.GraphProto:
        """The nodes by which ONNX defines this one, if the older opset lacks its operator."""
        if not _is_missing(node, self._opset):
            return onnx.GraphProto()
        schema: Any = onnx.defs.get_schema(node.op_type, self._current)
        body = schema.function_body if schema.has_function else None
        with contextlib.suppress(KeyError, ValueError, RuntimeError):
            if body is None and schema.has_context_dependent_function:
                types = [
                    (self._types[name].type if name else onnx.TypeProto()).SerializeToString() for name in node.input
                ]
                body = onnx.FunctionProto.FromString(
                    schema.get_context_dependent_function(node.SerializeToString(), types)
                )
        if body is None or not body.node:
            raise self._refusal(node, "the operator did not exist")
        given = {name: entry.default_value for name, entry in schema.attributes.items() if entry.default_value.type}
        given |= {entry.name: entry for entry in node.attribute}
        names = (
            dict.fromkeys(body.input, "")
            | dict(zip(body.input, node.input))
            | {inner: outer for inner, outer in zip(body.output, node.output) if outer}
        )
        new = onnx.GraphProto(node=body.node)
        for each in new.node:
            each.input[:], each.output[:] = (
                [name and names.get(name, f"{node.name}_{name}") for name in side] for side in (each.input, each.output)
            )
            for entry in [entry for entry in each.attribute if entry.ref_attr_name]:
                each.attribute.remove(entry)
                if entry.ref_attr_name in given:
                    each.attribute.append(given[entry.ref_attr_name])
                    each.attribute[-1].name = entry.name
        return new


def _tensor_of(constant: onnx.NodeProto) -> onnx.TensorProto | None:
    ((name, value),) = attributes_of(constant).items()
    if name.startswith(("value_int", "value_float")):
        return onnx.numpy_helper.from_array(np.array(value, "int64" if "int" in name else "float32"))
    return value if name == "value" else None
