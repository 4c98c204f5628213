"""What holds in every run of a graph: each value's dtype and shape, and the contents of those that need no data."""

from __future__ import annotations

import contextlib
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from scatterlab.exporters.editing import attributes_of, is_scatter
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import declared_shape, opset_of
from scatterlab.programs.onnx_models.onnx_program import is_random
from scatterlab.rewriting import sizes
from scatterlab.rewriting.sizes import Free, Shape, Size, is_static

#: Constants up to the first size may decide a shape. None past the second is ever computed or read from disk.
_MAX_IN_A_SHAPE, _MAX_COMPUTED = 64, 2**25
_MOVES = ("Gather", "Slice", "Concat", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Expand")
_ARITHMETIC: dict[str, Any] = {"Mul": sizes.times, "Div": sizes.divided, "Add": sizes.plus, "Equal": sizes.equal}


def facts_of(
    model: onnx.ModelProto, folder: str, given: Mapping[str, int] | None = None, otherwise: int = 0
) -> list[Facts]:
    """The facts of the main graph and of each subgraph. With `otherwise`, each free size is `given` or else that."""
    inferred = open_model(model)
    for output in inferred.graph.output:
        # Exporters declare the example's sizes for outputs that are really free.
        output.type.tensor_type.ClearField("shape")
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        inferred = onnx.shape_inference.infer_shapes(inferred)
    return list(Facts(model, model.graph, inferred.graph, folder, given or {}, otherwise).with_inner())


class Facts:
    def __init__(
        self,
        model: onnx.ModelProto,
        graph: onnx.GraphProto,
        inferred: onnx.GraphProto,
        folder: str,
        given: Mapping[str, int],
        otherwise: int,
        outer: Facts | None = None,
        path: str = "",
    ) -> None:
        """`inferred` is the same graph with ONNX's own shapes, which stand in wherever our rules give none."""
        self.model, self.graph, self.folder, self.path, self.opset = model, graph, folder, path, opset_of(model)
        self._given, self._otherwise = given, otherwise
        self._inner: list[Facts] = []

        def scoped(name: str) -> ChainMap[str, Any]:
            return getattr(outer, name).new_child() if outer else ChainMap()

        self.dtypes: ChainMap[str, np.dtype] = scoped("dtypes")
        self.shapes: ChainMap[str, Shape] = scoped("shapes")
        self.producers: ChainMap[str, onnx.NodeProto] = scoped("producers")
        self.constants: ChainMap[str, onnx.TensorProto] = scoped("constants")
        #: The values that follow from constants and shapes alone.
        self.fixed: ChainMap[str, None] = scoped("fixed")
        self._values: ChainMap[str, np.ndarray | None] = scoped("_values")
        self._declared = {entry.name: entry for entry in (*inferred.output, *inferred.value_info, *inferred.input)}
        inputs = {entry.name for entry in graph.input}
        for entry in graph.input:
            self._note(entry.name, None, None)
        for tensor in graph.initializer:
            # A constant that is an input too is only a default, unless the format is so old that it had to be one.
            if tensor.name not in inputs or model.ir_version < 4:
                self.constants[tensor.name], self.fixed[tensor.name] = tensor, None
                self._note(tensor.name, tensor.data_type, list(tensor.dims))
        for node, twin in zip(graph.node, inferred.node):
            for entry, other in zip(node.attribute, twin.attribute):
                if entry.HasField("g"):
                    place = f"{path} in {entry.name} of {node.name}".strip()
                    self._inner.append(Facts(model, entry.g, other.g, folder, given, otherwise, self, place))
            self._visit(node)

    def with_inner(self) -> Iterator[Facts]:
        yield self
        for inner in self._inner:
            yield from inner.with_inner()

    def onnx_shape(self, name: str) -> list[int | str] | None:
        """A value's shape as ONNX declares one, with a text for each free size. None if its rank is not known."""
        shape = self.shapes.get(name)
        return None if shape is None else [size if isinstance(size, int) else str(size) for size in shape]

    def _free(self, symbol: str) -> Size:
        return self._given.get(symbol, self._otherwise) if self._otherwise else Free((symbol,))

    def _note(self, name: str, element_type: int | None, shape: list[Size | None] | None) -> None:
        declared = self._declared.get(name, onnx.ValueInfoProto())
        if element_type := element_type or declared.type.tensor_type.elem_type:
            self.dtypes[name] = onnx.helper.tensor_dtype_to_np_dtype(element_type)
        stated = declared_shape(declared)
        if shape is None and stated is None:
            return
        shape = [None] * len(stated or ()) if shape is None else shape
        stated = stated if stated and len(stated) == len(shape) else ["?"] * len(shape)

        def settled(axis: int, size: Size | None, other: int | str) -> Size:
            if size is None:
                return other if isinstance(other, int) else self._free(f"{name}[{axis}]" if other == "?" else other)
            return self._free(str(size)) if self._otherwise and isinstance(size, Free) else size

        self.shapes[name] = tuple(settled(axis, *pair) for axis, pair in enumerate(zip(shape, stated)))

    def _visit(self, node: onnx.NodeProto) -> None:
        outputs = [name for name in node.output if name]
        self.producers.update(dict.fromkeys(outputs, node))
        is_plain = not (node.domain or is_random(node) or any(entry.HasField("g") for entry in node.attribute))
        if is_plain and (node.op_type in ("Shape", "Size") or all(name in self.fixed for name in node.input if name)):
            self.fixed.update(dict.fromkeys(outputs))
        inferred = self._inferred(node) if is_plain else {}
        for name in outputs:
            element_type, shape = inferred.get(name, (None, None))
            ours = self._decided_by_values(node) if is_plain and name == outputs[0] else None
            self._note(name, element_type, shape if ours is None else ours)
        if node.op_type in ("NonZero", "Compress") and (known := self.numbers(outputs[0], _MAX_COMPUTED)) is not None:
            self.shapes[outputs[0]] = known.shape

    def _inferred(self, node: onnx.NodeProto) -> dict[str, tuple[int, Any]]:
        """ONNX's own rule for one node, given our shapes of its inputs."""
        names = [name for name in node.input if name]
        if not all(name in self.dtypes for name in names):
            return {}
        free = {str(size): size for name in names for size in self.shapes.get(name, ()) if isinstance(size, Free)}
        types, data = {}, {}
        for name in names:
            shape = self.onnx_shape(name)
            types[name] = onnx.helper.make_tensor_type_proto(
                onnx.helper.np_dtype_to_tensor_dtype(self.dtypes[name]), shape
            )
            if shape is not None and len(shape) < 2 and (numbers := self.numbers(name)) is not None:
                data[name] = onnx.numpy_helper.from_array(numbers)
        try:
            schema = onnx.defs.get_schema(node.op_type, self.opset)
            found = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, None, list(self.model.opset_import)
            )
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return {}
        shapes = {name: declared_shape(onnx.ValueInfoProto(type=kind)) for name, kind in found.items()}
        return {
            name: (
                found[name].tensor_type.elem_type,
                shape and [s if isinstance(s, int) else free.get(s) for s in shape],
            )
            for name, shape in shapes.items()
        }

    def _decided_by_values(self, node: onnx.NodeProto) -> list[Size | None] | None:
        shape = self.shapes.get(node.input[0]) if node.input else None
        if (
            node.op_type in ("Reshape", "Expand", "ConstantOfShape")
            and (wanted := self.listed(node.input[-1])) is not None
        ):
            if node.op_type == "Reshape":
                return sizes.reshaped(shape, wanted, bool(attributes_of(node).get("allowzero")))
            if node.op_type == "ConstantOfShape":
                return wanted
            return None if shape is None else sizes.broadcast(shape, wanted)
        if node.op_type == "Range" and self.listed(node.input[0]) == [0] and self.listed(node.input[2]) == [1]:
            (stop,) = self.listed(node.input[1]) or [None]
            return [stop] if isinstance(stop, Free) else None
        if node.op_type == "Slice" and shape is not None and (bounds := self.bounds(node)) is not None:
            return [sizes.sliced(size, *bounds[axis]) if axis in bounds else size for axis, size in enumerate(shape)]
        return None

    def bounds(self, node: onnx.NodeProto) -> dict[int, tuple[Any, Any, Any]] | None:
        """A Slice's start, stop and step on each axis. A bound that is not known is a text that stands for it."""
        names = [*node.input[1:], "", ""][:4]
        starts = self.listed(names[0]) if len(node.input) > 2 else None
        if starts is None or not self.shapes.get(node.input[0]):
            return None
        stops = self.listed(names[1])
        axes = self.listed(names[2]) if names[2] else list(range(len(starts)))
        steps = self.listed(names[3]) if names[3] else [1] * len(starts)
        if stops is None or axes is None or steps is None or not is_static(axes):
            return None
        return {
            axis % len(self.shapes[node.input[0]]): tuple(
                f"{name}[{place}]" if bound is None else bound for name, bound in zip((*names[:2], names[3]), triple)
            )
            for place, (axis, *triple) in enumerate(zip(axes, starts, stops, steps))
        }

    def listed(self, name: str) -> list[Any] | None:
        """The elements of a small integer value, with None for each that is not known."""
        shape = self.shapes.get(name)
        if shape is None or not is_static(shape) or self.dtypes.get(name, np.dtype(float)).kind != "i":
            return None
        value, count = self.value(name, _MAX_IN_A_SHAPE), math.prod(shape)
        return value.reshape(-1).tolist() if value is not None else [None] * count if count <= _MAX_IN_A_SHAPE else None

    def numbers(self, name: str, most: int = _MAX_IN_A_SHAPE) -> np.ndarray | None:
        """The value, if it is the same in every run."""
        value = self.value(name, most)
        return None if value is None or value.dtype == object else value

    def value(self, name: str, most: int = _MAX_COMPUTED) -> np.ndarray | None:
        """The value, as an array of objects if some of its elements are free sizes."""
        shape = self.shapes.get(name)
        is_counted = name in self.producers and self.producers[name].op_type in ("NonZero", "Compress")
        if name not in self.fixed or not (
            is_counted or (shape is not None and is_static(shape) and math.prod(shape) <= most)
        ):
            return None
        if name not in self._values:
            try:
                self._values[name] = self._computed(name)
            except Exception:
                # The evaluator lacks the operator, or the model is invalid. Either way the value is not known.
                self._values[name] = None
        return self._values[name]

    def _computed(self, name: str) -> np.ndarray | None:
        if name in self.constants:
            return onnx.numpy_helper.to_array(
                onnx.TensorProto.FromString(self.constants[name].SerializeToString()), self.folder
            )
        node = self.producers[name]
        if node.op_type in ("Shape", "Size"):
            shape, settings = self.shapes[node.input[0]], attributes_of(node)
            part = (
                sizes.product(shape)
                if node.op_type == "Size"
                else list(shape[settings.get("start") : settings.get("end")])
            )
            return self._settled(name, np.array(part, object))
        inputs: dict[str, Any] = {each: self.value(each) for each in node.input if each}
        if is_scatter(node) or any(value is None for value in inputs.values()):
            return None
        if all(value.dtype != object for value in inputs.values()):
            return self._evaluated(node, inputs)[list(node.output).index(name)]
        return self._settled(name, self._with_free_sizes(node, inputs))

    def _evaluated(self, node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            outputs: Any = ReferenceEvaluator(node, opsets={"": self.opset}).run(None, inputs)
        return [np.asarray(output) for output in outputs]

    def _with_free_sizes(self, node: onnx.NodeProto, inputs: dict[str, np.ndarray]) -> Any:
        given = [inputs[name].astype(object) for name in node.input if name]
        if node.op_type in _ARITHMETIC:
            return np.frompyfunc(_ARITHMETIC[node.op_type], 2, 1)(*given)
        if node.op_type == "Where":
            return np.frompyfunc(lambda test, one, other: None if test is None else one if test else other, 3, 1)(
                *given
            )
        if node.op_type == "Cast" and self.dtypes[node.output[0]] in (np.int32, np.int64):
            return given[0]
        if node.op_type == "ReduceProd" and given[0].ndim == 1:
            return np.array(sizes.product(given[0]), object).reshape(self.shapes[node.output[0]])
        if node.op_type not in _MOVES:
            raise NotImplementedError
        # These only move elements, so the evaluator can move each element's number in its place.
        elements: list[Any] = []
        for name in dict.fromkeys(node.input if node.op_type == "Concat" else node.input[:1]):
            numbers = np.arange(inputs[name].size).reshape(inputs[name].shape) + len(elements)
            elements += inputs[name].reshape(-1).tolist()
            inputs[name] = numbers
        return np.array(elements, object)[self._evaluated(node, inputs)[0]]

    def _settled(self, name: str, value: Any) -> np.ndarray:
        array = np.asarray(value, object)
        return array.astype(self.dtypes[name]) if is_static(array.flat) else array
