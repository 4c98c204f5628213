"""What a target does with a scatter: found by a real run if it runs here, and otherwise forecast."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import onnx

from scatterlab.calls.call import Call
from scatterlab.dtypes import DTYPES, dtype_named
from scatterlab.errors import ScatterError
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.own import lower
from scatterlab.graphs.protos import OPSETS, SCATTER_BUILDERS, ir_version_for
from scatterlab.graphs.runnable import Runnable
from scatterlab.providers.discovery import status_of
from scatterlab.providers.forecasts import TARGETS, Forecast, Outcome, Scatter, forecast
from scatterlab.providers.provider import Provider, as_provider, runtime_of
from scatterlab.verdicts.attempts import attempt
from scatterlab.verdicts.examiner import CallExaminer
from scatterlab.verdicts.row import Row
from scatterlab.verdicts.verdict import PASSES, Verdict

#: What data may bring, along an axis of two entries, and some runtimes do not expect.
_HARDER_INDICES = {"a negative index": (-1, 0), "more writes than the axis has entries": (1, 0, 1)}


@dataclass(frozen=True)
class TrialRun:
    """What a target did with a node. It has the members that a Forecast has too."""

    target: str
    outcome: Outcome
    reason: str
    may_be_wrong: bool = False

    def __str__(self) -> str:
        return f"Tried on {self.target}: {self.outcome}. {self.reason}".strip()


@dataclass(frozen=True)
class TargetProvider:
    provider: Provider
    #: A release to forecast for, even if the provider runs here.
    release: str | None = None

    @functools.cached_property
    def runs_here(self) -> bool:
        return self.release is None and status_of(self.provider).available

    def answer(self, scatter: Scatter, *, takes_any_index: bool = False) -> TrialRun | Forecast:
        if not self.runs_here:
            return forecast(self.provider.name, scatter, self.release)
        trial = _tried(self.provider, scatter, (1, 0))
        if takes_any_index and trial.outcome == "runs" and works(trial) and scatter.operator != "TensorScatter":
            for what, entries in _HARDER_INDICES.items():
                if not works(_tried(self.provider, scatter, entries)):
                    return TrialRun(self.provider.name, "runs", f"But it fails with {what}.", may_be_wrong=True)
        return trial


def target_named(name: str | Provider | None, release: str | None) -> TargetProvider | None:
    if name is None:
        if release is not None:
            raise ScatterError("release is that of a target, so name a target too.")
        return None
    target = TargetProvider(as_provider(name), release)
    if runtime_of(target.provider).takes_calls:
        raise ScatterError(f"{target.provider.name} runs no ONNX model, so it cannot be a target.")
    if not target.runs_here and target.provider.name not in TARGETS:
        raise ScatterError(
            f"{target.provider.label} does not run here, and there are forecasts only for {', '.join(TARGETS)}."
        )
    return target


@functools.lru_cache(maxsize=256)
def _tried(provider: Provider, scatter: Scatter, entries: tuple[int, ...]) -> TrialRun:
    if scatter.dtype not in DTYPES:
        return TrialRun(provider.name, "unknown", f"scatterlab cannot make a trial in {scatter.dtype}.")
    shape = (2,) * max(scatter.rank or 2, 3 if scatter.operator == "TensorScatter" else 1)
    data = np.arange(2 ** len(shape)).reshape(shape).astype(dtype_named(scatter.dtype))
    if scatter.operator == "TensorScatter":
        arguments = {"past_cache": data, "update": data[::-1], "write_indices": None, "axis": -2, "mode": "linear"}
    else:
        updates, column = data.take(range(len(entries)), 0, mode="wrap"), np.array(entries)[:, None]
        along_rows = np.broadcast_to(column.reshape(-1, *[1] * (data.ndim - 1)), updates.shape)
        index = column if scatter.operator == "ScatterND" else along_rows
        arguments = {"data": data, "indices": index.astype(scatter.index_dtype), "updates": updates}
        arguments |= {"reduction": scatter.reduction or "none"} | (
            {} if scatter.operator == "ScatterND" else {"axis": 0}
        )
    examiner = CallExaminer(call := Call(SCATTER_BUILDERS[scatter.operator], arguments, check=False))
    route = examiner.route(examiner.first_exporter, scatter.opset, provider)
    # The node is made at the newest opset, and then given the opset and the spelling that the model's own has.
    model = lower(call, Request(route.exporter, OPSETS[-1]))
    model.opset_import[0].version, model.ir_version = scatter.opset, ir_version_for(scatter.opset)
    model.graph.node[0].op_type = scatter.operator
    if scatter.reduction == "none":
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("reduction", "none"))
    examiner.remembered(route.request, lambda: Exported(model, call.arrays, request=route.request))
    return _outcome(attempt(examiner, route), provider)


def tried_as_it_is(provider: Provider, node: Runnable, call: Call) -> TrialRun:
    """`node` is a model of one scatter, and `call` is that scatter on the model's feeds."""
    examiner = CallExaminer(call)
    route = examiner.route(examiner.first_exporter, node.opset, provider)
    examiner.remembered(route.request, lambda: Exported(node.proto, node.feeds, request=route.request))
    return _outcome(attempt(examiner, route), provider)


def _outcome(row: Row, provider: Provider) -> TrialRun:
    if row.verdict in (Verdict.UNJUDGED, Verdict.UNAVAILABLE, Verdict.INVALID):
        return TrialRun(provider.name, "unknown", row.detail.partition("\n")[0])
    if row.verdict in PASSES:
        return TrialRun(provider.name, "runs", "")
    if row.verdict == Verdict.WRONG:
        return TrialRun(provider.name, "runs", "It gave wrong values.", may_be_wrong=True)
    return TrialRun(
        provider.name, "falls back" if row.verdict == Verdict.FALLBACK else "refused", row._judgement.reason
    )


def works(answer: TrialRun | Forecast) -> bool:
    """A node about which nothing is known is given the benefit of the doubt."""
    return answer.outcome in ("runs", "unknown") and not answer.may_be_wrong
