"""ONNX's own evaluator: as it ships, or with our scatter kernels to serve as a baseline."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import inliner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from scatterlab.calls.call import Call
from scatterlab.calls.storage import call_to_json
from scatterlab.errors import RouteError, ScatterError
from scatterlab.providers.models import SCATTER_BUILDERS, call_from_node, nodes_in
from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    return {"versions": {"onnx": onnx.__version__}, "device": None}


def _evaluate(evaluator: ReferenceEvaluator, feeds: dict[str, np.ndarray]) -> list[Any]:
    with np.errstate(all="ignore"):
        outputs: Any = evaluator.run(None, feeds)
    return [output if isinstance(output, list) else np.asarray(output) for output in outputs]


def run(
    provider: dict[str, Any], model: bytes, feeds: dict[str, np.ndarray], repeats: int, optimize: bool
) -> dict[str, Any]:
    stopwatch = Stopwatch()
    with phase("session"), stopwatch("session"):
        evaluator = ReferenceEvaluator(onnx.load_from_string(model))

    def execute() -> list[Any]:
        with stopwatch("run"):
            return _evaluate(evaluator, feeds)

    return repeat(execute, repeats, stopwatch)


def baseline(model: bytes, feeds: dict[str, np.ndarray], record: bool) -> dict[str, Any]:
    """Evaluate with our scatter kernels. With `record`, also return each scatter as a Call, up to an invalid one."""
    calls: list[dict[str, Any]] = []
    seen: list[Call] = []
    proto = onnx.load_from_string(model)
    names = {node.name for node in nodes_in(proto)}

    def scatter(self: OpRun, *inputs: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        call = call_from_node(self.onnx_node, inputs)
        seen[:] = [call]
        if record:
            name = self.onnx_node.name
            calls.append(
                {"call": call_to_json(call, binary=True), "node": name if name in names else name.rpartition("__")[0]}
            )
        return (call.result(),)

    kernels: Any = [type(name, (OpRun,), {"op_domain": "", "_run": scatter}) for name in SCATTER_BUILDERS]
    try:
        with phase("kernel"):
            # The evaluator would run a function with its own kernels. Inlining gives node names a suffix.
            whole = inliner.inline_local_functions(proto) if proto.functions else proto
            outputs = _evaluate(ReferenceEvaluator(whole, new_ops=kernels), feeds)
    except ScatterError as error:
        invalid = bool(seen and seen[0].problems)
        if not record:
            raise RouteError(*seen[0].problems) if invalid else error from None
        return {"outputs": None, "calls": calls, "problem": None if invalid else str(error)}
    return {"outputs": outputs, "calls": calls, "problem": None}
