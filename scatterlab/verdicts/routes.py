"""Take one route (exporter, opset, provider) with one subject, and give its verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from scatterlab.calls.display import array_summary
from scatterlab.errors import CrashError, RouteError, ScatterError, UnavailableError, UnsupportedError
from scatterlab.exporters.exported import Exported, Request
from scatterlab.providers.models import SCATTER_BUILDERS
from scatterlab.providers.running import Run, require
from scatterlab.verdicts.examiner import Examiner, Finding, Runner
from scatterlab.verdicts.judge import Judgement


@dataclass(frozen=True)
class Attempt:
    finding: Finding
    exported: Exported | None = None
    #: Where it raised or crashed: "export", "session" or "kernel". None if it did not, or if that is not known.
    phase: str | None = None

    @property
    def verdict(self) -> str:
        return self.finding.judgement.verdict

    @property
    def is_right(self) -> bool:
        return self.verdict in ("match", "allowed", "fallback")


def attempt(examiner: Examiner, request: Request | None, runner: Runner) -> Attempt:
    """`request` is None for a provider that runs Calls without an export."""
    exported, phase = None, None
    try:
        if runner.provider:
            require(runner.provider)
        if request is None:
            finding = examiner.examine_directly(runner)
        else:
            phase = "export"
            exported = examiner.export(request)
            if exported.opset != request.opset:
                raise UnsupportedError(f"Asked for opset {request.opset}, the exporter gave opset {exported.opset}.")
            phase = None
            finding = examiner.examine(exported, runner)
    except ScatterError as error:
        verdict = error.verdict if isinstance(error, RouteError) else "error"
        phase = phase or getattr(error, "phase", None)
        if examiner.problems and not isinstance(error, UnavailableError | CrashError):
            refusal = "; ".join(problem for problem in error.problems if problem not in examiner.problems)
            who = "The exporter" if phase == "export" else "The provider"
            return Attempt(_invalid(examiner, f"{who} refused it{': ' + refusal if refusal else '.'}"), exported, phase)
        return Attempt(Finding(Judgement(verdict, str(error))), exported, phase)
    if examiner.problems:
        outputs = [output for output in finding.run.outputs if isinstance(output, np.ndarray)] if finding.run else []
        returned = ", ".join(map(array_summary, outputs)) or "a result"
        invalid = _invalid(examiner, f"This route returned {returned} without complaint.")
        return Attempt(replace(invalid, run=finding.run), exported)
    if finding.judgement.is_right and finding.run and (moved := _moved(finding.run, exported)):
        finding = replace(finding, judgement=replace(finding.judgement, verdict="fallback")).noting(moved)
    return Attempt(finding, exported)


def _invalid(examiner: Examiner, outcome: str) -> Finding:
    return Finding(Judgement("invalid", "\n".join([*examiner.problems, outcome])))


def _moved(run: Run, exported: Exported | None) -> str | None:
    """Which nodes that should have run on the provider asked for ran on another."""
    if (
        exported
        and not run.placement
        and run.provider != "cpu"
        and any(node.op_type in SCATTER_BUILDERS for node in exported.model.graph.node)
    ):
        return f"The values are right, but the runtime folded them into a constant on the CPU, not on {run.provider}."
    scatters = [name for name, operator in run.operators.items() if operator in SCATTER_BUILDERS]
    # A scatter may be lowered to no scatter node, as masked_fill is. Then some node at least must have run there.
    watched = scatters if scatters or run.provider in run.placement.values() else list(run.placement)
    moved = [f"{name} ran on {run.placement[name]}" for name in watched if run.placement[name] != run.provider]
    if not moved:
        return None
    more = f" and {len(moved) - 5} more" * (len(moved) > 5)
    return f"The values are right, but {', '.join(moved[:5])}{more}, not on {run.provider}."
