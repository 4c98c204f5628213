"""Give a model that draws random numbers the same draws in every run, on any runtime."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from scatterlab.graphs.editing import inline_functions, normalize
from scatterlab.graphs.inputs import draws
from scatterlab.graphs.scatters import attributes_of
from scatterlab.graphs.scopes import all_nodes

_FLOAT = ir.DataType.FLOAT


def is_random(node: ir.Node) -> bool:
    """Dropout draws numbers only in training mode, which is its third input."""
    if node.op_type == "Dropout" and len(node.inputs) > 2 and (mode := node.inputs[2]) is not None:
        setting = None if mode.is_graph_input() else ir.convenience.get_const_tensor(mode)
        return setting is None or bool(setting.numpy())
    return not node.domain and node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))


def random_nodes(model: ir.Model) -> list[ir.Node]:
    return list(filter(is_random, all_nodes(model)))


def distribution_of(node: ir.Node) -> str:
    return "normal" if "Normal" in node.op_type else "uniform"


def fix_draws(
    model: ir.Model, typed: Callable[[ir.Model], Mapping[ir.Value, ir.Value]], order: Collection[str | None] = ()
) -> None:
    """Replace each random node by nodes that read a table. The model needs opset 11 or later.

    `typed` gives each value a copy with its dtype. Nodes draw in the order of the graph, or in `order` if that has the
    names of all of their results, since a tool may have sorted the graph anew.
    """
    if any(is_random(node) for function in model.functions.values() for node in function.all_nodes()):
        inline_functions(model)
    normalize(model)
    nodes, known = random_nodes(model), typed(model)
    if {node.outputs[0].name for node in nodes} == set(order):
        nodes.sort(key=lambda node: list(order).index(node.outputs[0].name))
    for number, node in enumerate(nodes):
        tape, graph = ir.tape.Tape(), node.graph
        assert graph is not None
        dtype = known[node.outputs[0]].dtype or ir.DataType.FLOAT
        results = _drawn(tape, node, number, dtype)[: len(node.outputs)]
        ir.convenience.replace_nodes_and_values(graph, node, [node], tape.nodes, node.outputs, results)
    normalize(model)


def _drawn(tape: ir.tape.Tape, node: ir.Node, number: int, dtype: ir.DataType) -> list[ir.Value]:
    settings, given = attributes_of(node), node.inputs[0] if node.inputs else None

    def op(operator: str, *inputs: Any, **attributes: Any) -> ir.Value:
        values = [each if isinstance(each, ir.Value) else constant(each) for each in inputs]
        return tape.op(operator, values, attributes)

    def constant(numbers: Any) -> ir.Value:
        array = np.asarray(numbers)
        array = array.astype("float32" if array.dtype.kind == "f" else "int64")
        return tape.op("Constant", [], {"value": ir.tensor(array)})

    def numbers_in(shape: Any) -> ir.Value:
        table = draws(number, distribution_of(node))
        places = op("Range", 0, op("Size", op("ConstantOfShape", shape)), 1)
        return op("Reshape", op("Gather", table, op("Mod", places, table.size)), shape)

    if node.op_type == "Multinomial":
        shape = op("Concat", op("Gather", op("Shape", given), [0]), [settings.get("sample_size", 1), 1], axis=0)
        totals = op("CumSum", op("Softmax", op("Cast", given, to=_FLOAT), axis=1), 1)
        is_reached = op("Cast", op("Less", numbers_in(shape), op("Reshape", totals, [0, 1, -1])), to=_FLOAT)
        return [op("Cast", op("ArgMax", is_reached, axis=2, keepdims=0), to=dtype)]
    numbers = numbers_in(settings["shape"] if given is None else op("Shape", given))
    if node.op_type == "Dropout":
        ratio = 0.5 if node.inputs[1] is None else op("Cast", node.inputs[1], to=_FLOAT)
        ratio = op("Mul", ratio, op("Cast", node.inputs[2], to=_FLOAT))
        is_kept = op("Not", op("Less", numbers, ratio))
        factors = op("Div", op("Cast", is_kept, to=_FLOAT), op("Sub", 1.0, ratio))
        return [op("Mul", given, op("Cast", factors, to=dtype)), is_kept]
    if node.op_type == "Bernoulli":
        return [op("Cast", op("Less", numbers, op("Cast", given, to=_FLOAT)), to=dtype)]
    start = settings.get("mean", settings.get("low", 0.0))
    width = settings.get("scale", 1.0) if distribution_of(node) == "normal" else settings.get("high", 1.0) - start
    return [op("Cast", op("Add", op("Mul", numbers, width), start), to=dtype)]
