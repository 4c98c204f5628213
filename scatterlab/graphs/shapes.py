"""Shape inference: each value's dtype and shape, and the contents of those that need no data.

onnx-shape-inference takes `x[:300]` to have 300 entries, and `[n] + [m]` to have `n`. A rewrite must also hold where
those guesses do not, so the rules for symbolic dimensions are our own.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from scatterlab.graphs import dimensions
from scatterlab.graphs.claims import remove_claims
from scatterlab.graphs.dimensions import Shape, Size, SymbolicDimension, is_static
from scatterlab.graphs.draws import is_random
from scatterlab.graphs.protos import declared_shape
from scatterlab.graphs.scatters import attributes_of, is_scatter
from scatterlab.graphs.scopes import subgraphs_of, to_ir, to_proto

#: Constants up to the first size may decide a shape. None past the second is ever computed or read from disk.
_MAX_IN_A_SHAPE, _MAX_COMPUTED = 64, 2**25
_MOVES = ("Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Expand")
_ARITHMETIC: dict[str, Any] = {
    "Mul": dimensions.times,
    "Div": dimensions.divided,
    "Add": dimensions.plus,
    "Equal": dimensions.equal,
}


def inferred_by_onnx(model: ir.Model, trusts_claims: bool) -> dict[ir.Value, ir.Value]:
    """For each value, a copy with the type and shape that ONNX's own inference gives it."""
    proto = to_proto(model)
    if not trusts_claims:
        remove_claims(proto)
    given = {entry.name: entry.type for entry in proto.graph.input}
    for output in proto.graph.output:
        # Exporters declare the example's sizes for outputs that are really dynamic.
        if output.name in given:
            output.type.CopyFrom(given[output.name])
        elif output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        proto = onnx.shape_inference.infer_shapes(proto)
    copies: dict[ir.Value, ir.Value] = {}
    for graph, typed in zip(model.graphs(), to_ir(proto).graphs()):
        copies |= dict(zip(graph.inputs, typed.inputs)) | {value: value for value in graph.initializers.values()}
        copies |= {value: twin for node, other in zip(graph, typed) for value, twin in zip(node.outputs, other.outputs)}
    return copies


