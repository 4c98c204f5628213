"""Find a device for ONNX Runtime's WebGPU plugin: a GPU, or else Chromium's software adapter."""

from __future__ import annotations

import functools
import os
import shutil
from pathlib import Path
from typing import Any

import onnxruntime

from scatterlab.errors import UnavailableError

NAME = "WebGpuExecutionProvider"
#: Asked before the plugin is registered, after which it is listed too.
BUILT_IN = NAME in onnxruntime.get_available_providers()
_DRIVER_VARIABLE = "VK_ICD_FILENAMES"


def _swiftshader() -> Path | None:
    programs = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    folders = [*(Path(program).resolve().parent for program in programs), Path("/usr/lib/chromium")]
    return next(filter(Path.exists, (folder / "vk_swiftshader_icd.json" for folder in folders)), None)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _devices() -> list[Any]:
    try:
        import onnxruntime_ep_webgpu
    except ImportError:
        raise UnavailableError("The onnxruntime-ep-webgpu package is not installed.") from None
    # The plugin acts on this only where it finds no GPU.
    os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
    onnxruntime.register_execution_provider_library("webgpu", onnxruntime_ep_webgpu.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    driver = _swiftshader()
    if driver and not any(map(_is_gpu, devices)):
        os.environ.setdefault(_DRIVER_VARIABLE, str(driver))
    return devices


def _is_gpu(device: Any) -> bool:
    return bool(device.device.type == onnxruntime.OrtHardwareDeviceType.GPU)


def device(number: int) -> Any:
    if number >= len(_devices()):
        raise UnavailableError(f"WebGPU has no device {number}: it found {len(_devices())}.")
    return _devices()[number]


def label() -> str | None:
    if BUILT_IN:
        return None
    first = device(0)
    if "swiftshader" in os.environ.get(_DRIVER_VARIABLE, "").lower():
        return "SwiftShader (software adapter)"
    return f"{first.device.vendor} GPU" if _is_gpu(first) else "software adapter"
