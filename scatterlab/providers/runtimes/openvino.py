"""OpenVINO, through its own package."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat
from scatterlab.providers.runtimes.records import Description, Kind, RunReply, Runtime, Settings, Steps
from scatterlab.workers.channel import transport_dtype


@functools.lru_cache(maxsize=None)  # noqa: UP033
def load() -> Any:
    # Importing OpenVINO reports usage unless this package is missing, so make it so.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


def open_request(model: bytes | str, device: str, properties: dict[str, Any]) -> Any:
    read = load().read_model(model, b"") if isinstance(model, bytes) else load().read_model(model)
    return load().compile_model(read, device, properties).create_infer_request()


def run_request(request: Any, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
    import openvino

    for port in request.model_inputs:
        array = next(feeds[name] for name in port.names if name in feeds)
        tensor = openvino.Tensor(port.element_type, list(array.shape))
        # A view, because OpenVINO shows bfloat16 to NumPy as float16.
        tensor.data.view(array.dtype)[...] = array
        request.set_tensor(port, tensor)
    request.start_async()
    request.wait()
    return [
        tensor.data.copy().view(transport_dtype("bfloat16"))
        if tensor.element_type == openvino.Type.bf16
        else tensor.data.copy()
        for tensor in request.output_tensors
    ]


def _steps(settings: Settings, has_bfloat16: bool = False) -> Steps:
    # By default OpenVINO may compute float32 in 16 bits, which is a choice of speed and no bug.
    properties: dict[str, Any] = {"EXECUTION_MODE_HINT": "ACCURACY", **settings["options"]}
    device = properties.pop("device_type", "CPU")
    if settings["device"] is not None and device != "CPU":
        device += f".{settings['device']}"
    if settings["threads"]:
        properties["INFERENCE_NUM_THREADS"] = settings["threads"]
    return Steps(open_request, {"device": device, "properties": properties}, run_request)


RUNTIME = Runtime(
    __name__,
    "OpenVINO: https://github.com/openvinotoolkit/openvino/issues",
    {"openvino": Kind("openvino", "pip install openvino", threaded=True)},
    _steps,
    opens_paths=True,
    package="openvino",
)


def describe(settings: Settings) -> Description:
    import openvino

    name = load().get_property(_steps(settings).arguments["device"], "FULL_DEVICE_NAME")
    return {"versions": {"openvino": openvino.__version__.split("-")[0]}, "device": name.strip()}


def run(settings: Settings, model: bytes | str, feeds: dict[str, np.ndarray], repeats: int) -> RunReply:
    stopwatch = Stopwatch()
    with phase("session"), stopwatch("session"):
        request = open_request(model, **_steps(settings).arguments)

    def execute() -> list[np.ndarray]:
        outputs = run_request(request, feeds)
        # OpenVINO's own timer leaves out the copies into and out of its tensors.
        stopwatch.seconds.setdefault("run", []).append(request.latency / 1000)
        return outputs

    return repeat(execute, repeats, stopwatch)
