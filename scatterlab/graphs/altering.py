"""Altered copies of a model, each of which answers one question about it, such as whether a scatter's writes matter."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from scatterlab.graphs.draws import fix_draws, random_nodes
from scatterlab.graphs.editing import inline_functions, normalize, remove_unused
from scatterlab.graphs.feeds import widened_feeds
from scatterlab.graphs.inputs import Feeds
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scopes import all_nodes, nodes_within, subgraphs_of, to_proto
from scatterlab.graphs.weights import stored
from scatterlab.kernels import jitter

_HALVES = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16)


def _finished(model: ir.Model, original: Runnable, feeds: Feeds | None = None) -> Runnable:
    proto = stored(to_proto(model), original.store.folder if original.store else None)
    return Runnable(proto, original.feeds if feeds is None else feeds)


def with_fixed_draws(runnable: Runnable, order: Collection[str | None] = ()) -> Runnable:
    """The model itself, if it draws no numbers or is older than the operators that this takes."""
    if not random_nodes(runnable.ir) or runnable.opset < 11:
        return runnable
    # It loads ONNX's evaluator, which few models need in this process.
    from scatterlab.graphs.shapes import inferred_by_onnx

    model = runnable.editable()
    fix_draws(model, lambda each: inferred_by_onnx(each, trusts_claims=True), order)
    return _finished(model, runnable)


def without_writes(runnable: Runnable, scatters: Collection[str]) -> Runnable:
    """Each scatter of these names gives its data as it is."""
    model = runnable.editable()
    for node in all_nodes(model):
        if node.name in scatters:
            node.op_type = "Identity"
            node.resize_inputs(1)
            node.attributes.clear()
    return _finished(model, runnable)


def with_values(runnable: Runnable, values: Mapping[str, Any]) -> Runnable:
    """These values of the main graph are fed, in place of being computed. Their nodes still run."""
    model, feeds = runnable.editable(), dict(runnable.feeds)
    for old in [value for node in model.graph for value in node.outputs if value.name in values]:
        name, array = str(old.name), values[str(old.name)]
        old.name, feeds[name] = f"{name} (computed)", array
        model.graph.inputs.append(ir.val(name, ir.DataType.from_numpy(array.dtype), array.shape))
        old.replace_all_uses_with(model.graph.inputs[-1], replace_graph_outputs=True)
    return _finished(model, runnable, feeds)


def with_branches_taken(runnable: Runnable, name: str) -> Runnable:
    """Each If on the way to the node of this name takes the branch that leads to it."""
    model = runnable.editable()
    for node in [node for node in all_nodes(model) if node.op_type == "If" and node.graph is not None]:
        for branch in subgraphs_of(node):
            if any(inner.name == name for each in branch for inner in nodes_within(each, model)):
                is_first = branch is node.attributes["then_branch"].value
                condition = ir.node("Constant", [], {"value": ir.tensor(np.array(is_first))})
                node.prepend(condition)
                node.replace_input_with(0, condition.outputs[0])
    normalize(model)
    return _finished(model, runnable)


def widened(runnable: Runnable) -> Runnable:
    """It computes in float32 whatever the model computes in 16 bits, as many runtimes do."""
    model = runnable.editable()

    def wide(tensor: Any) -> Any:
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name) if tensor.dtype in _HALVES else tensor

    nodes = list(all_nodes(model))
    given = (value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values()))
    for value in (*given, *(value for node in nodes for value in node.outputs)):
        value.const_value = None if value.const_value is None else wide(value.const_value)
        if value.dtype in _HALVES:
            value.dtype = ir.DataType.FLOAT
    for node in nodes:
        for name, attribute in list(node.attributes.items()):
            if name in ("to", "dtype") and attribute.value in _HALVES:
                node.attributes.add(ir.AttrInt64(name, ir.DataType.FLOAT))
            elif attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                node.attributes.add(ir.AttrTensor(name, wide(attribute.value)))
    return _finished(model, runnable, widened_feeds(runnable.feeds))


def jittered(runnable: Runnable) -> Runnable:
    """With a Jitter node after each operator that rounds, and before each sum. Only our evaluator can run it."""
    model = runnable.editable()
    inline_functions(model)
    model.opset_imports[jitter.JITTER_DOMAIN] = 1
    for node in [node for node in model.graph.all_nodes() if jitter.is_rounded(node.op_type) and node.inputs]:
        operand, result, settings = node.inputs[0], node.outputs[0], {"operator": node.op_type}
        if jitter.is_sum(node.op_type):
            node.prepend(before := ir.node("Jitter", [operand], settings, domain=jitter.JITTER_DOMAIN))
            node.replace_input_with(0, before.outputs[0])
        if result.name:
            node.append(after := ir.node("Jitter", [None, operand], settings, domain=jitter.JITTER_DOMAIN))
            result.replace_all_uses_with(after.outputs[0], replace_graph_outputs=True)
            after.replace_input_with(0, result)
    normalize(model)
    return _finished(model, runnable)


def without_foreign_nodes(runnable: Runnable) -> onnx.ModelProto | None:
    """A model in which the results of nodes that ONNX does not define, such as plugins, are inputs.

    A result that the model does not describe is taken to be like its node's first input. None if there is no such node.
    """
    from scatterlab.graphs.shapes import ShapeInference

    model = runnable.editable()
    inline_functions(model)
    foreign = [node for node in model.graph if not onnx.defs.has(node.op_type, node.domain)]
    for node in foreign:
        inference = ShapeInference(model)
        for old in node.outputs:
            alike = old, *node.inputs[:1]
            dtype = next((inference.dtypes[each] for each in alike if each in inference.dtypes), np.dtype("float32"))
            shape = next((inference.onnx_shape(each) for each in alike if each in inference.shapes), None)
            model.graph.inputs.append(ir.val(old.name, ir.DataType.from_numpy(dtype), shape))
            old.replace_all_uses_with(model.graph.inputs[-1], replace_graph_outputs=True)
        model.graph.remove(node, safe=True)
    remove_unused(model)
    return to_proto(model) if foreign else None
