"""scatterlab's Triton kernels, on a Call."""

from __future__ import annotations

import os
from importlib import metadata
from typing import Any

import numpy as np
import torch

from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.call import writes_of
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import UnavailableError, UnsupportedError
from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat
from scatterlab.providers.runtimes.torch_eager import device_of, synchronize


def _device(provider: dict[str, Any]) -> torch.device:
    if os.environ.get("TRITON_INTERPRET", "0") != "0":
        raise UnavailableError("TRITON_INTERPRET is set, and an interpreted run is not a GPU run.")
    return device_of(provider)


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    name = torch.cuda.get_device_name(_device(provider))
    return {"versions": {"torch": str(torch.__version__), "triton": metadata.version("triton")}, "device": name}


def run(provider: dict[str, Any], call: dict[str, Any], repeats: int) -> dict[str, Any]:
    device, writes, stopwatch = _device(provider), writes_of(call_from_json(call)), Stopwatch()
    from scatterlab.kernels import gpu

    if reason := gpu.supports(writes):
        raise UnsupportedError(reason)
    torch.cuda.set_device(device)
    with phase("session"):
        with stopwatch("to_device"):
            prepared = gpu.prepare(writes, str(device))
            synchronize(device)
        # The first launch compiles the kernel.
        with stopwatch("session"):
            prepared.launch()
            synchronize(device)

    def execute() -> list[np.ndarray]:
        with stopwatch("run"):
            result = prepared.launch()
            synchronize(device)
        with stopwatch("from_device"):
            return [from_tensor(result)]

    return repeat(execute, repeats, stopwatch)
