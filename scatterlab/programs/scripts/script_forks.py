"""In a worker: hand each request for `script_worker` to the fork that its script or live module has to itself."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import Any

import torch

from scatterlab.exporters import torch_export
from scatterlab.exporters.export import exporter_named
from scatterlab.programs.scripts import script_worker
from scatterlab.workers.forking import Fork, Forks
from scatterlab.workers.serve import loading_for_good

_forks = Forks()
#: Exports of Calls run no code but ours and torch's, so they share one fork.
_CALLS = "calls"
serving = script_worker.serving


def load() -> None:
    script_worker.load()


def _fork_of(token: str, *, needs_dynamo: bool) -> Fork:
    if needs_dynamo:
        _warm_up()
    return _forks.of(token)


@functools.cache
def _warm_up() -> None:
    """The dynamo exporter takes seconds to import what it needs. Done here, that is done for every later fork."""

    class Small(torch.nn.Module):
        def forward(self, data: torch.Tensor) -> torch.Tensor:
            return data + 1

    # An older release may have no such exporter.
    with loading_for_good(), contextlib.suppress(Exception):
        torch.onnx.export(Small().eval(), (torch.zeros(2),), dynamo=True, verbose=False)


def _fork_of_script(source: dict[str, Any]) -> Fork:
    code = source["script"]["code"]
    exports = "export" in code and not re.search(r"dynamo\s*=\s*False", code)
    # Whoever runs a second script is likely to run many.
    return _fork_of(source["token"], needs_dynamo=exports or bool(_forks.kept.keys() - {source["token"], _CALLS}))


def open_script(**source: Any) -> Any:
    return _fork_of_script(source).call(script_worker.open_script, source)


def ask(**request: Any) -> Any:
    return _fork_of_script(request["source"]).call(script_worker.ask, request)


def ask_live(**request: Any) -> Any:
    return _fork_of(request["token"], needs_dynamo=True).call(script_worker.ask_live, request)


def export_call(**request: Any) -> Any:
    needs_dynamo = not exporter_named(request["request"]["exporter"]).traces
    return _fork_of(_CALLS, needs_dynamo=needs_dynamo).call(torch_export.export_call, request)


def export_trial(**request: Any) -> Any:
    return _fork_of(_CALLS, needs_dynamo=False).call(torch_export.export_trial, request)
