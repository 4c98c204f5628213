"""Find the chains of scatters with fixed positions in a graph, and compute their results without scatters."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx

from scatterlab.exporters.editing import attributes_of, combine_of, is_scatter
from scatterlab.exporters.graph import END, Graph
from scatterlab.exporters.values import Value
from scatterlab.graphs.protos import graphs_in
from scatterlab.rewriting.assembling import assemble
from scatterlab.rewriting.facts import Facts
from scatterlab.rewriting.mosaics import Mosaic
from scatterlab.rewriting.positions import NotFixed, Positions, positions_of
from scatterlab.rewriting.ramps import regrouped
from scatterlab.rewriting.sizes import Shape, is_static

_RELABELS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Cast")
_COMBINING = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@dataclass
class Chain:
    """Nodes that only move cells, and that hang together, with at least one scatter among them."""

    facts: Facts
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    positions: dict[str, Positions] = field(default_factory=dict)
    #: The values after a scatter that the rest of the graph reads, and the Shape nodes that look at a step in between.
    results: list[str] = field(default_factory=list)
    measures: list[onnx.NodeProto] = field(default_factory=list)

    @property
    def scatters(self) -> list[onnx.NodeProto]:
        return [node for node in self.nodes if is_scatter(node)]


def find_chains(facts: Facts) -> tuple[list[Chain], dict[str, str]]:
    """The chains, and for each scatter that is in none, why."""
    positions, reasons = {}, {}
    for node in filter(is_scatter, facts.graph.node):
        try:
            positions[node.name] = _usable_positions(facts, node)
        except NotFixed as error:
            reasons[node.name] = str(error)
    moving = [node for node in facts.graph.node if node.name in positions or _only_moves(facts, node)]
    leaders: dict[str, str] = {}

    def leader(name: str) -> str:
        while leaders.setdefault(name, name) != name:
            leaders[name] = leaders[leaders[name]]
            name = leaders[name]
        return name

    for node in moving:
        for name in _moved_inputs(node):
            leaders[leader(node.output[0])] = leader(name)
    groups: dict[str, Chain] = defaultdict(lambda: Chain(facts, positions=positions))
    for node in moving:
        groups[leader(node.output[0])].nodes.append(node)
    chains = [chain for chain in groups.values() if chain.scatters]
    readers = _readers(facts.graph)
    for chain in chains:
        _find_ends(chain, readers)
    return chains, reasons


def _usable_positions(facts: Facts, node: onnx.NodeProto) -> Positions:
    positions, shape, combine = positions_of(facts, node), facts.shapes[node.input[0]], combine_of(node)
    if node.input[0] not in facts.dtypes or (combine != "replace" and combine not in _COMBINING):
        raise NotFixed("no other operator does what it does")
    if combine != "replace" and positions.has_duplicates(shape):
        raise NotFixed("it reduces several writes into one cell")
    return positions


def _moved_inputs(node: onnx.NodeProto) -> list[str]:
    return [node.input[0], node.input[2]] if is_scatter(node) else [node.input[0]]


def _only_moves(facts: Facts, node: onnx.NodeProto) -> bool:
    if (
        node.domain
        or not node.input
        or not all(name in facts.shapes and name in facts.dtypes for name in (node.input[0], node.output[0]))
    ):
        return False
    old, new = facts.shapes[node.input[0]], facts.shapes[node.output[0]]
    # Shapes and indices are moved about too, but are no part of a chain.
    if node.output[0] in facts.fixed and facts.dtypes[node.output[0]].kind == "i":
        return False
    if node.op_type in _RELABELS:
        return regrouped(old, new) is not None and facts.dtypes[node.input[0]] == facts.dtypes[node.output[0]]
    if node.op_type == "Slice":
        bounds = facts.bounds(node)
        return bounds is not None and all(
            is_static((old[a], *each)) or (old[a] == new[a] and each[2] == 1) for a, each in bounds.items()
        )
    if node.op_type == "Gather":
        size, index = old[attributes_of(node).get("axis", 0)], facts.numbers(node.input[1])
        return isinstance(size, int) and index is not None and bool(((index >= -size) & (index < size)).all())
    return node.op_type == "Transpose"


def _readers(graph: onnx.GraphProto) -> dict[str, list[onnx.NodeProto | None]]:
    """For each value, the nodes that read it. None stands for the graph's outputs and for its subgraphs."""
    readers: dict[str, list[onnx.NodeProto | None]] = defaultdict(list)
    for each in graphs_in(graph):
        for node in each.node:
            for name in node.input:
                readers[name].append(node if each is graph else None)
        for output in each.output:
            readers[output.name].append(None)
    return readers


def _find_ends(chain: Chain, readers: dict[str, list[onnx.NodeProto | None]]) -> None:
    members, written = {node.name for node in chain.nodes}, set[str]()
    for node in chain.nodes:
        name = node.output[0]
        if is_scatter(node) or node.input[0] in written:
            written.add(name)
        outside = [
            each
            for each in readers[name]
            if each is None
            or each.name not in members
            or name not in _moved_inputs(each)
            or (is_scatter(each) and each.input[1] == name)
        ]
        chain.measures += [each for each in outside if each and each.op_type == "Shape"]
        if name in written and any(each is None or each.op_type != "Shape" for each in outside):
            chain.results.append(name)


