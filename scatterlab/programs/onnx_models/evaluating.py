"""Run an ONNX model on ONNX's evaluator with our scatter kernels, and keep the Call that each scatter node made."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from scatterlab.calls.call import Call
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import RouteError, ScatterError, TimeLimitError
from scatterlab.graphs import altering
from scatterlab.graphs.protos import call_from_node
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import is_scatter
from scatterlab.graphs.weights import sendable
from scatterlab.programs.program import Alteration, Example
from scatterlab.providers import running
from scatterlab.providers.provider import Provider
from scatterlab.workers import pool
from scatterlab.workers.waiting import waiting_for

EVALUATOR = "ONNX's evaluator with scatterlab's kernels"
#: On one thread, the last of several writes to a cell wins and no reduction races.
STEADY_CPU = Provider("cpu", threads=1)
_WORKER = pool.Role("scatterlab.providers.runtimes.baseline")


@dataclass(eq=False)
class Evaluation(Example):
    #: The name of each call's node.
    nodes: list[str]
    #: The rule that the model broke, if it read from outside an array.
    flaw: str | None = None
    #: Why the evaluator stopped, unless the model is invalid.
    obstacle: str | None = None
    #: What ONNX Runtime gave, if it ran the model where the evaluator could not.
    runtime_outputs: list[Any] | None = None

    @property
    def ran(self) -> bool:
        return self.outputs is not None or self.runtime_outputs is not None

    @property
    def problems(self) -> list[str]:
        broken = (f"{call.origin}: {problem}" for call in self.calls for problem in call.problems)
        return [*filter(None, [self.flaw]), *broken]


def evaluate(runnable: Runnable, obstacle: str | None = None) -> Evaluation:
    """ONNX Runtime finds the calls where the evaluator cannot. With an `obstacle`, that is known already."""
    if obstacle is None:
        reply = _record(runnable, keeps_calls=True)
        nodes, obstacle = [node for node, _ in reply["calls"]], reply["problem"]
        calls = [call_from_json(call, f"node {node}") for node, call in reply["calls"]]
        evaluation = Evaluation(runnable.feeds, reply["outputs"], calls, nodes, reply["flaw"], obstacle)
    else:
        evaluation = Evaluation(runnable.feeds, None, [], [], obstacle=obstacle)
    if obstacle is not None:
        with contextlib.suppress(ScatterError):
            return _on_the_runtime(runnable, obstacle)
    return evaluation


def _on_the_runtime(runnable: Runnable, obstacle: str) -> Evaluation:
    scatters = list(filter(is_scatter, runnable.ir.graph))
    names = [str(value.name) for node in scatters for value in node.inputs if value is not None]
    run = running.execute_with_values(runnable, STEADY_CPU, names)
    evaluation = Evaluation(runnable.feeds, None, [], [], obstacle=obstacle, runtime_outputs=run.outputs)
    for node in scatters:
        with contextlib.suppress(ScatterError):
            call = call_of(node, run.values)
            evaluation.calls.append(Call(call.operation, call.arguments, check=False, origin=f"node {node.name}"))
            evaluation.nodes.append(str(node.name))
    return evaluation


def call_of(node: ir.Node, values: dict[str, Any]) -> Call:
    """A scatter node of the main graph, on these values of a run and on the model's own constants."""

    def array_for(value: ir.Value | None) -> Any:
        if value is None or value.name in values:
            return None if value is None else values[str(value.name)]
        return None if value.const_value is None else value.const_value.numpy()

    return call_from_node(ir.serde.serialize_node(node), list(map(array_for, node.inputs)))


def altered_outputs(runnable: Runnable, alteration: Alteration) -> list[Any] | None:
    """What the evaluator gives for the model with this alteration. None if it cannot run that."""
    if "dropped" in alteration:
        runnable = altering.without_writes(runnable, alteration["dropped"])
    if alteration.get("widened"):
        runnable = altering.widened(runnable)
    if "jitter" in alteration:
        runnable = altering.jittered(runnable)
    jitter = [alteration["jitter"], alteration.get("precision")] if "jitter" in alteration else None
    return _record(runnable, keeps_calls=False, jitter=jitter, duplicates=alteration.get("duplicates"))["outputs"]


def _record(runnable: Runnable, **options: Any) -> Any:
    try:
        with waiting_for("running ONNX's evaluator"), sendable(runnable.proto) as model:
            reply = pool.call(_WORKER, "record", {"model": model, "feeds": runnable.feeds, **options})
    except RouteError as error:
        # Without this run a difference would look unexplained, and somebody would be blamed for it.
        if isinstance(error, TimeLimitError) and not options["keeps_calls"]:
            raise
        return {"outputs": None, "calls": [], "problem": str(error), "flaw": None}
    for place, entry in enumerate(runnable.proto.graph.output if reply["outputs"] else ()):
        # The evaluator holds an optional value in a list, and runtimes give it as it is.
        if entry.type.HasField("optional_type") and isinstance(reply["outputs"][place], list):
            reply["outputs"][place] = next(iter(reply["outputs"][place]), None)
    return reply
