"""Index arrays that count along dynamic axes, as exporters build them for a dynamic batch.

Such an array cannot be computed ahead of a run, but it can be described for every run: a table of numbers, plus
for some axes a multiple of the position along that axis.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.graphs.dimensions import Shape, Size, is_static
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference


@dataclass(frozen=True)
class IndexSlice:
    """Consecutive positions out of `range(within)`."""

    within: Size
    #: Where they begin, as a Slice reads it: a number, or a value that holds one.
    start: int | ir.Value = 0


@dataclass(frozen=True)
class AffineIndex:
    shape: Shape
    #: These arrays have the AffineIndex's rank and broadcast to its shape. Along a dynamic axis, their size is 1.
    table: np.ndarray
    #: For an axis, which positions it counts, and how often each element adds its own.
    counts: dict[int, tuple[IndexSlice, np.ndarray]]

    def moved(self, shape: Shape, axes: Sequence[int | None]) -> AffineIndex:
        """`axes` gives each new axis' old number. The old axes that are left out have size 1."""

        def move(array: np.ndarray) -> np.ndarray:
            kept = [axis for axis in axes if axis is not None]
            ordered = array.transpose(*kept, *(axis for axis in range(array.ndim) if axis not in kept))
            return ordered.reshape([1 if axis is None else array.shape[axis] for axis in axes])

        return AffineIndex(
            shape, move(self.table), {axes.index(a): (each, move(times)) for a, (each, times) in self.counts.items()}
        )

    def broadcast(self, shape: Shape) -> AffineIndex | None:
        extra = len(shape) - len(self.shape)
        if any(size not in (1, other) for size, other in zip(self.shape, shape[extra:])):
            return None
        return self.moved(shape, [*[None] * extra, *range(len(self.shape))])

    def column(self, number: int) -> AffineIndex:
        """One coordinate of each index tuple."""

        def take(array: np.ndarray) -> np.ndarray:
            return array[..., min(number, array.shape[-1] - 1)]

        counts = {axis: (each, take(times)) for axis, (each, times) in self.counts.items() if take(times).any()}
        return AffineIndex(self.shape[:-1], take(self.table), counts)


def regrouped(old: Shape, new: Shape) -> list[int | None] | None:
    """If two shapes differ only in axes of size 1, the old number of each new axis."""
    ours, theirs = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old, new))
    if [old[axis] for axis in ours] != [new[axis] for axis in theirs]:
        return None
    return [dict(zip(theirs, ours)).get(axis) for axis in range(len(new))]


def columns_of(inference: ShapeInference, index: ir.Value | None) -> list[ir.Value | None]:
    """The values that hold one coordinate each of a ScatterND's index tuples. Empty if there are no such values."""
    shape, joined = inference.shapes.get(index), producer_of(index, "Concat")
    is_joined = shape and joined and attributes_of(joined)["axis"] % len(shape) == len(shape) - 1
    parts = list(joined.inputs) if joined and is_joined else [index]
    return parts if all(inference.shapes.get(part, ())[-1:] == (1,) for part in parts) else []


def is_last_position(inference: ShapeInference, value: ir.Value | None, size: Size) -> bool:
    """Whether every element is `size - 1`, which names the same cell as -1."""
    while node := producer_of(value, "Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand"):
        value = node.inputs[0]
    node = producer_of(value, "Add", "Sub")
    operands = [inference.listed(each) for each in node.inputs] if node else []
    return operands in ([[[size], [1]]] if node and node.op_type == "Sub" else [[[size], [-1]], [[-1], [size]]])


def affine_index_of(inference: ShapeInference, value: ir.Value | None) -> AffineIndex | None:
    shape, node = inference.shapes.get(value), producer_of(value, *_RULES)
    if shape is None or inference.dtypes.get(value) not in (np.int32, np.int64):
        return None
    # The rules come first because they leave a broadcast table small.
    index = _RULES[node.op_type](inference, node, shape) if node else None
    if index is None and (numbers := inference.constant(value, 2**25)) is not None:
        return AffineIndex(numbers.shape, numbers.astype(np.int64), {})
    return index