class ShapeInference:
    """For the main graph and its subgraphs, whose nodes must be in order."""

    def __init__(
        self, model: ir.Model, given: Mapping[str, int] | None = None, otherwise: int = 0, *, trusts_claims: bool = True
    ) -> None:
        """With `otherwise`, each symbolic dimension is a number: the one that is `given` for it, or else that.

        Without `trusts_claims`, it knows only what the operators and the inputs' fixed sizes force.
        """
        self.model, self.opset = model, model.opset_imports.get("", 0)
        self.dtypes: dict[ir.Value | None, np.dtype] = {}
        self.shapes: dict[ir.Value | None, Shape] = {}
        #: The values that follow from constants and shapes alone.
        self.fixed: set[ir.Value | None] = set()
        self._given, self._otherwise = given or {}, otherwise
        self._contents: dict[ir.Value, np.ndarray | None] = {}
        #: These stand in wherever our rules give nothing.
        self._declared = inferred_by_onnx(model, trusts_claims)
        self._opsets = [onnx.helper.make_opsetid(*pair) for pair in model.opset_imports.items()]
        self._visit_graph(model.graph, {})

    def onnx_shape(self, value: ir.Value | None) -> list[int | str] | None:
        """A value's shape as ONNX declares one, with a text for each symbolic size. None if its rank is not known."""
        shape = self.shapes.get(value)
        return None if shape is None else [size if isinstance(size, int) else str(size) for size in shape]

    def substituted(self, given: Mapping[str, int], otherwise: int) -> ShapeInference:
        """With a number for each symbol in `shapes`. Much quicker than inferring anew, but the sizes may not fit."""
        number = functools.cache(lambda size: dimensions.evaluated(size, lambda symbol: given.get(symbol, otherwise)))
        sized = copy.copy(self)
        sized.shapes = {value: tuple(map(number, shape)) for value, shape in self.shapes.items()}
        return sized

    def _visit_graph(self, graph: ir.Graph, input_shapes: Mapping[ir.Value, Any]) -> None:
        for value in graph.inputs:
            self._note(value, None, input_shapes.get(value))
        for value in graph.initializers.values():
            # A constant that is an input too is only a default, unless the format is so old that it had to be one.
            if value.const_value is not None and (not value.is_graph_input() or self.model.ir_version < 4):
                self.fixed.add(value)
                self._note(value, value.const_value.dtype, list(value.const_value.shape.numpy()))
        for node in graph:
            self._visit(node, dict(zip(node.outputs, self._visit_subgraphs(node))))

    def _visit_subgraphs(self, node: ir.Node) -> list[Any]:
        """Returns what they show of the shapes of the node's outputs."""
        subgraphs = subgraphs_of(node)
        if node.op_type == "Loop" and subgraphs and not node.domain:
            return self._visit_loop(node, subgraphs[0])
        for subgraph in subgraphs:
            self._visit_graph(subgraph, {})
        if node.op_type != "If" or node.domain or len(subgraphs) != 2:
            return []
        if (condition := self.constant(node.inputs[0])) is not None:
            subgraphs = [attributes_of(node)["then_branch" if condition.all() else "else_branch"]] * 2
        pairs = zip(*(graph.outputs for graph in subgraphs))
        return [dimensions.shared(self.shapes.get(one), self.shapes.get(other)) for one, other in pairs]

    def _visit_loop(self, node: ir.Node, body: ir.Graph) -> list[Any]:
        """A carried value keeps each size that the body hands on as it got it. The others are given up in turn."""
        carried = [dimensions.shared(self.shapes.get(value), self.shapes.get(value)) for value in node.inputs[2:]]
        while True:
            for value in (*body.inputs, *(value for inner in body.all_nodes() for value in inner.outputs)):
                self.shapes.pop(value, None)
                self._contents.pop(value, None)
            self._visit_graph(body, dict(zip(body.inputs[2:], carried)))
            kept = [dimensions.shared(shape, self.shapes.get(end)) for shape, end in zip(carried, body.outputs[1:])]
            if kept == carried:
                return kept
            carried = kept

    def _symbol(self, name: str) -> Size:
        return self._given.get(name, self._otherwise) if self._otherwise else SymbolicDimension((name,))

    def _note(self, value: ir.Value, element_type: int | None, shape: list[Any] | None) -> None:
        declared = self._declared.get(value, value)
        is_tensor = isinstance(declared.type, ir.TensorType)
        if element_type := element_type or (declared.dtype if is_tensor else None):
            self.dtypes[value] = onnx.helper.tensor_dtype_to_np_dtype(element_type)
        stated = list(declared.shape) if is_tensor and declared.shape is not None else None
        if shape is None and stated is None:
            return
        shape = [None] * len(stated or ()) if shape is None else shape
        others: list[Any] = stated if stated and len(stated) == len(shape) else [None] * len(shape)

        def settled(axis: int, size: Size | None, other: Any) -> Size:
            if size is not None:
                return self._symbol(str(size)) if self._otherwise and not isinstance(size, int) else size
            if isinstance(other, int) and other >= 0:
                return other
            return self._symbol(getattr(other, "value", None) or f"{value.name}[{axis}]")

        self.shapes[value] = tuple(settled(axis, *pair) for axis, pair in enumerate(zip(shape, others)))

    def _visit(self, node: ir.Node, from_subgraphs: Mapping[ir.Value, Any]) -> None:
        if node.op_type == "Constant" and (tensor := ir.convenience.get_const_tensor(node.outputs[0])) is not None:
            self.fixed.add(node.outputs[0])
            self._note(node.outputs[0], tensor.dtype, list(tensor.shape.numpy()))
            return
        is_plain = not (node.domain or is_random(node) or subgraphs_of(node))
        inputs = [value for value in node.inputs if value is not None]
        if is_plain and (node.op_type in ("Shape", "Size") or self.fixed.issuperset(inputs)):
            self.fixed.update(node.outputs)
        inferred = self._by_onnx_rule(node, inputs) if is_plain else {}
        for value in node.outputs:
            element_type, shape = inferred.get(value.name, (None, from_subgraphs.get(value)))
            ours = self._decided_by_contents(node) if is_plain and value is node.outputs[0] else None
            self._note(value, element_type, shape if ours is None else ours)
        if _is_counted(node) and (known := self.constant(node.outputs[0], _MAX_COMPUTED)) is not None:
            self.shapes[node.outputs[0]] = known.shape

    def _by_onnx_rule(self, node: ir.Node, inputs: list[ir.Value]) -> dict[str | None, tuple[int, Any]]:
        """ONNX's own rule for one node, given our shapes of its inputs."""
        if not all(value in self.dtypes for value in inputs):
            return {}
        symbols = {str(size): size for value in inputs for size in self.shapes.get(value, ())}
        types, data = {}, {}
        for value in inputs:
            shape, element_type = self.onnx_shape(value), onnx.helper.np_dtype_to_tensor_dtype(self.dtypes[value])
            types[str(value.name)] = onnx.helper.make_tensor_type_proto(element_type, shape)
            if shape is not None and len(shape) < 2 and (numbers := self.constant(value)) is not None:
                data[str(value.name)] = onnx.numpy_helper.from_array(numbers)
        try:
            schema, proto = onnx.defs.get_schema(node.op_type, self.opset), ir.serde.serialize_node(node)
            found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, None, self._opsets)
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        shapes = {name: declared_shape(onnx.ValueInfoProto(type=kind)) for name, kind in found.items()}
        return {
            name: (
                found[name].tensor_type.elem_type,
                shape and [size if isinstance(size, int) else symbols.get(size) for size in shape],
            )
            for name, shape in shapes.items()
        }

    def _decided_by_contents(self, node: ir.Node) -> list[Size | None] | None:
        shape = self.shapes.get(node.inputs[0]) if node.inputs else None
        takes_a_shape = node.op_type in ("Reshape", "Expand", "ConstantOfShape")
        if takes_a_shape and (wanted := self.listed(node.inputs[-1])) is not None:
            if node.op_type == "Reshape":
                return dimensions.reshaped(shape, wanted, bool(attributes_of(node).get("allowzero")))
            if node.op_type == "ConstantOfShape":
                return wanted
            return None if shape is None else dimensions.broadcast(shape, wanted)
        if node.op_type == "Range" and self.listed(node.inputs[0]) == [0] and self.listed(node.inputs[2]) == [1]:
            (stop,) = self.listed(node.inputs[1]) or [None]
            return [stop] if isinstance(stop, SymbolicDimension) else None
        if node.op_type == "Slice" and shape is not None and (bounds := self.bounds(node)) is not None:
            return [dimensions.sliced(size, *bounds[a]) if a in bounds else size for a, size in enumerate(shape)]
        return None

    def bounds(self, node: ir.Node) -> dict[int, tuple[Any, Any, Any]] | None:
        """A Slice's start, stop and step on each axis. A bound that is not known is a text that stands for it."""
        data, start, stop, axis, step = [*node.inputs, *[None] * 4][:5]
        starts, stops = self.listed(start), self.listed(stop)
        if starts is None or stops is None or not self.shapes.get(data):
            return None
        axes = list(range(len(starts))) if axis is None else self.listed(axis)
        steps = [1] * len(starts) if step is None else self.listed(step)
        if axes is None or steps is None or not is_static(axes):
            return None
        names = [value and value.name for value in (start, stop, step)]
        return {
            number % len(self.shapes[data]): tuple(
                f"{name}[{place}]" if bound is None else bound for name, bound in zip(names, triple)
            )
            for place, (number, *triple) in enumerate(zip(axes, starts, stops, steps))
        }

    def listed(self, value: ir.Value | None) -> list[Any] | None:
        """The elements of a small integer value, with None for each that is not known."""
        shape = self.shapes.get(value)
        if shape is None or not is_static(shape) or self.dtypes.get(value, np.dtype(float)).kind != "i":
            return None
        if (array := self._contents_of(value, _MAX_IN_A_SHAPE)) is not None:
            return array.reshape(-1).tolist()
        return [None] * math.prod(shape) if math.prod(shape) <= _MAX_IN_A_SHAPE else None

    def constant(self, value: ir.Value | None, max_size: int = _MAX_IN_A_SHAPE) -> np.ndarray | None:
        """The value's contents, if they are the same in every run."""
        array = self._contents_of(value, max_size)
        return None if array is None or array.dtype == object else array

    def _contents_of(self, value: ir.Value | None, max_size: int = _MAX_COMPUTED) -> np.ndarray | None:
        """An array of objects, if some of its elements are symbolic dimensions."""
        if value is None or value not in self.fixed:
            return None
        shape = self.shapes.get(value)
        if not (
            _is_counted(value.producer()) or (shape is not None and is_static(shape) and math.prod(shape) <= max_size)
        ):
            return None
        if value not in self._contents:
            try:
                self._contents[value] = self._computed(value)
            except Exception:
                # The evaluator lacks the operator, or the model is invalid. Either way the contents are not known.
                self._contents[value] = None
        return self._contents[value]

    def _computed(self, value: ir.Value) -> np.ndarray | None:
        if (tensor := ir.convenience.get_const_tensor(value)) is not None:
            return np.array(tensor.numpy())
        node: Any = value.producer()
        if node.op_type in ("Shape", "Size"):
            shape, settings = self.shapes[node.inputs[0]], attributes_of(node)
            part = list(shape[settings.get("start") : settings.get("end")])
            return self._settled(value, dimensions.product(shape) if node.op_type == "Size" else part)
        inputs: dict[ir.Value, Any] = {each: self._contents_of(each) for each in node.inputs if each is not None}
        if is_scatter(node) or any(array is None for array in inputs.values()):
            return None
        if all(array.dtype != object for array in inputs.values()):
            return self._evaluated(node, inputs)[value.index() or 0]
        return self._settled(value, self._with_symbols(node, inputs))

    def _evaluated(self, node: ir.Node, inputs: dict[ir.Value, np.ndarray]) -> list[np.ndarray]:
        evaluator = ReferenceEvaluator(ir.serde.serialize_node(node), opsets={"": self.opset})
        with np.errstate(all="ignore"):
            outputs: Any = evaluator.run(None, {str(value.name): array for value, array in inputs.items()})
        return [np.asarray(output) for output in outputs]

    def _with_symbols(self, node: Any, inputs: dict[ir.Value, np.ndarray]) -> Any:
        given = [inputs[value].astype(object) for value in node.inputs if value is not None]
        if node.op_type in _ARITHMETIC:
            return np.frompyfunc(_ARITHMETIC[node.op_type], 2, 1)(*given)
        if node.op_type == "Where":
            choose = np.frompyfunc(lambda test, one, other: None if test is None else one if test else other, 3, 1)
            return choose(*given)
        if node.op_type == "Cast" and self.dtypes[node.outputs[0]] in (np.int32, np.int64):
            return given[0]
        if node.op_type == "ReduceProd" and given[0].ndim == 1:
            return np.array(dimensions.product(given[0]), object).reshape(self.shapes[node.outputs[0]])
        if node.op_type not in _MOVES:
            raise NotImplementedError
        # These only move elements, so the evaluator can move each element's number in its place.
        elements: list[Any] = []
        for value in dict.fromkeys(node.inputs if node.op_type == "Concat" else node.inputs[:1]):
            numbers = np.arange(inputs[value].size).reshape(inputs[value].shape) + len(elements)
            elements += inputs[value].reshape(-1).tolist()
            inputs[value] = numbers
        return np.array(elements, object)[self._evaluated(node, inputs)[0]]

    def _settled(self, value: ir.Value, contents: Any) -> np.ndarray:
        array = np.asarray(contents, object)
        return array.astype(self.dtypes[value]) if is_static(array.flat) else array


def _is_counted(node: ir.Node | None) -> bool:
    """Whether only the node's result can tell its size."""
    return node is not None and node.op_type in ("NonZero", "Compress")
