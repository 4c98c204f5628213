"""scatter, scatter_add and scatter_reduce: each index entry moves one source element along one axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from scatterlab.calls import rules
from scatterlab.calls.arguments import ArrayLike, Scalar
from scatterlab.calls.call import Call
from scatterlab.calls.drawing import Draw
from scatterlab.calls.operation import DATA, FLAG, INDEX, INTEGER, SOURCE, SOURCE_OR_SCALAR, Operation, choice, define
from scatterlab.dtypes import widened
from scatterlab.errors import refuse
from scatterlab.kernels.writes import Addressing, Along, Lookup, Mean, Shape, Writes

_LEGACY_REDUCTIONS = (None, "add", "multiply")
_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def scatter(
    data: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike, *, reduce: str | None = None, check: bool = True
) -> Call:
    """Write each element of `src` to its own position, with the coordinate along `dim` taken from `index`.

    Args:
        data: The array that the result starts from. It is not changed.
        dim: The axis along which `index` gives positions.
        index: Positions along `dim`, none negative. It has the rank of `data`, and is no larger on the other axes.
        src: A scalar, or an array at least as large as `index` on every axis. Any surplus is ignored.
        reduce: None replaces a cell's value. "add" or "multiply" combines with it.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> sl.scatter([[0, 0, 0], [0, 0, 0]], 1, [[2, 0], [1, 2]], [[1, 2], [3, 4]]).result().tolist()
        [[2, 0, 1], [0, 3, 4]]
    """
    return Call("scatter", {"data": data, "dim": dim, "index": index, "src": src, "reduce": reduce}, check=check)


def scatter_add(data: ArrayLike, dim: int, index: ArrayLike, src: ArrayLike, *, check: bool = True) -> Call:
    """Add each element of `src` to its own position, with the coordinate along `dim` taken from `index`.

    Args:
        data: The array that the result starts from. It is not changed.
        dim: The axis along which `index` gives positions.
        index: Positions along `dim`, none negative. It has the rank of `data`, and is no larger on the other axes.
        src: The values to add, at least as large as `index` on every axis. Any surplus is ignored.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> sl.scatter_add([10, 20, 30], 0, [0, 2, 0], [1, 2, 3]).result().tolist()  # cell 0 gets 1 and 3
        [14, 20, 32]
    """
    return Call("scatter_add", {"data": data, "dim": dim, "index": index, "src": src}, check=check)


def scatter_reduce(
    data: ArrayLike,
    dim: int,
    index: ArrayLike,
    src: ArrayLike,
    reduce: str,
    *,
    include_self: bool = True,
    check: bool = True,
) -> Call:
    """Reduce the elements of `src` that `index` sends to each cell, by "sum", "prod", "mean", "amax" or "amin".

    Args:
        data: The array that the result starts from. It is not changed.
        dim: The axis along which `index` gives positions.
        index: Positions along `dim`, none negative. It has the rank of `data`, and is no larger on the other axes.
        src: The values to reduce, at least as large as `index` on every axis. Any surplus is ignored.
        reduce: "sum", "prod", "mean", "amax" or "amin". A mean of integers rounds down.
        include_self: Whether a written cell's own value joins the reduction. Other cells always keep theirs.
        check: If False, a call that breaks a rule lists its `problems` instead of raising ScatterError.

    Example:
        >>> sl.scatter_reduce([9, 9, 9], 0, [0, 0, 1], [2, 4, 5], "mean", include_self=False).result().tolist()
        [3, 5, 9]
    """
    arguments = {"data": data, "dim": dim, "index": index, "src": src, "reduce": reduce, "include_self": include_self}
    return Call("scatter_reduce", arguments, check=check)


def element_targets(shape: Shape, axis: int, index: np.ndarray, name: str | None = "index") -> Addressing:
    """The index replaces one coordinate. The others come from the entry's own position."""
    lookup = Lookup(index, name)
    return Addressing(shape, tuple(lookup if other == axis else Along(other) for other in range(len(shape))))


def overhang_problem(name: str, index: Shape, other_name: str, other: Shape, free_axis: int | None) -> str | None:
    if len(index) != len(other):
        return (
            f"{name} has rank {len(index)}, but {other_name} has rank {len(other)}. "
            f"They must agree, since nothing broadcasts here: reshape or expand the smaller one."
        )
    for axis, (size, room) in enumerate(zip(index, other)):
        if size > room and axis != free_axis:
            return (
                f"{name} has {size} entries along axis {axis}, but {other_name} has only {room}. "
                f"Each entry's own position must exist in {other_name}: shorten {name}, or enlarge {other_name}."
            )
    return None


