"""OpenVINO, through its own package."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat
from scatterlab.workers.channel import dtype_name, transport_dtype

# Importing OpenVINO reports usage unless this package is missing, so make it so.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

_core = functools.lru_cache(maxsize=None)(openvino.Core)


def _device(provider: dict[str, Any]) -> str:
    kind = provider["options"].get("device_type", "CPU")
    return kind if provider["device"] is None or kind == "CPU" else f"{kind}.{provider['device']}"


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    name = _core().get_property(_device(provider), "FULL_DEVICE_NAME")
    return {"versions": {"openvino": openvino.__version__.split("-")[0]}, "device": name.strip()}


def _to_tensor(array: np.ndarray) -> Any:
    if dtype_name(array.dtype) != "bfloat16":
        return openvino.Tensor(array.copy())
    tensor = openvino.Tensor(openvino.Type.bf16, list(array.shape))
    tensor.data.view(np.uint16)[...] = array.view(np.uint16)
    return tensor


def _from_tensor(tensor: Any) -> np.ndarray:
    array = tensor.data.copy()
    return array.view(transport_dtype("bfloat16")) if tensor.element_type == openvino.Type.bf16 else array


def run(
    provider: dict[str, Any], model: bytes, feeds: dict[str, np.ndarray], repeats: int, optimize: bool
) -> dict[str, Any]:
    stopwatch = Stopwatch()
    # By default OpenVINO may compute float32 in 16 bits, which is a choice of speed and no bug.
    settings = {"EXECUTION_MODE_HINT": "ACCURACY", **provider["options"]}
    settings.pop("device_type", None)
    if provider["threads"]:
        settings["INFERENCE_NUM_THREADS"] = provider["threads"]
    with phase("session"), stopwatch("session"):
        compiled = _core().compile_model(_core().read_model(model, b""), _device(provider), settings)
        request = compiled.create_infer_request()

    def execute() -> list[np.ndarray]:
        for port in compiled.inputs:
            request.set_tensor(port, _to_tensor(next(feeds[name] for name in port.names if name in feeds)))
        with stopwatch("run"):
            request.start_async()
            request.wait()
        return [_from_tensor(tensor) for tensor in request.output_tensors]

    return repeat(execute, repeats, stopwatch)
