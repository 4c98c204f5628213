"""ScatterElements, ScatterND and TensorScatter, under the rules of their newest opset."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from scatterlab.calls import rules
from scatterlab.calls.arguments import ArrayLike
from scatterlab.calls.call import Call
from scatterlab.calls.drawing import Draw
from scatterlab.calls.operation import DATA, INDEX, INTEGER, SOURCE, Operation, Parameter, choice, define
from scatterlab.calls.operations.elementwise import element_targets, overhang_problem
from scatterlab.dtypes import is_float
from scatterlab.errors import refuse
from scatterlab.kernels.writes import Addressing, Along, Coordinate, Lookup, Mean, Writes, placed

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
_MODES = ("linear", "circular")


def scatter_elements(
    data: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    axis: int = 0,
    reduction: str = "none",
    *,
    check: bool = True,
) -> Call:
    """ONNX's ScatterElements: each update goes to its own position, with the coordinate on `axis` from `indices`.

    Args:
        data: The array that the result starts from. It is not changed.
        indices: Positions along `axis`, like the index of `scatter`, except that negative ones count from the end.
        updates: The values to write, with exactly the shape of `indices`.
        axis: The axis along which `indices` gives positions.
        reduction: "none" replaces a cell. "add", "mul", "max", "min" and "mean" combine it with its updates.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> sl.scatter_elements([10, 20, 30], [0, -1, 0], [1, 2, 3], reduction="add").result().tolist()
        [14, 20, 32]
    """
    arguments = {"data": data, "indices": indices, "updates": updates, "axis": axis, "reduction": reduction}
    return Call("scatter_elements", arguments, check=check)


def scatter_nd(
    data: ArrayLike, indices: ArrayLike, updates: ArrayLike, reduction: str = "none", *, check: bool = True
) -> Call:
    """ONNX's ScatterND: the last axis of `indices` holds the leading coordinates of a cell or a slice.

    Args:
        data: The array that the result starts from. It is not changed.
        indices: Tuples of k coordinates, for the first k axes of `data`. Negative ones count from the end.
        updates: A value or a slice for each tuple, so its shape is `indices.shape[:-1] + data.shape[k:]`.
        reduction: "none" replaces a cell. "add", "mul", "max", "min" and "mean" combine it with its updates.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> sl.scatter_nd([[0, 0], [0, 0]], [[0, 1], [1, 0]], [7, 8]).result().tolist()  # cells (0, 1) and (1, 0)
        [[0, 7], [8, 0]]
    """
    arguments = {"data": data, "indices": indices, "updates": updates, "reduction": reduction}
    return Call("scatter_nd", arguments, check=check)


def tensor_scatter(
    past_cache: ArrayLike,
    update: ArrayLike,
    write_indices: ArrayLike | None = None,
    axis: int = -2,
    mode: str = "linear",
    *,
    check: bool = True,
) -> Call:
    """ONNX's TensorScatter: write `update` into a cache along `axis`, from each batch item's write index on.

    Args:
        past_cache: The array that the result starts from, such as an attention cache. Axis 0 is the batch.
        update: The new values, with the shape of `past_cache` except that it may be shorter along `axis`.
        write_indices: For each batch item, the int64 position along `axis` to start at. None starts all at 0.
        axis: The sequence axis, which cannot be the batch axis.
        mode: "linear" refuses an update that runs past the end. "circular" wraps it around to the start.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> cache = [[0, 0, 0], [0, 0, 0]]
        >>> sl.tensor_scatter(cache, [[1, 2], [3, 4]], [0, 2], axis=1, mode="circular").result().tolist()
        [[1, 2, 0], [4, 0, 3]]
    """
    arguments = {"past_cache": past_cache, "update": update, "write_indices": write_indices}
    return Call("tensor_scatter", arguments | {"axis": axis, "mode": mode}, check=check)


def _check_shared(data: np.ndarray, indices: np.ndarray, updates: np.ndarray, reduction: str) -> None:
    refuse(
        "data is 0-d, but ONNX needs at least one axis. Give it shape (1,)." if data.ndim == 0 else None,
        "indices is 0-d, but ONNX needs at least one axis. Give it shape (1,)." if indices.ndim == 0 else None,
        rules.choice_problem("reduction", reduction, _REDUCTIONS),
        rules.index_dtype_problem("indices", indices, "int64", "int32"),
        rules.same_dtype_problem("updates", updates, data),
        rules.mean_problem(reduction, data),
    )


def _writes(data: np.ndarray, updates: np.ndarray, target: Addressing, entries: Addressing, reduction: str) -> Writes:
    how: dict[str, Any] = {"combine": "replace" if reduction == "none" else reduction}
    if reduction == "mean":
        # ONNX defines the exact mean, so the sum must not overflow. For int64 that takes Python's integers.
        wide = np.float64 if is_float(data.dtype) else object if data.dtype == np.int64 else np.int64
        how = {"combine": "add", "accumulator": np.dtype(wide), "mean": Mean(np.dtype(np.int64), narrowed=False)}
    reading = Addressing.aligned(updates.shape)
    return Writes(data, updates.shape, target, updates, reading, "updates", {"indices": entries}, **how)


def _plan_elements(data: np.ndarray, indices: np.ndarray, updates: np.ndarray, axis: int, reduction: str) -> Writes:
    _check_shared(data, indices, updates, reduction)
    axis = rules.axis_of("axis", axis, data.ndim)
    size, place = data.shape[axis], f"along axis {axis}"
    refuse(
        overhang_problem("indices", indices.shape, "data", data.shape, axis),
        rules.shape_problem("updates", updates.shape, indices.shape, "that of indices, with nothing to spare"),
        rules.range_problem("indices", indices, size, place, wraps=True, others=data.shape, axis_name="axis"),
    )
    targets = element_targets(data.shape, axis, indices, "indices")
    return _writes(data, updates, targets, Addressing.aligned(indices.shape), reduction)


def _plan_nd(data: np.ndarray, indices: np.ndarray, updates: np.ndarray, reduction: str) -> Writes:
    _check_shared(data, indices, updates, reduction)
    batch, depth = indices.shape[:-1], indices.shape[-1]
    if depth > data.ndim:
        refuse(
            f"indices.shape[-1] is {depth}, so each tuple names {depth} axes, but data has only {data.ndim}. "
            "For a list of rows, give indices a last axis of size 1."
        )
    grid = batch + data.shape[depth:]
    reason = f"indices.shape[:-1] + data.shape[{depth}:], since each tuple names {depth} of the data's axes"
    refuse(
        rules.shape_problem("updates", updates.shape, grid, reason),
        *(
            rules.range_problem("indices", indices[..., axis], size, f"along axis {axis}", wraps=True, last=axis)
            for axis, size in enumerate(data.shape[:depth])
        ),
    )
    columns = (placed(indices[..., axis], 0, len(grid)) for axis in range(depth))
    coordinates: list[Coordinate] = [Lookup(column, "indices") for column in columns]
    coordinates += [Along(axis) for axis in range(len(batch), len(grid))]
    targets = Addressing(data.shape, tuple(coordinates))
    return replace(_writes(data, updates, targets, Addressing.aligned(batch), reduction), tuples=True)


def _plan_cache(
    past_cache: np.ndarray, update: np.ndarray, write_indices: np.ndarray | None, axis: int, mode: str
) -> Writes:
    axis = rules.axis_of("axis", axis, past_cache.ndim, "past_cache")
    refuse(
        "axis is the batch axis, 0, but must be a later one: the sequence axis." if axis == 0 else None,
        rules.choice_problem("mode", mode, _MODES),
        rules.same_dtype_problem("update", update, past_cache),
    )
    shape, room = past_cache.shape, past_cache.shape[axis]
    length = min(update.shape[axis], room) if update.ndim > axis else 1
    starts = np.zeros(shape[0], np.int64) if write_indices is None else write_indices
    reason = f"that of past_cache, with at most {room} along axis {axis}"
    refuse(
        rules.shape_problem("update", update.shape, (*shape[:axis], length, *shape[axis + 1 :]), reason),
        rules.index_dtype_problem("write_indices", starts, "int64"),
        rules.shape_problem("write_indices", starts.shape, shape[:1], "one entry for each item of the batch"),
    )
    if mode == "circular":
        starts = starts % max(room, 1)
    elif (outside := np.flatnonzero((starts < 0) | (starts > room - length))).size:
        item = outside[0]
        refuse(
            f"write_indices[{item}] is {starts[item]}, but {length} positions must fit in {room} "
            f'from there (valid: 0 to {room - length}). Use mode="circular" to wrap around.'
        )
    positions = (placed(starts, 0, len(shape)) + placed(np.arange(length), axis, len(shape))) % max(room, 1)
    entries = {} if write_indices is None else {"write_indices": Addressing.aligned(starts.shape)}
    targets = element_targets(shape, axis, positions, None)
    return Writes(past_cache, update.shape, targets, update, Addressing.aligned(update.shape), "update", entries)


def _sample_elements(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(draw.rank(1), lowest=1)
    axis = draw.axis(len(shape))
    sizes = [draw.size(0, 6 if other == axis % len(shape) else size) for other, size in enumerate(shape)]
    indices = draw.index(sizes, shape[axis], wraps=True, narrow=True)
    arrays = {"data": draw.values(shape), "indices": indices, "updates": draw.values(sizes)}
    return arrays | {"axis": axis, "reduction": draw.reduction(_REDUCTIONS)}


def _sample_nd(draw: Draw) -> dict[str, Any]:
    shape = draw.shape(draw.rank(1), lowest=1)
    depth, batch = 0 if draw.chance(0.05) else draw.between(1, len(shape)), draw.shape(draw.pick((0, 1, 1, 1, 2)))
    indices = np.zeros((*batch, depth), np.int32 if draw.chance(0.05) else np.int64)
    for axis in range(depth):
        indices[..., axis] = draw.index(batch, shape[axis], wraps=True)
    arrays = {"data": draw.values(shape), "indices": indices, "updates": draw.values(batch + shape[depth:])}
    return arrays | {"reduction": draw.reduction(_REDUCTIONS)}


def _sample_cache(draw: Draw) -> dict[str, Any]:
    shape = list(draw.shape(draw.rank(2), lowest=1))
    axis, mode = draw.between(1, len(shape) - 1) - draw.pick((0, len(shape))), draw.pick(_MODES)
    cache, room = draw.values(shape), shape[axis]
    shape[axis] = draw.size(0, room)
    starts = draw.index(shape[:1], room - shape[axis] + 1 if mode == "linear" else 2 * room)
    arrays = {"past_cache": cache, "update": draw.values(shape), "write_indices": starts if draw.chance(0.8) else None}
    return arrays | {"axis": axis, "mode": mode}


_PARAMETERS = {"data": DATA, "indices": INDEX, "updates": SOURCE}
_EXAMPLE = {"data": [[0.0] * 3] * 3, "updates": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]}

define(
    Operation(
        scatter_elements,
        _PARAMETERS | {"axis": INTEGER, "reduction": choice(*_REDUCTIONS)},
        _plan_elements,
        _EXAMPLE | {"indices": [[0, 1, 2], [-1, 0, 1]], "axis": 0, "reduction": "none"},
        _sample_elements,
        node="ScatterElements",
    )
)
define(
    Operation(
        scatter_nd,
        _PARAMETERS | {"reduction": choice(*_REDUCTIONS)},
        _plan_nd,
        _EXAMPLE | {"indices": [[2], [0]], "reduction": "none"},
        _sample_nd,
        node="ScatterND",
    )
)
define(
    Operation(
        tensor_scatter,
        {
            "past_cache": DATA,
            "update": SOURCE,
            "write_indices": Parameter("index", optional=True),
            "axis": INTEGER,
            "mode": choice(*_MODES),
        },
        _plan_cache,
        {
            "past_cache": [[0.0] * 5] * 2,
            "update": [[1.0, 2.0], [3.0, 4.0]],
            "write_indices": [1, 4],
            "axis": 1,
            "mode": "circular",
        },
        _sample_cache,
        node="TensorScatter",
    )
)
