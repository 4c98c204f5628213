"""In a worker: check each node of a model on the inputs that a runtime really gave it.

When whole outputs differ from the reference's, this finds the node at fault, or the choices that the runtime made.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, TypedDict

import numpy as np
import onnx_ir as ir

from scatterlab.dtypes import float_info, is_float
from scatterlab.errors import RouteError
from scatterlab.graphs.draws import is_random
from scatterlab.graphs.editing import cut_out
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import attributes_of, is_scatter
from scatterlab.graphs.scopes import nodes_within, to_ir, to_proto
from scatterlab.graphs.weights import received, stored
from scatterlab.kernels.jitter import absolute_error
from scatterlab.kernels.tolerance import Tolerance
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import execute
from scatterlab.providers.runtimes.baseline import open_baseline
from scatterlab.verdicts.differences import flattened, judge_array
from scatterlab.verdicts.judge import MATCH, Judgement, worst

_SUMS = ("ReduceSum", "ReduceMean", "CumSum", "MatMul", "Gemm", "Conv", "Einsum", "GlobalAveragePool")


class Checked(TypedDict):
    #: What the first wrong node got wrong.
    fault: str | None
    #: The nodes that broke a tie in their own way, and those that rounded a sum in their own way.
    ties: list[str]
    sums: list[str]
    #: Those that differ, but hold duplicate indices, ties or random numbers out of sight.
    unchecked: list[str]
    #: Those that hold no scatter, and where ONNX Runtime's plain kernel agrees with the runtime against the evaluator.
    disputed: list[str]


def check_nodes(model: bytes | str, values: dict[str, Any], tolerance: dict[str, Any]) -> Checked:
    """The scatters of the main graph are left out, since the judge has seen those."""
    proto, folder = received(model)
    graph, checked = to_ir(proto, folder or ""), Checked(fault=None, ties=[], sums=[], unchecked=[], disputed=[])
    for node in graph.graph:
        if is_scatter(node) or node.op_type == "Constant":
            continue
        alone, name = _Alone(graph, node, values, folder, Tolerance(**tolerance)), str(node.name)
        expected, is_loose = alone.evaluate(alone.feeds)
        judgement = alone.judge(expected)
        is_alike = judgement.is_right and node.op_type in _SUMS and np.array_equal(alone.found[0], expected[0])
        if node.op_type in _SUMS and not is_alike and alone.is_another_rounding():
            checked["sums"].append(name)
        elif judgement.is_right:
            continue
        elif node.op_type == "TopK" and alone.is_another_ranking(expected):
            checked["ties"].append(name)
        elif is_loose:
            checked["unchecked"].append(name)
        elif alone.has_a_second():
            checked["disputed"].append(name)
        else:
            return checked | {"fault": f"The first node to go wrong is {name} ({node.op_type}). {judgement.detail}"}
    return checked


class _Alone:
    """One node as a model of its own, with what it got and what it gave in the runtime."""

    def __init__(
        self, model: ir.Model, node: ir.Node, values: dict[str, Any], folder: Path | None, tolerance: Tolerance
    ) -> None:
        self._node, self._within, self._folder = node, list(nodes_within(node, model)), folder
        self._tolerance, outputs = tolerance, [value for value in node.outputs if value.name]
        self._names = [str(value.name) for value in outputs]
        self._model, inputs = cut_out(model, outputs, lambda each: each is node, lambda value: None)
        self.found = [values[name] for name in self._names]
        self.feeds = {
            str(value.name): values[str(value.name)] if value.name in values else value.const_value.numpy()  # type: ignore[union-attr]
            for value in inputs
        }

    def _runnable(self, feeds: dict[str, Any]) -> Runnable:
        for value in self._model.graph.inputs:
            if isinstance(array := feeds[str(value.name)], np.ndarray):
                value.type, value.shape = ir.TensorType(ir.DataType.from_numpy(array.dtype)), None
        return Runnable(stored(to_proto(self._model), None, self._folder), feeds)

    def evaluate(self, feeds: dict[str, Any]) -> tuple[list[Any], bool]:
        """The node's outputs, and whether something inside it, out of sight, was free to give another answer."""
        seen: list[Any] = []
        with np.errstate(all="ignore"):
            returned = open_baseline(self._runnable(feeds).model_bytes, seen).run(None, feeds)
        is_loose = any(call.trace().order_dependent for _, call in seen) or any(map(is_random, self._within))
        is_loose |= any(each.op_type == "TopK" for each in self._within[1:])
        return [each if isinstance(each, list) else np.asarray(each) for each in returned], is_loose

    def judge(self, outputs: list[Any]) -> Judgement:
        found, expected, judgements = flattened(self._names, self.found), flattened(self._names, outputs), [MATCH]
        operand = self._operand()
        for name, array in expected.items():
            judgement = judge_array(name, found.get(name), array, self._tolerance)
            if len(judgement.wrong_cells) and is_float(array.dtype) and np.shape(operand) == array.shape:
                error = np.abs(found[name].astype(float) - array.astype(float))
                is_near = error <= absolute_error(self._node.op_type, np.asarray(operand))
                far = self._tolerance.far_cells(found[name], array) & ~is_near
                judgement = judge_array(name, found[name], array, self._tolerance, far)
            judgements.append(judgement)
        return worst(*judgements)

    def _operand(self) -> Any:
        first = self._node.inputs[0] if self._node.inputs else None
        return None if first is None else self.feeds[str(first.name)]

    def has_a_second(self) -> bool:
        """The evaluator has faults of its own. Only its scatters are ours, and held to more than one implementation."""
        if any(map(is_scatter, self._within)):
            return False
        try:
            second = execute(self._runnable(self.feeds), Provider("cpu", threads=1), optimize=False)
        except RouteError:
            return False
        return self.judge(second.outputs).is_right

    def is_another_rounding(self) -> bool:
        """In any order, a sum of n terms errs by at most n roundings of the sum of their magnitudes."""
        found, wide = (
            self.found[0],
            {n: array.astype(float) for n, array in self.feeds.items() if is_float(array.dtype)},
        )
        if not is_float(found.dtype) or not wide:
            return False
        exact = self.evaluate(self.feeds | wide)[0][0]
        magnitude = self.evaluate(self.feeds | {name: np.abs(array) for name, array in wide.items()})[0][0]
        terms = max(max(array.size // max(found.size, 1), *array.shape[-2:], 1) for array in wide.values())
        # Runtimes add 16-bit floats in float32.
        spacing = float(float_info(found.dtype).eps)
        bound = np.abs(magnitude) * (terms * min(spacing, float(np.finfo("float32").eps)) / 2 + spacing)
        return exact.shape == found.shape and bool((np.abs(found.astype(float) - exact) <= bound).all())

    def is_another_ranking(self, expected: list[Any]) -> bool:
        """Whether these are distinct positions that hold the values which the evaluator chose."""
        settings, ranked, (values, positions) = attributes_of(self._node), self._operand(), self.found
        axis = settings.get("axis", -1)
        if positions.shape != expected[1].shape or ((positions < 0) | (positions >= ranked.shape[axis])).any():
            return False
        ordered = (
            (values, expected[0]) if settings.get("sorted", 1) else (np.sort(values, axis), np.sort(expected[0], axis))
        )
        pairs = [(values, np.take_along_axis(ranked, positions, axis)), ordered]
        are_distinct = np.diff(np.sort(positions, axis), axis=axis).all()
        return bool(are_distinct) and all(np.array_equal(a.astype(float), b.astype(float), True) for a, b in pairs)
