"""Make the scatters that stay safe: for the target, for `avoid`, and against the faults that runtimes are known for."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.dtypes import dtype_named, is_float, is_half
from scatterlab.errors import ScatterError
from scatterlab.exporters.graph import INT64, Graph, computable
from scatterlab.exporters.lowerings.targets import choose_route, flat_offsets
from scatterlab.exporters.protobuf import build_nodes
from scatterlab.exporters.scatter_nodes import input_for, target_of, tuple_length
from scatterlab.exporters.values import Value
from scatterlab.graphs.dimensions import Shape, is_static
from scatterlab.graphs.inputs import random_array
from scatterlab.graphs.scatters import attributes_of, combine_of, scatters_in
from scatterlab.graphs.scopes import producer_of
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.providers.forecasts import Scatter, scatter_at
from scatterlab.providers.provider import Provider, kind_of
from scatterlab.resource_limits import describe_bytes
from scatterlab.rewriting.dense import by_comparing
from scatterlab.rewriting.scatter_free import by_inverse, by_sorting, without_scatter
from scatterlab.rewriting.subgraphs import Subgraph, with_extremes
from scatterlab.rewriting.targets import works
from scatterlab.rewriting.work import Change, Round, Work

_MAX_COMPARISONS = 2**28
#: With so few writes, or so few cells, comparing each with each is quicker than sorting them.
_FEW = 16
#: The providers whose TopK takes any count. TensorRT's stops at 3,840, and others lack it.
_SORTING = ("cpu", "cuda", "openvino", "reference")
_OPERATORS = ("ScatterElements", "ScatterND")


def make_safe(work: Work) -> bool:
    """Returns whether anything changed."""
    changes = Round(work)
    for node in scatters_in(work.model):
        scatter = scatter_at(changes.inference, node)
        if problems := _problems(work, scatter, _is_from_data(changes.inference, node)):
            _legalize(changes, node, scatter, problems)
    return changes.finish()


def _is_from_data(inference: ShapeInference, node: ir.Node) -> bool:
    return node.inputs[1] not in inference.fixed


def _problems(work: Work, scatter: Scatter, is_from_data: bool) -> list[str]:
    reduces, problems = scatter.reduction not in (None, "none"), []
    provider = work.target.provider if work.target else Provider("cpu")
    if scatter.operator in work.avoid:
        problems.append(f"{scatter.operator} is to be avoided.")
    if work.target and scatter.reduction == "none":
        problems.append('Some parsers refuse a reduction that is written out, even "none".')
    if reduces and scatter.operator in kind_of(provider).races_in and provider.threads != 1:
        problems.append(f"On {provider.name}, {scatter.operator} loses updates when threads reduce into one cell.")
    if work.target and not works(answer := work.target.answer(scatter, takes_any_index=is_from_data)):
        problems.append(str(answer))
    if not work.target and reduces and scatter.dtype in ("float16", "bfloat16", "bool"):
        problems.append(f"Most runtimes have no such reduction in {scatter.dtype}.")
    return problems


def _candidates(scatter: Scatter) -> Iterator[Scatter]:
    """The same writes by another node, with the smallest change first."""
    plain = replace(scatter, reduction=None if scatter.reduction == "none" else scatter.reduction, index_dtype="int64")
    is_narrow = scatter.dtype in ("float16", "bfloat16", "bool", "int8", "int16", "uint8")
    for operator in sorted(_OPERATORS, key=lambda operator: operator != scatter.operator):
        for dtype in (scatter.dtype, *([computable(dtype_named(scatter.dtype)).name] if is_narrow else [])):
            yield replace(plain, operator=operator, dtype=dtype)


def _best_scatter(work: Work, scatter: Scatter, is_from_data: bool) -> Scatter | None:
    """One with no problem, or else one that has only some of the problems that the node has now."""
    problems = set(_problems(work, scatter, is_from_data))
    candidates = {candidate: set(_problems(work, candidate, is_from_data)) for candidate in _candidates(scatter)}
    improved = [each for each in candidates if candidates[each] < problems and each.operator not in work.avoid]
    return min(improved, key=lambda candidate: len(candidates[candidate]), default=None)


def _legalize(changes: Round, node: ir.Node, scatter: Scatter, problems: list[str]) -> None:
    work, inference, graph, name = changes.work, changes.inference, Graph(changes.work.opset), str(node.name)
    better = _best_scatter(work, scatter, _is_from_data(inference, node))
    why_a_scatter = work.reasons.get(name)
    work.reasons[name] = f"no other scatter does better. {' '.join(problems)} With avoid, every scatter is replaced"
    if better is None and scatter.operator not in work.avoid:
        return
    knows_ranks = all(value in inference.shapes for value in node.inputs if value is not None)
    if not knows_ranks or combine_of(node) == "mean" or scatter.dtype in ("unknown", "object"):
        work.reasons[name] = "its ranks are not known, or no other operator does what it does"
        return
    inputs = [input_for(graph, inference, value) for value in node.inputs if value is not None]
    subgraph = Subgraph(inference, node.outputs, [node], functools.partial(_input, node), takes_index=True)
    if better is None and _can_sort(work) and _inverted(changes, graph, node, inputs, " ".join(problems)):
        return
    if node.op_type == "TensorScatter":
        forms: Iterable[tuple[Value, str]] = [(_as_elements(graph, node, *inputs), "Replaced by ScatterElements.")]
    elif better:
        forms = [(_by_scatter(graph, node, better, *inputs), _described(scatter, better))]
        problems += _risks_elsewhere(scatter, better)
    else:
        forms = _scatter_free_forms(changes, graph, node, inputs)
    for result, what in forms:
        new = build_nodes({str(node.outputs[0].name): result}, changes.taken)
        if changes.plan_if_right(
            subgraph, changes.examples_for(subgraph), new, Change((name,), what, " ".join(problems))
        ):
            written = (each.name for each in new.node if each.op_type in _OPERATORS)
            work.reasons |= dict.fromkeys(written, why_a_scatter) if why_a_scatter else {}
            return
    work.reasons[name] = "its replacement could not be shown to give the same values"


def _can_sort(work: Work) -> bool:
    return work.target is None or work.target.provider.name in _SORTING


def _inverted(changes: Round, graph: Graph, node: ir.Node, inputs: list[Value], reason: str) -> bool:
    """Plan a Gather in place of a scatter by a permutation, and say whether that was possible."""
    inference = changes.inference
    if node.op_type == "TensorScatter" or (result := by_inverse(graph, inference, node, inputs[2])) is None:
        return False
    # The check needs a real permutation, so the nodes that make it are part of what is checked.
    members = [node]
    while members[-1].op_type != "TopK":
        members.append(members[-1].inputs[1 if members[-1] is node else 0].producer())  # type: ignore[union-attr,arg-type]

    def make(sized: ShapeInference, value: ir.Value, bound: int) -> np.ndarray:
        return random_array(str(value.name), sized.shapes[value], sized.dtypes[value], bound)

    subgraph = Subgraph(inference, node.outputs, members, make, takes_index=False, cells=node.inputs[2:])
    new = build_nodes({str(node.outputs[0].name): result}, changes.taken)
    change = Change((str(node.name),), "Replaced by a Gather, by the inverse of its permutation.", reason)
    return changes.plan_if_right(subgraph, changes.examples_for(subgraph), new, change)


def _risks_elsewhere(old: Scatter, new: Scatter) -> list[str]:
    races = new.reduction and new.operator != old.operator and new.operator in kind_of(Provider("cpu")).races_in
    return (
        [f"Keep this model to its target: on ONNX Runtime's CPU with several threads, {new.operator} loses updates."]
        if races
        else []
    )


def _scatter_free_forms(
    changes: Round, graph: Graph, node: ir.Node, inputs: list[Value]
) -> Iterator[tuple[Value, str]]:
    """The best first."""
    can_sort, form = _can_sort(changes.work), _dense_form(changes.inference, node)
    # ONNX Runtime reduces integers by way of floats, which lose digits.
    is_exact = combine_of(node) == "replace" or is_float(inputs[0].dtype)
    if not can_sort or (is_exact and _has_few_comparisons(changes.inference, node, form)):
        what = f"Replaced by comparisons, {_check_cost(changes, node, form)}."
        yield without_scatter(graph, node, inputs, form, by_comparing), what
    if can_sort:
        what = "Replaced by sorting its cells and its writes, which takes n log n steps for n of them."
        yield without_scatter(graph, node, inputs, "rows" if form == "rows" else "cells", by_sorting), what


def _has_few_comparisons(inference: ShapeInference, node: ir.Node, form: str) -> bool:
    """Whether that is so in every run."""
    sizes = _compared_sizes(inference, node, form)
    return any(is_static(side) and math.prod(side) <= _FEW for side in sizes)


def _compared_sizes(inference: ShapeInference, node: ir.Node, form: str) -> tuple[Shape, Shape]:
    """The sizes that count the cells, and those that count the writes, of which each is compared with each."""
    data, indices, updates = _shapes(inference, node)
    if node.op_type == "ScatterND":
        return data[: indices[-1]], indices[:-1]
    axis = attributes_of(node).get("axis", 0)
    return (data, updates) if form == "cells" else ((data[axis],), (updates[axis],))


def _described(old: Scatter, new: Scatter) -> str:
    if old.operator == new.operator and old.dtype == new.dtype:
        return "Written again without its reduction attribute." if old.reduction == "none" else "Given int64 indices."
    return f"Replaced by {new.operator}{'' if old.dtype == new.dtype else f' in {new.dtype}'}."


def _by_scatter(graph: Graph, node: ir.Node, new: Scatter, data: Value, indices: Value, updates: Value) -> Value:
    why, dtype = f"The scatter is done in {new.dtype}.", data.dtype
    data, updates = (graph.cast(value, dtype_named(new.dtype), why) for value in (data, updates))
    indices, why = graph.cast(indices, INT64, "Every runtime takes int64 indices."), "Writes each update to its cell."
    settings: dict[str, Any] = {"reduction": new.reduction} if new.reduction else {}
    target = target_of(graph, node, data, indices, updates)
    if new.operator == node.op_type:
        settings |= {"axis": attributes_of(node).get("axis", 0)} if new.operator == "ScatterElements" else {}
        result = graph.node(new.operator, [data, indices, updates], "written", why, data.dtype, data.shape, **settings)
    else:
        is_nd = new.operator == "ScatterND"
        route = (
            flat_offsets(graph, data.shape, target) if is_nd else choose_route(graph, data.shape, target, reduces=True)
        )
        if is_nd:
            tuples = graph.unsqueeze(route.indices, [1], "indices", "Makes an index tuple of each offset.")
            route = replace(route, kind="ND", indices=tuples, attributes={})
        result = route.restore(
            route.scatter(route.prepare(data), route.arrange(updates), "written", why, new.reduction)
        )
    return graph.narrow(result, dtype)


def _as_elements(graph: Graph, node: ir.Node, cache: Value, update: Value, starts: Value | None = None) -> Value:
    settings, why = attributes_of(node), "Lists the positions that TensorScatter writes to."
    axis, rank = settings.get("axis", -2) % cache.ndim, cache.ndim
    index = graph.unsqueeze(graph.range(update.shape[axis], "steps", why), range(1, rank - axis), "steps", why)
    if starts is not None:
        index = graph.binary("Add", graph.unsqueeze(starts, range(1, rank), "starts", why), index, "positions", why)
    if settings.get("mode") == "circular":
        index = graph.binary("Mod", index, graph.vector([cache.shape[axis]], "length"), "wrapped", why)
    inputs = [cache, graph.expand(index, update.shape, "indices", why), update]
    return graph.node("ScatterElements", inputs, "written", "Writes the update.", cache.dtype, cache.shape, axis=axis)


def _dense_form(inference: ShapeInference, node: ir.Node) -> str:
    if node.op_type == "ScatterND":
        return "rows"
    data, updates, index = inference.shapes[node.inputs[0]], inference.shapes[node.inputs[2]], node.inputs[1]
    axis = attributes_of(node).get("axis", 0) % len(data)
    if any(
        data[each] not in (updates[each], inference.shapes[index][each]) for each in range(len(data)) if each != axis
    ):
        return "cells"
    # Exporters expand a vector to the shape of the updates.
    while producer := producer_of(index, "Expand", "Identity", "Cast"):
        index = producer.inputs[0]
    shape = inference.shapes.get(index)
    is_line = shape is not None and all(
        size == 1 for each, size in enumerate(shape, len(data) - len(shape)) if each != axis
    )
    return "rows" if is_line and is_static(size for each, size in enumerate(data) if each != axis) else "along"


def _check_cost(changes: Round, node: ir.Node, form: str) -> str:
    """Say what comparisons cost, and check at no sizes where that is absurd. Raises if it is so at the real ones."""
    costs = {sizing: _cost(changes.at(sizing), node, form) for sizing in changes.work.sizings}
    affordable = [sizing for sizing, (count, _) in costs.items() if count <= _MAX_COMPARISONS]
    first = changes.work.sizings[0]
    if not affordable or (first.is_real and first not in affordable):
        limit = f"That is past the limit of {_MAX_COMPARISONS:,} comparisons."
        raise ScatterError(
            f"Without any scatter, node {node.name} would take {costs[first][1]}. {limit}{_other(changes.work)}"
        )
    changes.work.sizings = affordable
    shown = affordable[0]
    guessed = "" if shown.is_real else f". That is with {shown}, and it grows with the cells times the writes"
    return f"at a cost of {costs[shown][1]}{guessed}"


def _other(work: Work) -> str:
    allowed = [operator for operator in _OPERATORS if operator not in work.avoid]
    place = work.target.provider.name if work.target else "cpu"
    return f" {allowed[0]} would not be safe for it on {place}, though it may be on another target." if allowed else ""


def _cost(sized: ShapeInference, node: ir.Node, form: str) -> tuple[int, str]:
    """The number of comparisons, and the same in words."""
    (cells, writes), updates = map(math.prod, _compared_sizes(sized, node, form)), _shapes(sized, node)[2]
    # Whole rows are replaced by a lookup and added by a matrix product. Anything else compares cell by cell.
    by_rows = form == "rows" and combine_of(node) in ("replace", "add")
    count = cells * (writes if by_rows else math.prod(updates))
    figure = f"{count:,} comparisons and about {describe_bytes(9 * count)} in each run"
    return count, f"{figure}, where the scatter made {math.prod(updates):,} writes"


def _shapes(sized: ShapeInference, node: ir.Node) -> tuple[Shape, Shape, Shape]:
    """Of the data, the indices and the updates. Dynamic sizes were guessed one by one, and are made to fit here."""
    data, indices, updates = (sized.shapes[value] for value in node.inputs)
    if node.op_type != "ScatterND":
        return data, indices, updates
    depth = tuple_length(len(data), len(indices), len(updates))
    return data, (*indices[:-1], depth), (*indices[:-1], *data[depth:])


def _input(node: ir.Node, sized: ShapeInference, value: ir.Value, bound: int) -> np.ndarray:
    """Random values with a few extremes. The index is valid, and has negative entries and, by chance, duplicates."""
    data, shape, dtype = sized.shapes[node.inputs[0]], sized.shapes[value], sized.dtypes[value]
    if node.op_type == "ScatterND":
        shape = dict(zip(node.inputs, _shapes(sized, node)))[value]
    if node.op_type == "TensorScatter" and value in node.inputs[2:]:
        axis = attributes_of(node).get("axis", -2)
        return np.arange(shape[0]) % (data[axis] - sized.shapes[node.inputs[1]][axis] + 1)
    if value is not node.inputs[1] or node.op_type == "TensorScatter":
        array = with_extremes(str(value.name), shape, dtype, min(bound, 3), {combine_of(node)})
        # A sum of many 16-bit floats is exact only for whole numbers.
        return np.sign(array) * np.where(np.isinf(array), np.inf, 1).astype(dtype) if is_half(dtype) else array
    sizes = np.maximum(
        data[: shape[-1]] if node.op_type == "ScatterND" else data[attributes_of(node).get("axis", 0)], 1
    )
    index = np.random.default_rng(0).integers(-sizes, sizes, shape).astype(dtype)
    if node.op_type != "ScatterND" and _dense_form(sized, node) == "rows":
        axis = attributes_of(node).get("axis", 0) % len(data)
        return np.broadcast_to(
            index[tuple(slice(None if each == axis else 1) for each in range(len(data)))], shape
        ).copy()
    return index
