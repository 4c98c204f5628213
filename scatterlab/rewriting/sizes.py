"""The numbers that a model's symbolic dimensions have on the user's own inputs, for figures that must be true."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import onnx_ir as ir

from scatterlab.errors import RouteError
from scatterlab.graphs.dimensions import Shape, evaluated, is_static, symbols_in
from scatterlab.graphs.editing import remove_unused
from scatterlab.graphs.protos import fed_inputs
from scatterlab.graphs.scopes import to_ir, to_proto, upstream
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.pair import expected_of
from scatterlab.rewriting.sources import Source

_GUESS = 64
#: For each operator, the first of the inputs whose values decide the size of its result.
_SIZED_BY = dict.fromkeys(("ConstantOfShape", "NonMaxSuppression", "NonZero", "Range", "Unique"), 0)
_SIZED_BY |= dict.fromkeys(("Compress", "Expand", "Pad", "Reshape", "Slice", "Tile", "TopK"), 1)


@dataclass(frozen=True)
class KnownSizes:
    numbers: Mapping[str, int]
    #: Where they come from, as in "with the given feeds".
    origin: str

    def count(self, shape: Shape) -> int:
        return math.prod(evaluated(size, lambda symbol: self.numbers.get(symbol, _GUESS)) for size in shape)

    def is_guess(self, shape: Shape) -> bool:
        return not symbols_in(shape) <= self.numbers.keys()

    def basis(self, shape: Shape) -> str:
        """What follows a figure that was counted from these sizes."""
        if self.is_guess(shape):
            return f" (a guess, with {_GUESS} for each size that is not known; feeds or shapes give true sizes)"
        return "" if is_static(shape) else f" ({self.origin})"


def known_sizes(source: Source, inference: ShapeInference, values: Iterable[ir.Value | None]) -> KnownSizes:
    """At the largest shape that was asked for. The model runs only if its inputs leave these values' sizes open."""
    inputs, shapes = {value.name: value for value in inference.model.graph.inputs}, source.largest_shapes
    numbers = _bound({inputs[name]: shape for name, shape in shapes.items()}, inference)
    wanted = {symbol for value in values for symbol in symbols_in(inference.shapes.get(value, ()))} - numbers.keys()
    holders = {
        str(size): value
        for node in reversed(inference.model.graph)
        for value in node.outputs
        for size in inference.shapes.get(value, ())
        if str(size) in wanted
    }
    if not source.feeds.keys() >= {entry.name for entry in fed_inputs(source.model)}:
        # Values that were made up say nothing of a size that values decide.
        holders = {symbol: value for symbol, value in holders.items() if not _is_sized_by_values(inference, value)}
    if holders and source.has_weights:
        numbers |= _bound(_measured(source, inference.model, list(set(holders.values()))), inference)
    return KnownSizes(numbers, "at the largest shape" if source.shapes else "with the given feeds")


def _is_sized_by_values(inference: ShapeInference, value: ir.Value) -> bool:
    nodes = (each.producer() for each in upstream([value]))
    return any(
        not inference.fixed.issuperset(filter(None, node.inputs[_SIZED_BY[node.op_type] :]))
        for node in nodes
        if node is not None and node.op_type in _SIZED_BY
    )


def _bound(shapes: Mapping[ir.Value, Iterable[int]], inference: ShapeInference) -> dict[str, int]:
    pairs = (pair for value, shape in shapes.items() for pair in zip(inference.shapes.get(value, ()), shape))
    return {str(size): int(number) for size, number in pairs if not isinstance(size, int)}


def _measured(source: Source, model: ir.Model, values: list[ir.Value]) -> dict[ir.Value, list[int]]:
    """Empty if there are no inputs on which the model runs."""
    measuring = to_ir(to_proto(model), source.folder)
    copies = ir.convenience.create_value_mapping(measuring.graph)
    measuring.graph.outputs.clear()
    for value in values:
        shape = ir.val(f"the shape of {value.name}", ir.DataType.INT64)
        measuring.graph.append(ir.node("Shape", [copies[str(value.name)]], outputs=[shape]))
        measuring.graph.outputs.append(shape)
    remove_unused(measuring)
    runnable = source.for_running(to_proto(measuring))
    for feeds in source.largest_feeds():
        try:
            return {value: each.tolist() for value, each in zip(values, expected_of(runnable, feeds).outputs or ())}
        except RouteError:
            continue
    return {}
