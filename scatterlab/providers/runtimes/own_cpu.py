"""scatterlab's CPU kernels, on a Call."""

from __future__ import annotations

from importlib import metadata
from typing import Any

import numpy as np

from scatterlab.calls.call import writes_of
from scatterlab.calls.storage import call_from_json
from scatterlab.kernels import dispatch
from scatterlab.providers.runtimes.common import Stopwatch, repeat

_FEW = 2**14


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    return {"versions": {"numba": metadata.version("numba")}, "device": None}


def run(provider: dict[str, Any], call: dict[str, Any], repeats: int) -> dict[str, Any]:
    writes, stopwatch = writes_of(call_from_json(call)), Stopwatch()
    # Left to itself, the kernel would change over from NumPy in the middle of the repeats.
    options: dict[str, Any] = {"threads": provider["threads"]} | ({"compiled": True} if writes.count > _FEW else {})
    # The first run may compile, which is this provider's counterpart of making a session.
    with stopwatch("session"):
        dispatch.apply(writes, **options)

    def execute() -> list[np.ndarray]:
        with stopwatch("run"):
            return [dispatch.apply(writes, **options)]

    return repeat(execute, repeats, stopwatch)
