"""ONNX Runtime, on any of its execution providers."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
from typing import Any

import numpy as np
import onnxruntime

from scatterlab.errors import UnavailableError
from scatterlab.providers.runtimes import webgpu
from scatterlab.providers.runtimes.common import Stopwatch, phase, repeat, tidy
from scatterlab.workers.channel import LOG_NAME, dtype_name, transport_dtype

_CPU, _CUDA, _TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
_BFLOAT16 = 16
#: Providers whose memory the Python API can bind, so that transfers can be timed apart.
_DEVICE_TYPES = {_CUDA: "cuda", _TENSORRT: "cuda", webgpu.NAME: "webgpu"}
_RECORDS_PLACEMENT = hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")

onnxruntime.disable_telemetry_events()


def describe(provider: dict[str, Any]) -> dict[str, Any]:
    device = webgpu.label() if provider["runtime_name"] == webgpu.NAME else None
    return {
        "versions": {"onnxruntime": onnxruntime.__version__},
        "device": device,
        "offered": onnxruntime.get_available_providers(),
    }


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _load_cuda() -> None:
    # Finds CUDA and cuDNN in NVIDIA's pip packages, or beside torch on Windows.
    if hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()


def _choose(provider: dict[str, Any], options: Any) -> list[Any] | None:
    """The `providers` argument of a session, or None for a plugin, which is entered in the options."""
    name, device = provider["runtime_name"], provider["device"]
    settings = dict(provider["options"])
    if name == webgpu.NAME and not webgpu.BUILT_IN:
        options.add_provider_for_devices([webgpu.device(device or 0)], settings)
        return None
    if name not in onnxruntime.get_available_providers():
        raise UnavailableError(f"This build of ONNX Runtime {onnxruntime.__version__} does not include {name}.")
    on_device = {} if device is None or name == _CPU else {"device_id": str(device)}
    if name in (_CUDA, _TENSORRT):
        _load_cuda()
    if name == "DmlExecutionProvider":
        options.enable_mem_pattern = False
    # What TensorRT cannot take is meant to fall to CUDA, before the CPU.
    return [(name, {**on_device, **settings}), *[(_CUDA, on_device)] * (name == _TENSORRT)]


def _open(provider: dict[str, Any], model: bytes, optimize: bool) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = provider["threads"] or 0
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if _RECORDS_PLACEMENT:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    else:
        options.enable_profiling = True
    chosen, name = _choose(provider, options), provider["runtime_name"]
    # Left to itself, the Python API retries a failed session or run on the CPU.
    session = onnxruntime.InferenceSession(model, options, providers=chosen, enable_fallback=0)
    session.disable_fallback()
    if name not in session.get_providers():
        raise UnavailableError(f"ONNX Runtime could not start {name}: {_logged_cause()}")
    return session


def _logged_cause() -> str:
    """The runtime only logs why a provider did not load."""
    with open(LOG_NAME, errors="replace") as file:
        lines = [tidy(line) for line in file if re.search(r"\[[EW]:onnxruntime|EP Error", line)]
    causes = [re.sub(r"^.*?\] (.*with error: )?", "", line).split(" Please install")[0].rstrip(".") for line in lines]
    return "; ".join(causes[-2:]) + "." if causes else "it gave no reason."


def _to_value(array: np.ndarray) -> Any:
    if dtype_name(array.dtype) == "bfloat16":
        return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16)
    return onnxruntime.OrtValue.ortvalue_from_numpy(array)


def _from_value(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return value.numpy()
    array = np.empty(value.shape(), transport_dtype("bfloat16"))
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array


def _executor(session: Any, provider: dict[str, Any], feeds: dict[str, np.ndarray], stopwatch: Stopwatch) -> Any:
    types = {entry.type for entry in (*session.get_inputs(), *session.get_outputs())}
    device_type = _DEVICE_TYPES.get(provider["runtime_name"])

    def plainly() -> list[Any]:
        with stopwatch("run"):
            return session.run(None, feeds)

    def through_values() -> list[Any]:
        values = {name: _to_value(array) for name, array in feeds.items()}
        with stopwatch("run"):
            outputs = session.run_with_ort_values(None, values)
        return [_from_value(value) for value in outputs]

    def on_device() -> list[Any]:
        binding = session.io_binding()
        # Binding copies an input to wherever the nodes that read it were placed.
        with stopwatch("to_device"):
            for name, array in feeds.items():
                binding.bind_cpu_input(name, array)
            binding.synchronize_inputs()
        for output, place in zip(session.get_outputs(), places):
            binding.bind_output(output.name, place, 0 if place == "cpu" else provider["device"] or 0)
        with stopwatch("run"):
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()
        with stopwatch("from_device"):
            return binding.copy_outputs_to_cpu()

    if "tensor(bfloat16)" in types:
        if not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
            raise NotImplementedError(f"ONNX Runtime {onnxruntime.__version__} does not support bfloat16 from Python.")
        return through_values
    if not device_type or not all(kind.startswith("tensor(") and "string" not in kind for kind in types):
        return plainly
    places = [device_type] * len(session.get_outputs())
    if hasattr(session, "get_output_memory_infos"):
        places = ["cpu" if memory.name == "Cpu" else device_type for memory in session.get_output_memory_infos()]
    return on_device


def _placement(session: Any) -> list[tuple[str, str, str]]:
    """The name, operator and provider of each node that is left after the runtime's optimizations."""
    if _RECORDS_PLACEMENT:
        parts = session.get_provider_graph_assignment_info()
        return [(node.name, node.op_type, part.ep_name) for part in parts for node in part.get_nodes()]
    path = session.end_profiling()
    with open(path) as file:
        events = [event for event in json.load(file) if event["name"].endswith("_kernel_time")]
    os.unlink(path)
    return [(e["name"][: -len("_kernel_time")], e["args"]["op_name"], e["args"]["provider"]) for e in events]


def run(
    provider: dict[str, Any], model: bytes, feeds: dict[str, np.ndarray], repeats: int, optimize: bool
) -> dict[str, Any]:
    stopwatch = Stopwatch()
    with phase("session"):
        with stopwatch("session"):
            session = _open(provider, model, optimize)
        execute = _executor(session, provider, feeds, stopwatch)
    return {**repeat(execute, repeats, stopwatch), "nodes": _placement(session)}
