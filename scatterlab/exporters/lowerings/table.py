"""The lowering of each operation. Its parameters are the builder's, with a Value in place of each array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from scatterlab.calls.call import Call, definition_of
from scatterlab.exporters.graph import Graph
from scatterlab.exporters.lowerings import direct, keyed
from scatterlab.exporters.lowerings.reductions import FIRST_OPSETS
from scatterlab.exporters.values import Value

LOWERINGS: dict[str, Callable[..., Value]] = {
    lowering.__name__: lowering
    for lowering in (
        direct.scatter,
        direct.scatter_add,
        direct.scatter_reduce,
        direct.index_add,
        direct.index_copy,
        direct.index_fill,
        direct.index_reduce,
        direct.masked_fill,
        direct.masked_scatter,
        direct.put,
        keyed.index_put,
        keyed.setitem,
        keyed.slice_scatter,
        keyed.select_scatter,
        keyed.diagonal_scatter,
    )
}
#: The operations that take `lowering=`.
WITH_CHOICE = ("index_put", "setitem")


def single_node(graph: Graph, operator: str, arguments: dict[str, Any]) -> Value:
    """An ONNX builder's own node, with no workaround."""
    inputs = [value for value in arguments.values() if isinstance(value, Value)]
    attributes: dict[str, Any] = {
        name: value for name, value in arguments.items() if isinstance(value, int | str) and value != "none"
    }
    why = "The operator itself, so that a runtime is tested on this node alone."
    return graph.node(operator, inputs, "written", why, inputs[0].dtype, inputs[0].shape, **attributes)


def lowest_opset(call: Call) -> tuple[int, str]:
    """The lowest opset at which a right graph exists, and what needs it."""
    needs = [(11, "ScatterElements or ScatterND")]
    needs += [(13, "bfloat16") for array in call.arrays.values() if array.dtype.name == "bfloat16"]
    node, reduction = definition_of(call).node, call.arguments.get("reduction")
    if node == "TensorScatter":
        needs.append((24, node))
    if reduction:
        needs.append(({**FIRST_OPSETS, "mean": 29}.get(reduction, 11), f"{node} with reduction={reduction!r}"))
    if node == "ScatterND" and call.arrays["indices"].dtype == "int32":
        needs.append((29, "ScatterND with int32 indices"))
    return max(needs, key=lambda need: need[0])