def _relabelled(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    index = affine_index_of(inference, node.inputs[0])
    axes = regrouped(index.shape, shape) if index else None
    return index.moved(shape, axes) if index and axes is not None else None


def _transposed(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    index = affine_index_of(inference, node.inputs[0])
    return index and index.moved(shape, attributes_of(node).get("perm", range(len(shape))[::-1]))


def _expanded(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    index = affine_index_of(inference, node.inputs[0])
    return index and index.broadcast(shape)


def _filled(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex:
    return AffineIndex(shape, attributes_of(node)["value"].numpy().reshape([1] * len(shape)), {})


def _counted(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    start, stop, step = map(inference.listed, node.inputs)
    if is_static(shape) or (start, stop, step) != ([0], list(shape), [1]):
        return None
    return AffineIndex(shape, np.zeros(1, np.int64), {0: (IndexSlice(shape[0]), np.ones(1, np.int64))})


def _sliced(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    index, bounds = affine_index_of(inference, node.inputs[0]), inference.bounds(node)
    if index is None or index.shape == shape or bounds is None or len(shape) != 1 or is_static(shape):
        return (
            index
            if index and index.shape == shape and bounds and all(each[2] == 1 for each in bounds.values())
            else None
        )
    start, _, step = bounds[0]
    whole = IndexSlice(index.shape[0])
    if index.counts:
        counts_all = index.counts[0][0] == whole and index.counts[0][1].item() == 1 and index.table.item() == 0
    else:
        counts_all = is_static(index.shape) and np.array_equal(index.table, np.arange(index.shape[0]))
    if step != 1 or not counts_all:
        return None
    part = IndexSlice(whole.within, start if isinstance(start, int) else node.inputs[1])
    return AffineIndex(shape, np.zeros(1, np.int64), {0: (part, np.ones(1, np.int64))})


def _combined(indices: list[Any], shape: Shape, join: Callable[[list[np.ndarray]], np.ndarray]) -> AffineIndex | None:
    if not all(indices):
        return None
    slices = {(axis, each) for index in indices for axis, (each, _) in index.counts.items()}
    if len(dict(slices)) < len(slices):
        return None
    none = (None, np.zeros([1] * len(shape), np.int64))
    counts = {axis: (each, join([index.counts.get(axis, none)[1] for index in indices])) for axis, each in slices}
    return AffineIndex(shape, join([index.table for index in indices]), counts)


def _added(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    return _combined(
        [(index := affine_index_of(inference, value)) and index.broadcast(shape) for value in node.inputs],
        shape,
        lambda pair: pair[0] + pair[1],
    )


def _joined(inference: ShapeInference, node: Any, shape: Shape) -> AffineIndex | None:
    indices: Any = [affine_index_of(inference, value) for value in node.inputs]
    axis = attributes_of(node)["axis"] % len(shape)
    if not all(index and isinstance(index.shape[axis], int) for index in indices):
        return None

    def join(arrays: list[np.ndarray]) -> np.ndarray:
        common = list(np.broadcast_shapes(*((*array.shape[:axis], 1, *array.shape[axis + 1 :]) for array in arrays)))
        shapes = ([*common[:axis], index.shape[axis], *common[axis + 1 :]] for index in indices)
        return np.concatenate([np.broadcast_to(array, each) for array, each in zip(arrays, shapes)], axis)

    return _combined(indices, shape, join)


_RULES: dict[str, Callable[[ShapeInference, Any, Shape], AffineIndex | None]] = {
    **dict.fromkeys(("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze"), _relabelled),
    "Transpose": _transposed,
    "Expand": _expanded,
    "ConstantOfShape": _filled,
    "Range": _counted,
    "Slice": _sliced,
    "Add": _added,
    "Concat": _joined,
}
