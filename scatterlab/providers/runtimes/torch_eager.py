"""torch itself, on a Call, with no export."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.call import definition_of
from scatterlab.calls.eager import apply_in_torch, to_tensor
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import UnavailableError, UnsupportedError
from scatterlab.providers.runtimes.common import Stopwatch, repeat

_DEFAULT_THREADS = torch.get_num_threads()


def device_of(provider: dict[str, Any]) -> torch.device:
    kind, number = provider["runtime_name"], provider["device"] or 0
    if kind == "cpu":
        return torch.device("cpu")
    if not getattr(torch.backends, kind).is_built():
        raise UnavailableError(f"torch {torch.__version__} was built without {kind.upper()}.")
    count = getattr(torch, kind).device_count()
    if number >= count:
        raise UnavailableError(f"torch has no {kind.upper()} device {number}: it found {count}.")
    return torch.device(kind, number)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    device = device_of(provider)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else None
    return {"versions": {"torch": str(torch.__version__)}, "device": name}


def run(provider: dict[str, Any], call: dict[str, Any], repeats: int) -> dict[str, Any]:
    device, subject, stopwatch = device_of(provider), call_from_json(call), Stopwatch()
    if definition_of(subject).node:
        raise UnsupportedError(f"torch has no {definition_of(subject).node}. Run this call on an ONNX provider.")
    torch.set_num_threads(provider["threads"] or _DEFAULT_THREADS)
    on_host = {name: to_tensor(array) for name, array in subject.arrays.items()}

    def execute() -> list[np.ndarray]:
        with stopwatch("to_device"):
            tensors = {name: tensor.to(device) for name, tensor in on_host.items()}
            synchronize(device)
        with stopwatch("run"):
            result = apply_in_torch(subject, tensors)
            synchronize(device)
        with stopwatch("from_device"):
            return [from_tensor(result)]

    reply = repeat(execute, repeats, stopwatch)
    return reply | {"seconds": {"run": stopwatch.seconds["run"]}} if device.type == "cpu" else reply
