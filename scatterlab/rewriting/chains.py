"""Find the chains of scatters with fixed positions in a graph, and compute their results without scatters."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.dtypes import is_float
from scatterlab.exporters.graph import END, Graph
from scatterlab.exporters.lowerings.sorting import combined
from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import Shape, is_static
from scatterlab.graphs.scatters import attributes_of, combine_of, is_scatter
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.rewriting.affine_indices import regrouped
from scatterlab.rewriting.assembling import assemble
from scatterlab.rewriting.index_maps import IndexMap
from scatterlab.rewriting.positions import NotFixed, Positions, positions_of
from scatterlab.rewriting.subgraphs import cell_inputs

_RELABELS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Cast")
_COMBINING = ("add", "mul", "max", "min")


@dataclass
class Chain:
    """Nodes that only move cells, and that hang together, with at least one scatter among them."""

    inference: ShapeInference
    nodes: list[ir.Node] = field(default_factory=list)
    positions: dict[ir.Node, Positions] = field(default_factory=dict)
    #: The values after a scatter that the rest of the graph reads, and the Shape nodes that look at a step in between.
    results: list[ir.Value] = field(default_factory=list)
    measures: list[ir.Node] = field(default_factory=list)

    @property
    def scatters(self) -> list[ir.Node]:
        return [node for node in self.nodes if is_scatter(node)]


def find_chains(inference: ShapeInference, graph: ir.Graph) -> tuple[list[Chain], dict[ir.Node, str]]:
    """The chains, and for each scatter that is in none, why."""
    positions, reasons = {}, {}
    for node in filter(is_scatter, graph):
        try:
            positions[node] = usable_positions(inference, node)
        except NotFixed as error:
            reasons[node] = str(error)
    moving = [node for node in graph if node in positions or _only_moves(inference, node)]
    leaders: dict[Any, Any] = {}

    def leader(value: ir.Value | None) -> ir.Value:
        while leaders.setdefault(value, value) is not value:
            leaders[value] = leaders[leaders[value]]
            value = leaders[value]
        return leaders[value]

    for node in moving:
        for value in cell_inputs(node):
            leaders[leader(node.outputs[0])] = leader(value)
    groups: dict[ir.Value, Chain] = defaultdict(lambda: Chain(inference, positions=positions))
    for node in moving:
        groups[leader(node.outputs[0])].nodes.append(node)
    chains = [chain for chain in groups.values() if chain.scatters]
    for chain in chains:
        _find_ends(chain)
    return chains, reasons


def usable_positions(inference: ShapeInference, node: ir.Node) -> Positions:
    positions, shape, combine = positions_of(inference, node), inference.shapes[node.inputs[0]], combine_of(node)
    if node.inputs[0] not in inference.dtypes or (combine != "replace" and combine not in _COMBINING):
        raise NotFixed("no other operator does what it does")
    if combine != "replace" and positions.has_duplicates(shape):
        raise NotFixed("it reduces several writes into one cell")
    if combine != "replace" and positions.slices and sum(not isinstance(size, int) for size in positions.grid) > 1:
        # If one of those sizes is 0, the slice need not fit, and its cells could not be combined with the updates.
        raise NotFixed("it reduces into a slice with several dynamic sizes")
    return positions


def _only_moves(inference: ShapeInference, node: ir.Node) -> bool:
    if (
        node.domain
        or not node.inputs
        or not all(each in inference.shapes and each in inference.dtypes for each in (node.inputs[0], node.outputs[0]))
    ):
        return False
    old, new = inference.shapes[node.inputs[0]], inference.shapes[node.outputs[0]]
    # Shapes and indices are moved about too, but are no part of a chain.
    if node.outputs[0] in inference.fixed and inference.dtypes[node.outputs[0]].kind == "i":
        return False
    if node.op_type in _RELABELS:
        return (
            _relabelled_axes(node, old, new) is not None
            and inference.dtypes[node.inputs[0]] == inference.dtypes[node.outputs[0]]
        )
    if node.op_type == "Slice":
        bounds = inference.bounds(node)
        return bounds is not None and all(
            is_static((old[a], *each)) or (old[a] == new[a] and each[2] == 1) for a, each in bounds.items()
        )
    if node.op_type == "Gather":
        size, index = old[attributes_of(node).get("axis", 0)], inference.constant(node.inputs[1])
        return isinstance(size, int) and index is not None and bool(((index >= -size) & (index < size)).all())
    return node.op_type == "Transpose"


def _relabelled_axes(node: ir.Node, old: Shape, new: Shape) -> list[int | None] | None:
    """A Reshape keeps the number of cells. So if all sizes but one are the same, that one is too, whatever its name."""
    symbols = [[size for size in shape if not isinstance(size, int)] for shape in (old, new)]
    if node.op_type == "Reshape" and list(map(len, symbols)) == [1, 1] and 0 not in new:
        new = tuple(size if isinstance(size, int) else symbols[0][0] for size in new)
    return regrouped(old, new)


def _find_ends(chain: Chain) -> None:
    members, written = set(chain.nodes), set[ir.Value | None]()
    for node in chain.nodes:
        value = node.outputs[0]
        if is_scatter(node) or node.inputs[0] in written:
            written.add(value)
        outside = [
            use.node
            for use in value.uses()
            if use.node not in members or use.idx not in ((0, 2) if is_scatter(use.node) else (0,))
        ]
        measures = [each for each in outside if each.op_type == "Shape" and each.graph is node.graph]
        chain.measures += measures
        if value in written and (value.is_graph_output() or len(outside) > len(measures)):
            chain.results.append(value)


class ChainBuilder:
    """Computes one chain's results in one style."""

    def __init__(self, chain: Chain, style: str) -> None:
        self._chain, self._inference, self._style, self._graph = (
            chain,
            chain.inference,
            style,
            Graph(chain.inference.opset),
        )
        self._index_maps: dict[ir.Value | None, IndexMap] = {}

    def results(self) -> dict[str, Value]:
        chain, graph, results = self._chain, self._graph, {}
        for node in chain.nodes:
            value = node.outputs[0]
            self._index_maps[value] = index_map = self._scattered(node) if is_scatter(node) else self._moved(node)
            if value in chain.results:
                results[str(value.name)] = assemble(graph, index_map, self._style)
                if len(index_map.tiles) > 1:
                    # It has to be computed anyway, so later steps may as well read from it.
                    self._index_maps[value] = self._leaf(value, index_map.shape)
        for node in chain.measures:
            settings, index_map = attributes_of(node), self._index_maps[node.inputs[0]]
            axes = range(len(index_map.shape))[settings.get("start") : settings.get("end")]
            results[str(node.outputs[0].name)] = graph.vector([self._size(index_map, axis) for axis in axes], "shape")
        return results

    def _size(self, index_map: IndexMap, axis: int) -> Any:
        if isinstance(index_map.shape[axis], int):
            return index_map.shape[axis]
        tile = index_map.tiles[0]
        return next(size for size, c in zip(tile.value.shape, tile.coordinates) if isinstance(c, int) and c == axis)

    def _leaf(self, held: Any, shape: Shape) -> IndexMap:
        inference, expansion = self._inference, producer_of(held, "Expand")
        value = self._graph.input(held.name, inference.dtypes[held], shape)
        source = inference.constant(expansion.inputs[0] if expansion else held, 2**20)
        if source is not None and source.size and source.tobytes() == source.flat[:1].tobytes() * source.size:
            value.filler = source.flat[:1].reshape(())
        return IndexMap.of(value, shape)

    def _index_map(self, value: ir.Value | None) -> IndexMap:
        if value not in self._index_maps:
            self._index_maps[value] = self._leaf(value, self._inference.shapes[value])
        return self._index_maps[value]

    def _moved(self, node: ir.Node) -> IndexMap:
        index_map, shape, settings = (
            self._index_map(node.inputs[0]),
            self._inference.shapes[node.outputs[0]],
            attributes_of(node),
        )
        if node.op_type == "Transpose":
            return index_map.rearranged(shape, list(settings.get("perm", range(len(shape))[::-1])))
        if node.op_type == "Gather":
            axis, index = settings.get("axis", 0) % len(index_map.shape), self._inference.constant(node.inputs[1])
            return index_map.taken(axis, np.asarray(index % index_map.shape[axis]))
        if node.op_type != "Slice":
            return index_map.rearranged(shape, _relabelled_axes(node, index_map.shape, shape) or [])
        for axis, (start, stop, step) in (self._inference.bounds(node) or {}).items():
            if shape[axis] != index_map.shape[axis] or step != 1:
                index_map = index_map.taken(axis, np.arange(index_map.shape[axis])[start:stop:step])
        return index_map

    def _scattered(self, node: ir.Node) -> IndexMap:
        positions, inference, data = self._chain.positions[node], self._inference, self._index_map(node.inputs[0])
        updates: Any = node.inputs[2]
        if inference.shapes.get(updates) == positions.grid:
            return self._write(data, positions, self._index_map(updates), combine_of(node))
        # The scatter's own rules say what shape its updates have, where the graph does not.
        value = Value("Input", updates.name, "", inference.dtypes[node.inputs[0]], ())
        if updates in self._index_maps:
            value = assemble(self._graph, self._index_maps[updates], self._style)
        sizes = [size if isinstance(size, int) else None for size in positions.grid]
        relabelled = self._graph.node("Same", [value], updates.name, "", value.dtype, sizes)
        return self._write(data, positions, IndexMap.of(relabelled, positions.grid), combine_of(node))

    def _write(self, data: IndexMap, positions: Positions, updates: IndexMap, combine: str) -> IndexMap:
        graph, style = self._graph, self._style
        if positions.slices:
            return self._write_slice(data, positions, updates, combine)
        if combine != "replace":
            old, new = (assemble(graph, each, style) for each in (data.at(positions), updates))
            new, why = graph.assume(new, old.shape), "Combines each update with the one cell that it goes to."
            # ONNX Runtime's Max and Min are wrong for some int64 values, and a comparison is not.
            is_plain = is_float(old.dtype) or combine in ("add", "mul")
            result = (
                graph.binary(combine.title(), old, new, "combined", why)
                if is_plain
                else combined(graph, combine, old, new, why)
            )
            updates = IndexMap.of(result, positions.grid)
        return data.written(positions, updates)

    def _write_slice(self, data: IndexMap, positions: Positions, updates: IndexMap, combine: str) -> IndexMap:
        """Cut the slice out at run time, write all of it, and put it back between what lies before and after."""
        graph, why = self._graph, "Keeps the cells beside the slice that is written."
        (axis, (grid_axis, start)), *others = positions.slices.items()
        value, length = assemble(graph, data, self._style), 1 if grid_axis is None else self._size(updates, grid_axis)
        first: Any = (
            start if isinstance(start, int) else graph.input(str(start.name), self._inference.dtypes[start], [1])
        )
        before = graph.cut(
            value, axis, 0, first if isinstance(first, int) else graph.cast(first, np.dtype("int64"), why), why
        )
        offset = 0 if first == 0 else before.shape[axis]
        stop = (
            length
            if first == 0
            else graph.binary("Add", graph.vector([offset], "start"), graph.vector([length], "length"), "stop", why)
        )
        size = 1 if grid_axis is None else positions.grid[grid_axis]
        inside = graph.cut(value, axis, offset, stop, why, size=length)
        shape = (*data.shape[:axis], size, *data.shape[axis + 1 :])
        if grid_axis is None:
            rest = replace(
                positions,
                tables=dict(sorted((positions.tables | {axis: np.zeros([1] * len(positions.grid), np.int64)}).items())),
            )
        else:
            rest = replace(positions, whole=positions.whole | {axis: grid_axis})
        middle = assemble(
            graph,
            self._write(IndexMap.of(inside, shape), replace(rest, slices=dict(others)), updates, combine),
            self._style,
        )
        if not is_static(each for place, each in enumerate(data.shape) if place != axis):
            # If another axis is empty, nothing is written, and the slice need not fit.
            room = graph.cut(value, axis, offset, stop, why).shape[axis]
            middle = graph.cut(middle, axis, 0, room, "Keeps an empty array's shape.", size=length)
        parts = [*([] if first == 0 else [before]), middle, graph.cut(value, axis, stop, END, why)]
        joined = graph.node(
            "Concat", parts, "joined", "Puts the written slice in its place.", value.dtype, value.shape, axis=axis
        )
        return IndexMap.of(joined, data.shape)
