"""Build the nodes that give an IndexMap. There are several ways, and which is fastest depends on the sizes."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from scatterlab.exporters.graph import INT64, Graph
from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import is_static
from scatterlab.rewriting.index_maps import IndexMap, Tile
from scatterlab.rewriting.positions import compressed

#: In the order in which they are preferred when they take the same time.
STYLES = ("blocks", "planes", "mask", "lookup")

_MAX_BLOCKS, _LONGEST_PERIOD = 64, 16
_PART = "Takes the cells that are needed from this value."


def assemble(graph: Graph, index_map: IndexMap, style: str) -> Value:
    """Whatever the style cannot do is done by a lookup, which can do anything."""
    if len(index_map.tiles) == 1:
        return _cut_out(graph, index_map) or _looked_up(graph, index_map)
    if style == "mask":
        return _masked(graph, index_map) or assemble(graph, index_map, "blocks")
    return (style != "lookup" and _in_blocks(graph, index_map, style)) or _looked_up(graph, index_map)


def _cut_out(graph: Graph, index_map: IndexMap) -> Value | None:
    """One tile, if each of its axes follows at most one axis of the IndexMap."""
    (tile,), follows = index_map.tiles, dict[int, int]()
    cuts = []
    for axis, coordinate in enumerate(tile.coordinates):
        table = None if isinstance(coordinate, int) else compressed(coordinate)
        along: Any = [coordinate] if table is None else [each for each, size in enumerate(table.shape) if size != 1]
        if len(along) > 1 or (along and along[0] in follows):
            return None
        follows |= dict.fromkeys(along, axis)
        cuts += [] if table is None else [(axis, table.reshape(-1))]
    if any(size != 1 and axis not in follows for axis, size in enumerate(index_map.shape)):
        return None
    value = _sliced(graph, tile.value, cuts)
    kept = sorted(follows.values())
    spare = [axis for axis in range(value.ndim) if axis not in kept]
    missing = [axis for axis in range(len(index_map.shape)) if axis not in follows]
    order = [follows[axis] for axis in sorted(follows)]
    if len(spare) == len(missing):
        unused = iter(spare)
        whole_order = [follows[axis] if axis in follows else next(unused) for axis in range(len(index_map.shape))]
        if whole_order == sorted(whole_order):
            return value
    value = graph.transpose(graph.squeeze(value, spare, "part", _PART), [kept.index(a) for a in order], "part", _PART)
    return graph.unsqueeze(value, missing, "part", _PART)


def _sliced(graph: Graph, value: Value, cuts: list[tuple[int, np.ndarray]]) -> Value:
    """All evenly spaced positions are taken by one Slice, and any others by a Gather each."""
    slices, shape, listed = [], list(value.shape), []
    for axis, positions in cuts:
        step = int(positions[1] - positions[0]) if positions.size > 1 else 1
        if positions.size == 0 or step < 1 or (np.diff(positions) != step).any():
            listed.append((axis, positions))
        elif positions.size != shape[axis]:
            slices.append((int(positions[0]), int(positions[-1]) + 1, axis, step))
            shape[axis] = positions.size
    if slices:
        bounds = [graph.integers(each, name) for each, name in zip(zip(*slices), ("starts", "stops", "axes", "steps"))]
        value = graph.node("Slice", [value, *bounds], "part", _PART, value.dtype, shape)
    for axis, positions in listed:
        value = graph.take(value, axis, graph.constant(positions, "positions", INT64), "part", _PART)
    return value


def _in_blocks(graph: Graph, index_map: IndexMap, style: str) -> Value | None:
    """Cut along the axis with the fewest changes of tile, assemble each block, and join them."""
    owner, rank = index_map.owner, len(index_map.shape)

    def changes(axis: int) -> list[int]:
        differs = np.diff(owner, axis=axis).any(tuple(each for each in range(rank) if each != axis))
        return (np.flatnonzero(differs) + 1).tolist()

    axis = min((axis for axis in range(rank) if owner.shape[axis] > 1), key=lambda axis: len(changes(axis)))
    size, edges = owner.shape[axis], [0, *changes(axis), owner.shape[axis]]
    for period in range(2, min(_LONGEST_PERIOD, size) + 1):
        repeats = size % period == 0 and np.array_equal(owner, np.roll(owner, period, axis))
        is_one_by_one = len(edges) > size
        if repeats and (len(edges) > 2 * period + 1 or (style == "planes" and is_one_by_one)):
            return _interleaved(graph, index_map, axis, period, style)
    if len(edges) > max(_MAX_BLOCKS, 2 * len(index_map.tiles)) or (len(edges) > 9 and np.squeeze(owner).ndim > 1):
        return None
    blocks = [assemble(graph, index_map.taken(axis, np.arange(*pair)), style) for pair in itertools.pairwise(edges)]
    return graph.concat(blocks, axis, "joined", "Joins the written cells and the others.")


def _interleaved(graph: Graph, index_map: IndexMap, axis: int, period: int, style: str) -> Value:
    """As planes, the parts are joined whole and then transposed, which is faster than copying cell by cell."""
    why, size = "Interleaves the written cells and the others.", index_map.owner.shape[axis]
    parts = [assemble(graph, index_map.taken(axis, np.arange(start, size, period)), style) for start in range(period)]
    place = 0 if style == "planes" else axis + 1
    joined = graph.concat([graph.unsqueeze(part, [place], "plane", why) for part in parts], place, "planes", why)
    if style == "planes":
        joined = graph.transpose(joined, [*range(1, axis + 2), 0, *range(axis + 2, joined.ndim)], "interleaved", why)
    return _merged_axes(graph, joined, axis, 2, why)


def _merged_axes(graph: Graph, value: Value, first: int, count: int, why: str) -> Value:
    """Make one axis of these neighbours, whose sizes are known."""
    if count == 0:
        return graph.unsqueeze(value, [first], "merged", why)
    merged: Any = value.shape[first : first + count]
    after = value.shape[first + count :]
    shape = (*value.shape[:first], math.prod(merged), *after)
    if is_static(shape) or not is_static(after) or 0 in shape or count == 1:
        return graph.reshape(value, shape, "merged", why)
    # A 0 keeps the size that the axis had, so no node is needed to read a free one.
    wanted = graph.integers([0] * first + list(shape[first:]), "merged_shape")  # type: ignore[arg-type]
    return graph.node("Reshape", [value, wanted], "merged", why, value.dtype, shape)


def _masked(graph: Graph, index_map: IndexMap) -> Value | None:
    """For a value that stays where it is, with one number written over parts of it."""
    rank = len(index_map.shape)
    stays = [tile for tile in index_map.tiles if tile.value.filler is None]
    in_place = len(stays) == 1 and [c if isinstance(c, int) else None for c in stays[0].coordinates] == [*range(rank)]
    if not in_place:
        return None
    result, why = stays[0].value, "Takes the written number where the mask is true."
    fillers = {
        number: tile.value.filler for number, tile in enumerate(index_map.tiles) if tile.value.filler is not None
    }
    distinct = {filler.tobytes(): filler for filler in fillers.values()}
    for key, filler in distinct.items():
        numbers = [number for number in fillers if fillers[number].tobytes() == key]
        mask = graph.constant(np.isin(index_map.owner, numbers), "mask")
        result = graph.where(mask, graph.constant(filler, "written"), result, "masked", why)
    return result


def _looked_up(graph: Graph, index_map: IndexMap) -> Value:
    """Join all tiles along one flat axis, and gather each cell from there."""
    why, rank = "Lists the cells that the result is gathered from.", len(index_map.shape)

    def is_whole(axis: int) -> bool:
        tables = [index_map.owner, *(c for tile in index_map.tiles for c in tile.coordinates if not isinstance(c, int))]
        follows = (sum(isinstance(c, int) and c == axis for c in tile.coordinates) for tile in index_map.tiles)
        return all(table.shape[axis] == 1 for table in tables) and all(count == 1 for count in follows)

    listed = [axis for axis in range(rank) if not is_whole(axis)]
    first = listed[0] if listed else 0
    # A whole axis between two listed ones is listed too if it can be, which saves transposing.
    listed = [
        a
        for a in range(rank)
        if a in listed or (listed and first < a < listed[-1] and isinstance(index_map.shape[a], int))
    ]
    whole = [axis for axis in range(rank) if axis not in listed]
    sizes: Any = [size if axis in listed else 1 for axis, size in enumerate(index_map.shape)]
    index, flats, start = np.zeros(sizes, np.int64), [], 0
    for number, tile in enumerate(index_map.tiles):
        flat, offsets = _flattened(graph, index_map, tile, whole, first, why)
        index = np.where(index_map.owner == number, start + offsets, index)
        flats.append(flat)
        start += flat.shape[first]  # type: ignore[operator]
    table = graph.constant(index.reshape([sizes[axis] for axis in listed]), "cells", INT64)
    result = graph.take(graph.concat(flats, first, "sources", why), first, table, "gathered", "Gathers each cell.")
    order = [*whole[:first], *listed, *whole[first:]]
    return graph.transpose(result, np.argsort(order).tolist(), "restored", "Puts the axes back in their order.")


def _flattened(
    graph: Graph, index_map: IndexMap, tile: Tile, whole: list[int], first: int, why: str
) -> tuple[Value, Any]:
    """The tile's value with one flat axis in place of all that are not whole, and each cell's offset along it."""
    follows = {c: axis for axis, c in enumerate(tile.coordinates) if isinstance(c, int) and c in whole}
    rest = [axis for axis in range(tile.value.ndim) if axis not in follows.values()]
    order = [*(follows[axis] for axis in whole[:first]), *rest, *(follows[axis] for axis in whole[first:])]
    offsets: Any = 0
    for axis in rest:
        offsets = offsets * tile.value.shape[axis] + index_map.table(tile.coordinates[axis])
    return _merged_axes(graph, graph.transpose(tile.value, order, "ordered", why), first, len(rest), why), offsets
