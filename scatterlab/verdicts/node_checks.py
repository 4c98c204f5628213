"""In a worker: check each node of a model on the inputs that a runtime really gave it.

When whole outputs differ from the baseline's, this tells a fault from a difference that the runtime was free to make.
"""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np
import onnx

from scatterlab.dtypes import float_info, is_float
from scatterlab.errors import RouteError
from scatterlab.graphs.protos import SCATTER_BUILDERS, graphs_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import array_of, received, stored
from scatterlab.programs.onnx_models.onnx_program import is_random
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import execute
from scatterlab.providers.runtimes.baseline import open_baseline
from scatterlab.verdicts.tolerance import Tolerance

_SUMS = ("ReduceSum", "ReduceMean", "CumSum", "MatMul", "Gemm", "Conv", "Einsum", "GlobalAveragePool")


class Checked(TypedDict):
    #: What the first wrong node got wrong.
    fault: str | None
    #: The nodes that broke a tie in their own way or drew random numbers, and those that could not be checked.
    free: list[str]
    unchecked: list[str]
    #: Those that hold no scatter, and where ONNX Runtime's plain kernel agrees with the runtime against the evaluator.
    disputed: list[str]


def check_nodes(model: bytes | str, values: dict[str, Any], tolerance: dict[str, Any]) -> Checked:
    """The scatters of the main graph are left out, since the judge has seen those."""
    (proto, folder), limits = received(model), Tolerance(**tolerance)
    values = {tensor.name: array_of(tensor, folder) for tensor in proto.graph.initializer} | values
    proto.graph.ClearField("initializer")
    proto = stored(proto, None, folder)
    checked: Checked = {"fault": None, "free": [], "unchecked": [], "disputed": []}
    for node in proto.graph.node:
        found = [values[name] for name in node.output if name]
        if node.op_type in SCATTER_BUILDERS:
            continue
        if is_random(node):
            checked["free"].append(node.name)
            continue
        expected, is_loose = _evaluate(proto, node, values)
        judgement = limits.judge_all([name for name in node.output if name], found, expected)
        if judgement.is_right or (node.op_type in _SUMS and _is_another_rounding(proto, node, values, found[0])):
            continue
        if node.op_type == "TopK" and _is_another_ranking(node, values[node.input[0]], found, expected):
            checked["free"].append(node.name)
        elif is_loose:
            checked["unchecked"].append(node.name)
        elif _has_a_second(proto, node, values, limits):
            checked["disputed"].append(f"{node.name} ({node.op_type})")
        else:
            return checked | {
                "fault": f"The first node to go wrong is {node.name} ({node.op_type}). {judgement.detail}"
            }
    return checked


def _alone(proto: onnx.ModelProto, node: onnx.NodeProto, values: dict[str, Any]) -> tuple[Runnable, list[Any]]:
    """A model of this one node, and the nodes within it."""
    called = any(function.name == node.op_type for function in proto.functions)
    roots = [onnx.GraphProto(node=[node]), *(proto.functions if called else ())]
    within = [each for root in roots for graph in graphs_in(root) for each in graph.node]
    feeds = {name: values[name] for each in within for name in each.input if name in values}
    graph = onnx.GraphProto(name="node", node=[node])
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name)
    for name, value in feeds.items():
        entry = graph.input.add(name=name)
        if isinstance(value, np.ndarray):
            entry.type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
    model = onnx.ModelProto(
        ir_version=proto.ir_version, opset_import=proto.opset_import, graph=graph, functions=proto.functions
    )
    return Runnable(model, feeds), within


def _has_a_second(proto: onnx.ModelProto, node: onnx.NodeProto, values: dict[str, Any], limits: Tolerance) -> bool:
    """The evaluator has faults of its own. Only its scatters are ours, and held to more than one implementation."""
    alone, within = _alone(proto, node, values)
    if any(each.op_type in SCATTER_BUILDERS for each in within):
        return False
    try:
        second = execute(alone, Provider("cpu", threads=1), optimize=False).outputs
    except RouteError:
        return False
    names = [name for name in node.output if name]
    return limits.judge_all(names, [values[name] for name in names], second).is_right


def _evaluate(proto: onnx.ModelProto, node: onnx.NodeProto, values: dict[str, Any]) -> tuple[list[Any], bool]:
    """The node's outputs, and whether something inside it, out of sight, was free to give another answer."""
    alone, within = _alone(proto, node, values)
    seen: list[Any] = []
    with np.errstate(all="ignore"):
        returned: Any = open_baseline(alone.model_bytes, seen).run(None, alone.feeds)
    is_loose = any(call.trace().order_dependent for _, call in seen)
    is_loose |= any(each.op_type == "TopK" or is_random(each) for each in within[1:])
    return [each if isinstance(each, list) else np.asarray(each) for each in returned], is_loose


def _is_another_rounding(proto: onnx.ModelProto, node: onnx.NodeProto, values: dict[str, Any], found: Any) -> bool:
    """In any order, a sum of n terms errs by at most n roundings of the sum of their magnitudes."""
    inputs = {name: values[name] for name in node.input if name}
    wide = {name: array.astype(float) for name, array in inputs.items() if is_float(array.dtype)}
    if not is_float(found.dtype) or not wide:
        return False
    exact = _evaluate(proto, node, inputs | wide)[0][0]
    magnitude = _evaluate(proto, node, inputs | {name: np.abs(array) for name, array in wide.items()})[0][0]
    terms = max(max(array.size // max(found.size, 1), *array.shape[-2:], 1) for array in wide.values())
    # Runtimes add 16-bit floats in float32.
    spacing = float(float_info(found.dtype).eps)
    bound = np.abs(magnitude) * (terms * min(spacing, float(np.finfo("float32").eps)) / 2 + spacing)
    return exact.shape == found.shape and bool((np.abs(found.astype(float) - exact) <= bound).all())


def _is_another_ranking(node: onnx.NodeProto, ranked: np.ndarray, found: list[Any], expected: list[Any]) -> bool:
    """Whether these are distinct positions that hold the values which the evaluator chose."""
    settings = {entry.name: entry.i for entry in node.attribute}
    axis, (values, positions) = settings.get("axis", -1), found
    if positions.shape != expected[1].shape or ((positions < 0) | (positions >= ranked.shape[axis])).any():
        return False
    pairs = [(values, np.take_along_axis(ranked, positions, axis))]
    pairs.append(
        (values, expected[0]) if settings.get("sorted", 1) else (np.sort(values, axis), np.sort(expected[0], axis))
    )
    are_distinct = np.diff(np.sort(positions, axis), axis=axis).all()
    return bool(are_distinct) and all(
        np.array_equal(a.astype(float), b.astype(float), equal_nan=True) for a, b in pairs
    )