class Builder:
    """Computes one chain's results in one style."""

    def __init__(self, chain: Chain, style: str) -> None:
        self._chain, self._facts, self._style, self._graph = chain, chain.facts, style, Graph(chain.facts.opset)
        self._mosaics: dict[str, Mosaic] = {}

    def results(self) -> dict[str, Value]:
        chain, graph, results = self._chain, self._graph, {}
        for node in chain.nodes:
            name = node.output[0]
            self._mosaics[name] = mosaic = self._scattered(node) if is_scatter(node) else self._moved(node)
            if name in chain.results:
                results[name] = assemble(graph, mosaic, self._style)
                if len(mosaic.tiles) > 1:
                    # It has to be computed anyway, so later steps may as well read from it.
                    self._mosaics[name] = self._leaf(name, mosaic.shape)
        for node in chain.measures:
            settings, mosaic = attributes_of(node), self._mosaics[node.input[0]]
            axes = range(len(mosaic.shape))[settings.get("start") : settings.get("end")]
            results[node.output[0]] = graph.vector([self._size(mosaic, axis) for axis in axes], "shape")
        return results

    def _size(self, mosaic: Mosaic, axis: int) -> Any:
        if isinstance(mosaic.shape[axis], int):
            return mosaic.shape[axis]
        tile = mosaic.tiles[0]
        return next(size for size, c in zip(tile.value.shape, tile.coordinates) if isinstance(c, int) and c == axis)

    def _leaf(self, name: str, shape: Shape) -> Mosaic:
        facts, node = self._facts, self._facts.producers.get(name)
        value = self._graph.input(name, facts.dtypes[name], shape)
        source = facts.numbers(node.input[0] if node and node.op_type == "Expand" else name, 2**20)
        if source is not None and source.size and source.tobytes() == source.flat[:1].tobytes() * source.size:
            value.filler = source.flat[:1].reshape(())
        return Mosaic.of(value, shape)

    def _mosaic(self, name: str) -> Mosaic:
        if name not in self._mosaics:
            self._mosaics[name] = self._leaf(name, self._facts.shapes[name])
        return self._mosaics[name]

    def _moved(self, node: onnx.NodeProto) -> Mosaic:
        mosaic, shape, settings = self._mosaic(node.input[0]), self._facts.shapes[node.output[0]], attributes_of(node)
        if node.op_type == "Transpose":
            return mosaic.rearranged(shape, list(settings.get("perm", range(len(shape))[::-1])))
        if node.op_type == "Gather":
            axis, index = settings.get("axis", 0) % len(mosaic.shape), self._facts.numbers(node.input[1])
            return mosaic.taken(axis, np.asarray(index % mosaic.shape[axis]))
        if node.op_type != "Slice":
            return mosaic.rearranged(shape, regrouped(mosaic.shape, shape) or [])
        for axis, (start, stop, step) in (self._facts.bounds(node) or {}).items():
            if shape[axis] != mosaic.shape[axis] or step != 1:
                mosaic = mosaic.taken(axis, np.arange(mosaic.shape[axis])[start:stop:step])
        return mosaic

    def _scattered(self, node: onnx.NodeProto) -> Mosaic:
        positions, name, facts = self._chain.positions[node.name], node.input[2], self._facts
        data = self._mosaic(node.input[0])
        if facts.shapes.get(name) == positions.grid:
            return self._write(data, positions, self._mosaic(name), combine_of(node))
        # The scatter's own rules say what shape its updates have, where the graph does not.
        facts.dtypes.setdefault(name, facts.dtypes[node.input[0]])
        value = (
            assemble(self._graph, self._mosaics[name], self._style)
            if name in self._mosaics
            else Value("Input", name, "", facts.dtypes[name], ())
        )
        relabelled = self._graph.node(
            "Same", [value], name, "", value.dtype, [s if isinstance(s, int) else None for s in positions.grid]
        )
        return self._write(data, positions, Mosaic.of(relabelled, positions.grid), combine_of(node))

    def _write(self, data: Mosaic, positions: Positions, updates: Mosaic, combine: str) -> Mosaic:
        graph, style = self._graph, self._style
        if positions.stretches:
            return self._write_stretch(data, positions, updates, combine)
        if combine != "replace":
            old, new = (assemble(graph, each, style) for each in (data.at(positions), updates))
            new, why = graph.assume(new, old.shape), "Combines each update with the one cell that it goes to."
            updates = Mosaic.of(graph.binary(_COMBINING[combine], old, new, "combined", why), positions.grid)
        return data.written(positions, updates)

    def _write_stretch(self, data: Mosaic, positions: Positions, updates: Mosaic, combine: str) -> Mosaic:
        """Cut the stretch out at run time, write all of it, and put it back between what lies before and after."""
        graph, why = self._graph, "Keeps the cells beside the stretch that is written."
        (axis, (grid_axis, start)), *others = positions.stretches.items()
        value, length = assemble(graph, data, self._style), 1 if grid_axis is None else self._size(updates, grid_axis)
        first: Any = start if isinstance(start, int) else graph.input(start, self._facts.dtypes[start], [1])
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
            self._write(Mosaic.of(inside, shape), replace(rest, stretches=dict(others)), updates, combine),
            self._style,
        )
        parts = [*([] if first == 0 else [before]), middle, graph.cut(value, axis, stop, END, why)]
        joined = graph.node(
            "Concat", parts, "joined", "Puts the written stretch in its place.", value.dtype, value.shape, axis=axis
        )
        return Mosaic.of(joined, data.shape)
