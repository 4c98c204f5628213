"""Find by experiment where a failure began: export, optimize, session or kernel."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import onnx

from scatterlab.calls.call import Call
from scatterlab.exporters.exported import Request
from scatterlab.verdicts.examiner import Examiner, Runner
from scatterlab.verdicts.routes import Attempt, attempt

#: A failure that comes and goes needs many runs before its absence means anything.
_RUNS_PER_FAILURE = 8
_MOST_RUNS = 2000


@dataclass
class Diagnosis:
    stage: str | None = None
    #: Each experiment, and its verdict.
    tried: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return "Tried " + "; ".join(f"{what}: {verdict}" for what, verdict in self.tried.items()) + "."


def diagnose(examiner: Examiner, request: Request | None, runner: Runner, failure: Attempt) -> Diagnosis:
    diagnosis = Diagnosis()
    comes_and_goes = False
    if failure.verdict == "wrong":
        failures = failure.finding.failures
        if runner.repeats < _RUNS_PER_FAILURE:
            runner = replace(runner, repeats=_RUNS_PER_FAILURE)
            failures = attempt(examiner, request, runner).finding.failures
        if comes_and_goes := failures < runner.repeats:
            needed = min(_RUNS_PER_FAILURE * runner.repeats // max(failures, 1), _MOST_RUNS)
            runner = replace(runner, repeats=max(runner.repeats, needed))

    def experiment(what: str, request: Request | None, runner: Runner) -> Attempt:
        outcome = attempt(examiner, request, runner)
        diagnosis.tried[what] = outcome.verdict
        return outcome

    provider = runner.provider
    assert provider is not None
    if failure.verdict == "wrong" and provider.threads != 1 and provider.name.endswith(("cpu", "openvino")):
        comes_and_goes |= experiment(
            "one thread", request, replace(runner, provider=replace(provider, threads=1))
        ).is_right
    if request is None:
        # Nothing stands between the call and the kernel.
        diagnosis.stage = "kernel"
        return diagnosis

    is_torchs = request.exporter in ("dynamo", "torchscript")
    unoptimized = None
    if is_torchs or (request.exporter and not isinstance(examiner.subject, Call)):
        unoptimized = experiment("the exporter's optimizer off", replace(request, optimize=False), runner)
    if is_torchs:
        experiment("scatterlab's lowering", ours(examiner, request), runner)
    if failure.phase == "export":
        diagnosis.stage = "optimize" if unoptimized and unoptimized.phase != "export" else "export"
        return diagnosis

    plain = None
    if provider.name not in ("reference", "openvino"):
        plain = experiment("the runtime's optimizations off", request, replace(runner, optimize=False))
    second = experiment("a second runtime (ONNX's evaluator with our scatter kernels)", request, Runner(None))
    if request.exporter and _is_malformed(failure):
        diagnosis.tried["onnx.checker"] = "error"
        graph_is_wrong = True
    else:
        # The second runtime may fail for reasons of its own, so that counts only beside a failure of the first.
        graph_is_wrong = second.verdict == "wrong" or (second.verdict == "error" and failure.verdict != "wrong")
    # A race can hide from any experiment by luck.
    if plain and plain.is_right and second.verdict != "wrong" and not comes_and_goes:
        diagnosis.stage = "session"
    elif graph_is_wrong and request.exporter:
        diagnosis.stage = "optimize" if unoptimized and unoptimized.is_right else "export"
    elif second.is_right:
        diagnosis.stage = failure.phase or ("kernel" if failure.verdict == "wrong" else None)
    return diagnosis


def ours(examiner: Examiner, request: Request) -> Request:
    """The same request of our own lowering, which reaches a Program through torch, and so only from opset 18."""
    opset = request.opset if isinstance(examiner.subject, Call) else max(request.opset, 18)
    return replace(request, exporter="scatterlab", opset=opset, optimize=True)


def _is_malformed(failure: Attempt) -> bool:
    assert failure.exported is not None
    try:
        onnx.checker.check_model(failure.exported.model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        # Runtimes forgive some faults that the checker finds, so this counts only where the model did not load.
        return failure.phase == "session"
    return False
