"""Lowerings of the operations that take one index array or one mask."""

from __future__ import annotations

from typing import Any

from scatterlab.calls import rules
from scatterlab.exporters.graph import INT64, Graph, is_known
from scatterlab.exporters.lowerings.reductions import write
from scatterlab.exporters.lowerings.targets import Placed, Target, harmless_if_empty, is_large
from scatterlab.exporters.values import Value

_AS_VECTOR = "ONNX scatters need an axis, and torch reads a 0-d array as one of shape (1,)."


def _with_axis(graph: Graph, value: Value) -> Value:
    return value if value.ndim else graph.flatten(value, f"{value.name}_vector", _AS_VECTOR)


def _like(graph: Graph, result: Value, data: Value) -> Value:
    if result.operator == "Reshape" and result.inputs[0] is data:
        return data
    return graph.reshape(result, data.shape, "restored", "Gives the result the data's shape again.")


def _in_data_dtype(graph: Graph, value: Any, data: Value, name: str) -> Value:
    if isinstance(value, Value):
        return graph.cast(value, data.dtype, "torch converts the value to the data's dtype.")
    return graph.constant(rules.scalar_as(name, value, data.dtype), name, why="The scalar, in the data's dtype.")


def _how(reduce: str | None, include_self: bool) -> dict[str, Any]:
    return {"combine": rules.TORCH_REDUCTIONS[reduce], "include_self": include_self, "mean": reduce == "mean"}


def scatter_reduce(
    graph: Graph, data: Value, dim: int, index: Value, src: Any, reduce: str | None, include_self: bool = True
) -> Value:
    start, index = _with_axis(graph, data), _with_axis(graph, index)
    is_array = isinstance(src, Value) and not (src.ndim == 0 and start.ndim > 1)
    # These are valid only with an empty index, which does nothing.
    mismatched = index.ndim != start.ndim or (is_array and max(src.ndim, 1) != start.ndim)
    if (
        0 in index.shape
        or mismatched
        or index.dtype not in ("int64", "int32")
        or (reduce == "mean" and data.dtype == bool)
    ):
        return data
    if not is_known(index.shape) and index.ndim > 1:
        why = "An empty index may have any sizes, so all of them become 0 when one is."
        count = graph.node("Size", [index], "index_count", why, INT64, ())
        grid = graph.sizes_in(graph.smaller(graph.vector(index.shape, "index_shape"), count, "grid", why))
        index = graph.corner(index, grid, "used_index", why)
    values = _in_data_dtype(graph, src, data, "src")
    if is_array and values.ndim:
        values = graph.corner(values, index.shape, "used_src", "torch ignores the part of src beyond the index.")
    axes = tuple(Placed(index, index.ndim) if axis == dim % start.ndim else axis for axis in range(start.ndim))
    result = write(graph, start, Target(index.shape, axes), values, partial=True, **_how(reduce, include_self))
    return _like(graph, result, data)


def scatter(graph: Graph, data: Value, dim: int, index: Value, src: Any, reduce: str | None = None) -> Value:
    return scatter_reduce(graph, data, dim, index, src, reduce)


def scatter_add(graph: Graph, data: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter_reduce(graph, data, dim, index, src, "sum")


def _slices(graph: Graph, data: Value, dim: int, index: Value, values: Value, **how: Any) -> Value:
    start, index = _with_axis(graph, data), _with_axis(graph, index)
    axis = dim % start.ndim
    grid = (*start.shape[:axis], index.shape[0], *start.shape[axis + 1 :])
    axes = tuple(Placed(index, axis + 1, is_given=True) if other == axis else other for other in range(start.ndim))
    values = graph.assume(values, grid) if values.ndim else values
    return _like(graph, write(graph, start, harmless_if_empty(graph, Target(grid, axes)), values, **how), data)


def index_add(graph: Graph, data: Value, dim: int, index: Value, source: Value, alpha: Any = 1) -> Value:
    if alpha != 1:
        scale = _in_data_dtype(graph, alpha, data, "alpha")
        source = graph.binary("Mul", source, scale, "scaled", "Multiplies the source by alpha.")
    if data.ndim > 1 and isinstance(data.shape[dim], Value):
        index, source = _none_if_empty(graph, data, dim % data.ndim, _with_axis(graph, index), source)
    return _slices(graph, data, dim, index, source, combine="add")


def _none_if_empty(graph: Graph, data: Value, axis: int, index: Value, source: Value) -> tuple[Value, Value]:
    """The index and the source without any slices, in a run where the data's axis has no entries."""
    why = "torch adds nothing to an empty axis, whatever the index holds."
    room = graph.vector([graph.product([data.shape[axis], index.shape[0]], "room")], "room")
    count = graph.smaller(graph.vector(index.shape, "index_shape"), room, "used_count", why)
    return graph.cut(index, 0, 0, count, why, size=count), graph.cut(source, axis, 0, count, why, size=count)


def index_copy(graph: Graph, data: Value, dim: int, index: Value, source: Value) -> Value:
    return _slices(graph, data, dim, index, source)


def index_fill(graph: Graph, data: Value, dim: int, index: Value, value: Any) -> Value:
    return _slices(graph, data, dim, index, _in_data_dtype(graph, value, data, "value"))


def index_reduce(
    graph: Graph, data: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    return _slices(graph, data, dim, index, source, **_how(reduce, include_self))


def masked_fill(graph: Graph, data: Value, mask: Value, value: Any) -> Value:
    value = _in_data_dtype(graph, value, data, "value")
    return graph.where(mask, value, data, "filled", "Takes the value where the mask is true.")


def _flat_writes(graph: Graph, data: Value, cells: Value, values: Value, combine: str = "replace") -> Value:
    flat = graph.flatten(data, "flat_data", "Flattens the data, so that one offset names any cell.")
    return _like(graph, write(graph, flat, Target(cells.shape, (Placed(cells, 1),)), values, combine), data)


def masked_scatter(graph: Graph, data: Value, mask: Value, source: Value) -> Value:
    shape = graph.broadcast(data.shape, mask.shape)
    data = graph.expand(data, shape, "broadcast_data", "Broadcasts the data against the mask.")
    mask = graph.expand(mask, shape, "broadcast_mask", "Broadcasts the mask against the data.")
    values = graph.flatten(source, "flat_source", "The source is read in row-major order.")
    if data.ndim and not is_large(shape) and 0 not in shape:
        table = graph.nonzero(mask, "positions")
        indices = graph.transpose(table, [1, 0], "indices", "Makes one index tuple of each true position.")
        used = graph.corner(values, indices.shape[:1], "used_source", "Takes one element for each cell.")
        why = "Writes each element to its cell."
        return graph.node("ScatterND", [data, indices, used], "written", why, data.dtype, data.shape)
    table = graph.nonzero(graph.flatten(mask, "flat_mask", "The cells are filled in row-major order."), "positions")
    cells = graph.squeeze(table, [0], "offsets", "Takes the one row of offsets.")
    return _flat_writes(graph, data, cells, graph.corner(values, cells.shape, "used_source", "One for each cell."))


def put(graph: Graph, data: Value, index: Value, source: Value, accumulate: bool = False) -> Value:
    cells = graph.flatten(index, "offsets", "put reads the index as a flat list.")
    values = graph.assume(graph.flatten(source, "flat_source", "put reads the source as a flat list."), cells.shape)
    return _flat_writes(graph, data, cells, values, "add" if accumulate else "replace")