def _plan(
    data: np.ndarray,
    dim: int,
    index: np.ndarray,
    src: np.ndarray | Scalar,
    reduce: str | None = "sum",
    include_self: bool = True,
) -> Writes:
    axis = rules.axis_of("dim", dim, data.ndim)
    # torch reads a 0-d array as one of shape (1,).
    shape, entries = data.shape or (1,), np.atleast_1d(index)
    is_array = isinstance(src, np.ndarray)
    if isinstance(src, np.ndarray):
        refuse(rules.same_dtype_problem("src", src, data))
        source = src
    else:
        source = rules.scalar_as("src", src, data.dtype) if index.size else np.zeros((), data.dtype)
    if index.size == 0:
        # An empty index does nothing, whatever its rank and dtype.
        entries = np.zeros((0,) * len(shape), np.int64)
    else:
        refuse(
            rules.index_dtype_problem("index", index, "int64", "int32"),
            overhang_problem("index", entries.shape, "data", shape, axis),
            # An index of the wrong rank has one fault, and it is not the source's.
            overhang_problem("index", entries.shape, "src", source.shape or (1,), None)
            if is_array and entries.ndim == len(shape)
            else None,
            rules.mean_problem(reduce, data),
        )
        refuse(rules.range_problem("index", index, shape[axis], f"along dim {axis}", wraps=False, others=shape))
    combine = rules.TORCH_REDUCTIONS[reduce]
    return Writes(
        data,
        entries.shape,
        element_targets(shape, axis, entries),
        source,
        Addressing.aligned(source.shape),
        "src",
        {"index": Addressing.aligned(index.shape)},
        combine=combine,
        accumulator=widened(data.dtype) if combine in ("add", "mul") else None,
        include_self=include_self,
        mean=Mean(widened(data.dtype), narrowed=True) if reduce == "mean" and index.size else None,
    )


def _plan_scatter(**arguments: Any) -> Writes:
    refuse(rules.choice_problem("reduce", arguments["reduce"], _LEGACY_REDUCTIONS))
    return _plan(**arguments)


def _plan_scatter_reduce(**arguments: Any) -> Writes:
    # torch also takes "max" and "min", without saying so.
    if arguments["reduce"] not in ("max", "min"):
        refuse(rules.choice_problem("reduce", arguments["reduce"], _REDUCTIONS))
    return _plan(**arguments)


def _sample(draw: Draw) -> dict[str, Any]:
    rank = draw.rank()
    dim, shape = draw.axis(rank), draw.shape(rank, lowest=1)
    index_rank = rank if rank > 1 else draw.pick((1, 1, 1, rank, 0))
    sizes = [draw.size(0, 6 if axis == dim % max(rank, 1) else size) for axis, size in enumerate(shape or (1,))]
    index = draw.index(sizes[:index_rank], shape[dim] if rank else 1, narrow=True)
    surplus = draw.content.random() < 0.3
    src = draw.values([size + surplus * draw.size(0, 2) for size in index.shape])
    if draw.chance(0.04):
        index = np.zeros((0,) * (rank + 2), np.int64)
    return {"data": draw.values(shape), "dim": dim, "index": index, "src": src}


def _sample_scatter(draw: Draw) -> dict[str, Any]:
    arguments = _sample(draw) | {"reduce": draw.pick((None, *_LEGACY_REDUCTIONS))}
    return arguments | {"src": draw.scalar()} if draw.chance(0.3) else arguments


_PARAMETERS = {"data": DATA, "dim": INTEGER, "index": INDEX, "src": SOURCE}
_EXAMPLE = {
    "data": [[0.0] * 3] * 3,
    "dim": 0,
    "index": [[0, 1, 2], [2, 1, 0]],
    "src": [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]],
}

define(
    Operation(
        scatter,
        _PARAMETERS | {"src": SOURCE_OR_SCALAR, "reduce": choice(*_LEGACY_REDUCTIONS)},
        _plan_scatter,
        _EXAMPLE | {"index": [[0, 1, 2], [2, 0, 1]], "reduce": None},
        _sample_scatter,
    )
)
define(Operation(scatter_add, _PARAMETERS, _plan, _EXAMPLE, _sample))
define(
    Operation(
        scatter_reduce,
        _PARAMETERS | {"reduce": choice(*_REDUCTIONS), "include_self": FLAG},
        _plan_scatter_reduce,
        _EXAMPLE | {"reduce": "mean", "include_self": False},
        lambda draw: _sample(draw) | {"reduce": draw.reduction(_REDUCTIONS), "include_self": draw.chance()},
    )
)
