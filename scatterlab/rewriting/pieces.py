"""Cut the part that one change touches out of a model, so that it can be timed and checked without any weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import is_float
from scatterlab.errors import RouteError
from scatterlab.exporters.editing import tidied
from scatterlab.exporters.graph import element_type
from scatterlab.graphs.protos import graphs_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.providers.running import execute
from scatterlab.rewriting.examples import MAX_ELEMENTS, STEADY_CPU, original_outputs, random_array
from scatterlab.rewriting.facts import Facts
from scatterlab.verdicts.tolerance import Tolerance

_MAX_EMBEDDED = 2**22
_INDEX_ARITHMETIC = ("Slice", "Range", "Unsqueeze", "Squeeze", "Reshape", "Concat", "Add", "Cast", "Transpose")


@dataclass
class Piece:
    """The nodes behind some values, at one set of sizes, with what the original nodes give."""

    facts: Facts
    #: The same graph's facts, with a number for each free size.
    sized: Facts
    results: list[str]
    #: The names of the nodes that are replaced.
    members: Collection[str]
    #: Makes the array for an input, from its name, shape and dtype.
    make: Callable[[str, Any, np.dtype], np.ndarray]

    def __post_init__(self) -> None:
        self.old = self.runnable(onnx.GraphProto())
        self.expected = original_outputs(self.old)

    def runnable(self, new: onnx.GraphProto) -> Runnable:
        """With these nodes in place of the ones that gave the same values."""
        graph = onnx.GraphProto(name="piece", initializer=new.initializer)
        feeds, seen = {}, {each.name for each in new.initializer}
        replacing, waiting = {name: node for node in new.node for name in node.output}, list(self.results)
        while waiting:
            if not (name := waiting.pop()) or name in seen:
                continue
            node = replacing.get(name) or self.facts.producers.get(name)
            if node is not None and (name in replacing or self._belongs(node)):
                graph.node.append(node)
                seen.update(node.output)
                waiting += _read_by(node)
            elif (constant := self.facts.numbers(name, _MAX_EMBEDDED)) is not None:
                graph.initializer.append(onnx.numpy_helper.from_array(constant, name))
            else:
                shape, dtype = self.sized.shapes[name], self.facts.dtypes[name]
                if math.prod(shape) > MAX_ELEMENTS:
                    raise MemoryError(name)
                feeds[name] = self.make(name, shape, dtype)
                # Free sizes stay free, or the runtime would fold away what the real model has to compute.
                declared = self.facts.onnx_shape(name)
                graph.input.append(onnx.helper.make_tensor_value_info(name, element_type(dtype), declared))
            seen.add(name)
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self.results)
        model = self.facts.model
        return Runnable(
            tidied(onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)), feeds
        )

    def _belongs(self, node: onnx.NodeProto) -> bool:
        """Index arithmetic and filled arrays go with the piece, since they follow from its other inputs."""
        facts = self.facts
        if node.name in self.members or node.op_type in ("Expand", "ConstantOfShape"):
            return True
        is_integer = all(facts.dtypes.get(name) == np.int64 for name in (*node.input, *node.output) if name)
        return node.output[0] in facts.fixed or (is_integer and node.op_type in _INDEX_ARITHMETIC)

    def agrees(self, new: onnx.GraphProto, tolerance: Tolerance) -> bool:
        assert self.expected is not None
        try:
            found = execute(self.runnable(new), STEADY_CPU).outputs
        except RouteError:
            return False
        return tolerance.judge_all(self.results, found, self.expected).is_right


class IndexPiece(Piece):
    """One scatter whose index is an input."""

    def _belongs(self, node: onnx.NodeProto) -> bool:
        return node.name in self.members


def _read_by(node: onnx.NodeProto) -> list[str]:
    graphs = list(graphs_in(onnx.GraphProto(node=[node])))[1:]
    own = {name for graph in graphs for each in graph.node for name in each.output}
    own |= {entry.name for graph in graphs for entry in (*graph.input, *graph.initializer)}
    return [*node.input, *(name for graph in graphs for each in graph.node for name in each.input if name not in own)]


def usable_pieces(make: Callable[[Facts, int], Piece], sizings: Iterator[Facts], most: int) -> list[Piece]:
    """The piece at each set of sizes at which the original nodes run. `make` also takes a bound for integers."""
    pieces: list[Piece] = []
    for sized in sizings:
        for bound in (1000, 2):
            try:
                piece = make(sized, bound)
            except (KeyError, MemoryError):
                # An input's rank is not known, or it would be too large at these sizes.
                break
            if piece.expected is not None:
                pieces.append(piece)
                break
        if len(pieces) >= most:
            break
    return pieces


def with_extremes(name: str, shape: Any, dtype: np.dtype, bound: int, combines: set[str]) -> np.ndarray:
    """A random array. If it holds floats, a few are infinite or NaN, and those must reach no other cell."""
    # ONNX leaves NaN under max and min open.
    extremes = (np.inf, -np.inf) if combines & {"max", "min"} else (np.inf, -np.inf, np.nan)
    array = random_array(name, shape, dtype, bound)
    if is_float(dtype) and array.size > 2 * len(extremes):
        places = np.argsort(random_array(name, [min(array.size, 64)], np.dtype(float), 2))[: len(extremes)]
        array.flat[places] = extremes
    return array
