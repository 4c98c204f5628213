"""The helpers with which a lowering, a function that translates one operation to ONNX, builds its nodes.

They track each output's shape, leave out nodes that would do nothing, and hide what differs between opsets. Most take
a `name` for the output, and a sentence, `why`, that becomes the node's doc string.

A size is an int if it is *known* at export time, and otherwise a Value that the graph computes. Arithmetic on known
sizes and on constants is *folded*: done now in NumPy, instead of by nodes. So the same lowering gives a small graph
for static shapes and a general one for dynamic shapes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import cast, is_half
from scatterlab.exporters.values import Size, Sizes, Value

BOOL, INT32, INT64, FLOAT32 = (np.dtype(name) for name in ("bool", "int32", "int64", "float32"))
END = 2**63 - 1

#: We do not fold a node whose output has more elements than this and than each input, as it would bloat the model.
_MAX_FOLDED = 8192
_ARITHMETIC: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_TESTS = ("Equal", "Greater", "Less")

element_type = functools.cache(onnx.helper.np_dtype_to_tensor_dtype)


def computable(dtype: np.dtype) -> np.dtype:
    """A dtype that can hold every value of this one, and in which every opset and runtime can do arithmetic."""
    return FLOAT32 if is_half(dtype) else INT32 if dtype.itemsize < 4 else dtype


def is_known(sizes: Sequence[Size]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def is_single(value: Value | np.ndarray) -> bool:
    """Whether it is certain to have exactly one element. A size that is known only at run time makes this False."""
    return all(size == 1 for size in value.shape)


class Graph:
    def __init__(self, opset: int, *, has_branches: bool = True) -> None:
        self.opset = opset
        #: Whether the builder that will get these values can emit an If.
        self.has_branches = has_branches
        #: The int64 vector already built for each shape, so that we never build the same one twice.
        self._vectors: dict[Sizes, Value] = {}

    def input(self, name: str, dtype: np.dtype, shape: Iterable[object]) -> Value:
        """Each size that is not an int, such as None or a symbol, is read at run time."""
        sizes = [size if isinstance(size, int) else None for size in shape]
        return self._measured(Value("Input", name, "", dtype, ()), sizes)

    def constant(self, values: Any, name: str, dtype: np.dtype | None = None, why: str = "") -> Value:
        array = np.asarray(values, dtype)
        return Value("Constant", name, why, array.dtype, array.shape, constant=array)

    def integers(self, values: Sequence[int], name: str) -> Value:
        return self.constant(values, name, INT64)

    def node(
        self,
        operator: str,
        inputs: Sequence[Value | None],
        name: str,
        why: str,
        dtype: np.dtype,
        shape: Sequence[Size | None],
        fold: Callable[..., Any] | None = None,
        **attributes: Any,
    ) -> Value:
        """Make one node, whose output has this dtype and shape. A size of None is read from the output at run time.

        `fold` is the operator as a NumPy function. If all inputs are constants, its result can replace the node.
        """
        given = [entry for entry in inputs if entry is not None]
        if fold and all(entry.constant is not None for entry in given):
            arrays: Any = [entry.constant for entry in given]
            count = math.prod(size for size in shape if isinstance(size, int))
            if count <= max([_MAX_FOLDED, *(array.size for array in arrays)]):
                with np.errstate(all="ignore"):
                    return self.constant(fold(*arrays), name, dtype, why)
        value = Value(operator, name, why, dtype, (), inputs, attributes, in_loop=any(v.in_loop for v in given))
        return self._measured(value, shape)

    def _measured(self, value: Value, shape: Sequence[Size | None]) -> Value:
        """Give the value this shape, replacing each None by nodes that read that size at run time."""
        if None not in shape:
            value.shape = tuple(shape)  # type: ignore[arg-type]
            return value
        name = value.name
        whole = self.node("Shape", [value], f"{name}_shape", f"Reads the shape of {name}.", INT64, (len(shape),))

        def measure(axis: int) -> Value:
            label, why = f"{name}_size_{axis}", f"Reads the size of {name} along axis {axis}."
            if len(shape) == 1:
                return whole
            if self.opset >= 15:
                return self.node("Shape", [value], label, why, INT64, (1,), start=axis, end=axis + 1)
            return self.gather(whole, self.integers([axis], "axis"), label, why)

        value.shape = tuple(measure(axis) if size is None else size for axis, size in enumerate(shape))
        self._vectors[value.shape] = whole
        return value

    # Sizes

    def vector(self, sizes: Sequence[Size], name: str) -> Value:
        sizes = tuple(sizes)
        if is_known(sizes):
            return self.integers(sizes, name)  # type: ignore[arg-type]
        if sizes not in self._vectors:
            parts = [self.integers([size], "size") if isinstance(size, int) else size for size in sizes]
            self._vectors[sizes] = self.concat(parts, 0, name, "Joins sizes that are known only at run time.")
        return self._vectors[sizes]

    def sizes_in(self, vector: Value) -> Sizes:
        """Split a shape vector into its sizes. This is the inverse of `vector`."""
        count: Any = vector.shape[0]
        why = "Takes one size out of a shape."
        sizes = tuple(self.gather(vector, self.integers([a], "axis"), f"size_{a}", why) for a in range(count))
        self._vectors[sizes] = vector
        return sizes

    def scalar(self, size: Size, name: str) -> Value:
        if isinstance(size, int):
            return self.constant(size, name, INT64)
        return self.reshape(size, (), name, "Makes a scalar of a size.")

    def product(self, sizes: Sequence[Size], name: str) -> Size:
        known = math.prod(size for size in sizes if isinstance(size, int))
        factors = [size for size in sizes if isinstance(size, Value)]
        if not factors:
            return known
        if known != 1:
            factors.append(self.integers([known], "size"))
        return functools.reduce(lambda a, b: self.binary("Mul", a, b, name, "Multiplies sizes together."), factors)

    def broadcast(self, *shapes: Sizes) -> Sizes:
        rank = max(map(len, shapes), default=0)
        columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes))
        return tuple(functools.reduce(self._broadcast_size, column) for column in columns)

    def _broadcast_size(self, left: Size, right: Size) -> Size:
        if left == right or right == 1 or (isinstance(left, int) and left != 1):
            return left
        if isinstance(left, int) or isinstance(right, int):
            return right
        why = "Asks whether this axis broadcasts."
        is_one = self.binary("Equal", left, self.integers([1], "one"), "broadcasts", why)
        return self.where(is_one, right, left, "common_size", "Takes the size that two arrays broadcast to.")

    def range(self, size: Size, name: str, why: str, start: int = 0, step: int = 1) -> Value:
        """`size` integers from `start`, `step` apart. If `size` is not known, `start` must be 0 and `step` 1."""
        stop = start + size * step if isinstance(size, int) else size
        bounds = [self.scalar(start, "start"), self.scalar(stop, "stop"), self.scalar(step, "step")]
        return self.node("Range", bounds, name, why, INT64, (size,), np.arange)

    def assume(self, value: Value, shape: Sizes) -> Value:
        """Relabel the value with a shape that the operation's rules guarantee, so that no node is spent to match it."""
        if len(shape) == value.ndim and not is_known(shape + value.shape):
            return Value("Same", value.name, "", value.dtype, shape, [value])
        return value

    # Moving elements

    def cast(self, value: Value, dtype: np.dtype, why: str) -> Value:
        if value.dtype == dtype:
            return value
        name = f"{value.name.partition('_as_')[0]}_as_{dtype.name}"
        return self.node(
            "Cast", [value], name, why, dtype, value.shape, lambda a: cast(a, dtype), to=element_type(dtype)
        )

    def widen(self, value: Value) -> Value:
        wide = computable(value.dtype)
        return (
            value if wide == value.dtype else self.cast(value, wide, f"Runtimes lack the next step in {value.dtype}.")
        )

    def narrow(self, value: Value, dtype: np.dtype) -> Value:
        return self.cast(value, dtype, "Returns to the data's dtype.")

    def flatten(self, value: Value, name: str, why: str) -> Value:
        if value.ndim == 1:
            return value
        size = self.product(value.shape, "count") if is_known(value.shape) else None
        return self.node("Reshape", [value, self.integers([-1], "flat")], name, why, value.dtype, (size,), _reshaped)

    def reshape(self, value: Value, shape: Sizes, name: str, why: str) -> Value:
        if value.shape == shape:
            return value
        target = self.vector(shape, f"{name}_shape")
        attributes = {}
        if not is_known(shape) or 0 in shape:
            if self.opset >= 14:
                attributes["allowzero"] = 1
            else:
                value = self._matching_zeros(value, target, len(shape))
        return self.node("Reshape", [value, target], name, why, value.dtype, shape, _reshaped, **attributes)

    def _matching_zeros(self, value: Value, target: Value, rank: int) -> Value:
        """Before opset 14, a 0 in Reshape's target copies the input's size, so the input needs a 0 there too."""
        why = "Lets Reshape give an empty array, for which this opset has no allowzero."
        column = self.unsqueeze(self.flatten(value, "column", why), range(1, rank), "column", why)
        ones_and_zeros = self.cast(self.cast(target, BOOL, why), INT64, why)
        return self._expand(column, ones_and_zeros, (None,) * rank, "emptied", why)

    def unsqueeze(self, value: Value, axes: Sequence[int], name: str, why: str) -> Value:
        if not axes:
            return value
        if value.operator == "Unsqueeze" and axes[0] == value.ndim and value.inputs[0]:
            # Merge two consecutive Unsqueeze nodes into one.
            inner = value.attributes.get("axes") or value.inputs[1].constant.tolist()  # type: ignore[union-attr]
            return self.unsqueeze(value.inputs[0], [*inner, *axes], name, why)
        shape = list(value.shape)
        for axis in axes:
            shape.insert(axis, 1)
        return self._with_axes("Unsqueeze", value, list(axes), name, why, shape)

    def squeeze(self, value: Value, axes: Sequence[int], name: str, why: str) -> Value:
        shape = [size for axis, size in enumerate(value.shape) if axis not in axes]
        return self._with_axes("Squeeze", value, list(axes), name, why, shape) if axes else value

    def _with_axes(self, operator: str, value: Value, axes: list[int], name: str, why: str, shape: Any) -> Value:
        def fold(array: np.ndarray, *rest: np.ndarray) -> np.ndarray:
            return array.reshape(shape)

        if self.opset < 13:
            return self.node(operator, [value], name, why, value.dtype, shape, fold, axes=axes)
        return self.node(operator, [value, self.integers(axes, "axes")], name, why, value.dtype, shape, fold)

    def expand(self, value: Value, shape: Sizes, name: str, why: str) -> Value:
        if value.shape == shape:
            return value
        return self._expand(value, self.vector(shape, f"{name}_shape"), shape, name, why)

    def _expand(self, value: Value, target: Value, shape: Sequence[Size | None], name: str, why: str) -> Value:
        # ONNX Runtime has no Expand for bfloat16.
        wide = self.widen(value) if value.dtype.kind == "V" else value
        expanded = self.node("Expand", [wide, target], name, why, wide.dtype, shape, np.broadcast_to)
        return self.narrow(expanded, value.dtype)

    def transpose(self, value: Value, order: Sequence[int], name: str, why: str) -> Value:
        order = list(order)
        if order == sorted(order):
            return value
        shape = [value.shape[axis] for axis in order]
        return self.node("Transpose", [value], name, why, value.dtype, shape, lambda a: a.transpose(order), perm=order)

    def concat(self, parts: Sequence[Value], axis: int, name: str, why: str) -> Value:
        if len(parts) == 1:
            return parts[0]
        lengths: Any = [part.shape[axis] for part in parts]
        shape: list[Size | None] = list(parts[0].shape)
        shape[axis] = sum(lengths) if is_known(lengths) else None
        return self.node(
            "Concat", parts, name, why, parts[0].dtype, shape, lambda *a: np.concatenate(a, axis), axis=axis
        )

    def corner(self, value: Value, shape: Sizes, name: str, why: str) -> Value:
        """Cut the value down to `shape`, keeping the start of each axis: `value[:shape[0], :shape[1], ...]`."""
        if value.shape == shape:
            return value
        inputs = [value, self.integers([0] * len(shape), "starts"), self.vector(shape, f"{name}_shape")]
        return self.node("Slice", inputs, name, why, value.dtype, shape, lambda a, _, ends: a[tuple(map(slice, ends))])

    def slice(self, vector: Value, start: Size, stop: Size, step: Size, name: str, why: str) -> Value:
        bounds = [self.vector([size], label) for size, label in ((start, "start"), (stop, "stop"), (0, "axis"))]
        inputs = [vector, *bounds, self.vector([step], "step")]
        return self.node("Slice", inputs, name, why, vector.dtype, (None,))

    def cut(self, value: Value, axis: int, start: Size, stop: Size, why: str, size: Any = None) -> Value:
        """A slice along one axis of any array. `size` is its length there, if that is known."""
        bounds = [self.vector([bound], label) for bound, label in ((start, "start"), (stop, "stop"), (axis, "axis"))]
        shape = [size if each == axis else old for each, old in enumerate(value.shape)]
        return self.node("Slice", [value, *bounds, self.integers([1], "step")], "part", why, value.dtype, shape)

    def take(self, value: Value, axis: int, index: Value, name: str, why: str) -> Value:
        shape = (*value.shape[:axis], *index.shape, *value.shape[axis + 1 :])
        return self.node("Gather", [value, index], name, why, value.dtype, shape, axis=axis)

    def gather(self, table: Value, index: Value, name: str, why: str) -> Value:
        def fold(array: np.ndarray, entries: np.ndarray) -> np.ndarray:
            return array.take(entries, 0)

        # A constant index out of range is left for the runtime to refuse.
        size, entries = table.shape[0], index.constant
        safe = entries is not None and isinstance(size, int) and bool(((entries >= -size) & (entries < size)).all())
        shape = index.shape + table.shape[1:]
        return self.node("Gather", [table, index], name, why, table.dtype, shape, fold if safe else None)

    def nonzero(self, mask: Value, name: str) -> Value:
        why = f"Lists the positions where {mask.name} is true, one row for each axis."
        return self.node("NonZero", [mask], name, why, INT64, (mask.ndim, None), np.nonzero)

    # Arithmetic

    def binary(self, operator: str, left: Value, right: Value, name: str, why: str) -> Value:
        """An elementwise operator on two values of one dtype. Narrow dtypes are widened, and the result cast back."""
        wide = [left, right] if operator in ("And", "Or") else [self.widen(left), self.widen(right)]
        shape = self.broadcast(left.shape, right.shape) if left.shape != (1,) or right.shape != (1,) else (1,)
        if operator in _TESTS:
            return self.node(operator, wide, name, why, BOOL, shape)
        return self.narrow(
            self.node(operator, wide, name, why, wide[0].dtype, shape, _ARITHMETIC.get(operator)), left.dtype
        )

    def where(self, condition: Value, chosen: Value, otherwise: Value, name: str, why: str) -> Value:
        dtype = chosen.dtype
        # Of the dtypes narrower than 32 bits, ONNX Runtime's Where takes only these two.
        if dtype not in (np.uint8, np.float16):
            chosen, otherwise = self.widen(chosen), self.widen(otherwise)
        if dtype in (np.uint32, np.uint64):
            chosen, otherwise = (
                self.cast(each, INT64, "Where takes no unsigned integers.") for each in (chosen, otherwise)
            )
        shape = self.broadcast(otherwise.shape, chosen.shape, condition.shape)
        return self.narrow(self.node("Where", [condition, chosen, otherwise], name, why, chosen.dtype, shape), dtype)

    def smaller(self, left: Value, right: Value, name: str, why: str) -> Value:
        """The elementwise minimum of sizes. Min takes integers only from opset 12."""
        if self.opset >= 12:
            return self.binary("Min", left, right, name, why)
        return self.where(self.binary("Less", left, right, "is_smaller", why), left, right, name, why)

    def is_nan(self, value: Value, why: str) -> Value:
        return self.node("IsNaN", [value], f"{value.name}_is_nan", why, BOOL, value.shape, np.isnan)


def _reshaped(array: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return array.reshape(shape)
