"""scatterlab's CPU kernels, on a Call."""

from __future__ import annotations

from importlib import metadata
from typing import Any

import numpy as np

from scatterlab.calls.call import writes_of
from scatterlab.calls.storage import call_from_json
from scatterlab.kernels import dispatch
from scatterlab.providers.runtimes.common import Stopwatch, repeat


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    return {"versions": {"numba": metadata.version("numba")}, "device": None}


def run(provider: dict[str, Any], call: dict[str, Any], repeats: int) -> dict[str, Any]:
    writes, stopwatch = writes_of(call_from_json(call)), Stopwatch()
    # The first run may compile, which is this provider's counterpart of making a session.
    with stopwatch("session"):
        dispatch.apply(writes, threads=provider["threads"])

    def execute() -> list[np.ndarray]:
        with stopwatch("run"):
            return [dispatch.apply(writes, threads=provider["threads"])]

    return repeat(execute, repeats, stopwatch)
