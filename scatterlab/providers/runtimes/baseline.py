"""ONNX's evaluator with our scatter kernels. Other runtimes are judged against it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
from onnx.external_data_helper import uses_external_data
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops.op_gather import Gather
from onnx.reference.ops.op_gather_elements import GatherElements
from onnx.reference.ops.op_gathernd import GatherND

from scatterlab.calls.call import Call
from scatterlab.calls.storage import call_to_json
from scatterlab.dtypes import cast, is_float
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.protos import SCATTER_BUILDERS, call_from_node
from scatterlab.graphs.weights import array_of, received, stored
from scatterlab.kernels.jitter import JITTER_DOMAIN, Jitter
from scatterlab.providers.runtimes.common import phase
from scatterlab.providers.runtimes.evaluator_repairs import repaired, repaired_kernels


class Recording(TypedDict):
    #: None where the model did not run to its end.
    outputs: list[Any] | None
    #: The node and the Call of each scatter that ran, up to the first that is invalid.
    calls: list[tuple[str, dict[str, Any]]]
    #: Why the evaluator stopped, unless the cause is an invalid scatter.
    problem: str | None
    #: The rule that the model broke, if it read from outside an array.
    flaw: str | None


class _OutOfRange(ScatterError):
    pass


def _checking_range(kernel: Any) -> Any:
    """The evaluator wraps some indices that are out of range, and names no node for the others."""

    def gather(self: Any, data: np.ndarray, indices: np.ndarray, **attributes: Any) -> Any:
        first = attributes.get("batch_dims") or attributes.get("axis") or 0
        sizes = np.array(data.shape[first:][: indices.shape[-1]] if "batch_dims" in attributes else data.shape[first])
        if (outside := (indices < -sizes) | (indices >= sizes)).any():
            entry, size = indices[outside].flat[0], np.broadcast_to(sizes, indices.shape)[outside].flat[0]
            raise _OutOfRange(f"node {self.onnx_node.name}: it reads index {entry}, but that axis has {size} entries.")
        return kernel._run(self, data, indices, **attributes)

    return type(kernel.__name__, (kernel,), {"op_domain": "", "_run": gather})


@dataclass
class Evaluator:
    """Stored weights go in as feeds, since ONNX's evaluator would hold two copies of each initializer."""

    inner: ReferenceEvaluator
    weights: dict[str, np.ndarray]

    def run(self, names: None, feeds: dict[str, np.ndarray]) -> Any:
        return self.inner.run(names, self.weights | feeds)


def _with_duplicates(call: Call, outcome: str) -> np.ndarray:
    """`outcome` is "reversed" for that order, or else the float to put in each cell that several writes replace."""
    trace = call.trace()
    if not trace.order_dependent:
        return call.result()
    if outcome == "reversed":
        return trace.replay(np.arange(len(trace))[::-1])
    refuse(None if is_float(call.data.dtype) else "Only a float can stand for any value.")
    return np.where(trace.counts > 1, cast(np.array(float(outcome)), call.data.dtype), call.result())


def open_baseline(
    model: bytes | str,
    seen: list[tuple[str, Call]] | None = None,
    jitter: Jitter | None = None,
    duplicates: str | None = None,
) -> Evaluator:
    """Each scatter that runs is added to `seen`, with the name of its node. `jitter` serves the Jitter nodes."""
    (proto, folder), weights = received(model), {}
    if folder:
        initializers = proto.graph.initializer
        for place in reversed(range(len(initializers))):
            if uses_external_data(tensor := initializers[place]):
                weights[tensor.name] = array_of(tensor, folder)
                del initializers[place]
        proto = stored(proto, None, folder)
    proto, old_names = repaired(proto)

    def scatter(self: OpRun, *inputs: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        call, name = call_from_node(self.onnx_node, inputs), self.onnx_node.name
        if seen is not None:
            seen.append((old_names.get(name, name), call))
        return (_with_duplicates(call, duplicates) if duplicates else call.result(),)

    def moved(self: OpRun, array: np.ndarray, operand: Any = None, *, operator: str) -> tuple[np.ndarray]:
        assert jitter is not None
        return (jitter.moved(operator, np.asarray(array), None if operand is None else np.asarray(operand)),)

    kernels: Any = [type(name, (OpRun,), {"op_domain": "", "_run": scatter}) for name in SCATTER_BUILDERS]
    kernels += map(_checking_range, (Gather, GatherElements, GatherND))
    kernels.append(type("Jitter", (OpRun,), {"op_domain": JITTER_DOMAIN, "_run": moved}))
    return Evaluator(ReferenceEvaluator(proto, new_ops=[*kernels, *repaired_kernels(proto)]), weights)


def record(
    model: bytes | str,
    feeds: dict[str, np.ndarray],
    keeps_calls: bool,
    jitter: Any = None,
    duplicates: str | None = None,
) -> Recording:
    seen: list[tuple[str, Call]] = []
    outputs, problem, flaw = None, None, None
    try:
        with phase("kernel"), np.errstate(all="ignore"):
            evaluator = open_baseline(model, seen if keeps_calls else None, jitter and Jitter(*jitter), duplicates)
            returned: Any = evaluator.run(None, feeds)
        outputs = [output if isinstance(output, list) else np.asarray(output) for output in returned]
    except _OutOfRange as error:
        flaw = str(error)
    except ScatterError as error:
        problem = None if seen and seen[-1][1].problems else str(error)
    calls = [(node, call_to_json(call, binary=True)) for node, call in seen]
    return {"outputs": outputs, "calls": calls, "problem": problem, "flaw": flaw}
