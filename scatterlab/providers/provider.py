"""A Provider: where something runs, and with which settings."""

from __future__ import annotations

import difflib
import html
import os
import shutil
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from scatterlab.errors import ScatterError
from scatterlab.workers.worker import Role

_SUFFIX = "ExecutionProvider"
_NVIDIA = "It needs an NVIDIA GPU and its driver"


class Kind(NamedTuple):
    #: A module of providers.runtimes.
    runtime: str
    #: What that runtime calls it.
    runtime_name: str
    #: What to do when it cannot start.
    fix: str


def _ort(spelling: str, fix: str | None = None) -> Kind:
    return Kind("ort", spelling + _SUFFIX, fix or f"Install a build of ONNX Runtime that includes {spelling}{_SUFFIX}.")


KINDS = {
    "cpu": _ort("CPU", "Reinstall the runtime: pip install --force-reinstall onnxruntime (or onnxruntime-gpu)."),
    "cuda": _ort("CUDA", f'{_NVIDIA}, and CUDA\'s libraries: pip install "onnxruntime-gpu[cuda,cudnn]".'),
    "tensorrt": _ort("Tensorrt", "It needs a working cuda provider, and TensorRT's libraries on the library path."),
    "webgpu": _ort("WebGpu", "pip install onnxruntime-ep-webgpu. Without a GPU, install chromium and libvulkan1 too."),
    "directml": _ort("Dml", "On Windows, install onnxruntime-directml in place of the other ONNX Runtime package."),
    "coreml": _ort("CoreML", "It needs macOS and the onnxruntime package."),
    "openvino": Kind("openvino", "openvino", "pip install openvino"),
    "reference": Kind("reference", "reference", "pip install onnx"),
    "torch-cpu": Kind("torch_eager", "cpu", "pip install torch"),
    "torch-cuda": Kind("torch_eager", "cuda", f"{_NVIDIA}, and a CUDA build of torch."),
    "torch-mps": Kind("torch_eager", "mps", "It needs a Mac with Apple silicon."),
    "scatterlab-cpu": Kind("own_cpu", "cpu", "pip install numba"),
    "scatterlab-cuda": Kind("own_gpu", "cuda", f"{_NVIDIA}, a CUDA build of torch, and Triton."),
}
PROVIDER_NAMES = tuple(KINDS)
KINDS |= {
    name.lower(): _ort(name) for name in ("Azure", "CANN", "Dnnl", "MIGraphX", "QNN", "ROCM", "VitisAI", "Xnnpack")
}
KINDS["ort-openvino"] = _ort("OpenVINO")

_BY_SPELLING = {kind.runtime_name.lower(): name for name, kind in KINDS.items() if kind.runtime == "ort"}


def short_name(name: str) -> str:
    """`cuda` for `CUDAExecutionProvider`. A provider that we do not know keeps ONNX Runtime's spelling."""
    lower = name.strip().lower()
    return lower if lower in KINDS else _BY_SPELLING.get(lower) or _BY_SPELLING.get(lower + _SUFFIX.lower(), name)


@dataclass(frozen=True)
class Provider:
    """A provider's name with settings. It is accepted wherever a name is."""

    #: A short name such as "cuda", or ONNX Runtime's own spelling. "cuda:1" also gives the device.
    name: str
    _: KW_ONLY
    #: The runtime's own options for this provider.
    options: Mapping[str, Any] | None = None
    threads: int | None = None
    #: The interpreter of another environment, which needs only NumPy and the runtime.
    python: str | os.PathLike[str] | None = None
    #: Seconds for one run, in place of `limits.seconds`.
    timeout: float | None = None
    device: int | None = None

    def __post_init__(self) -> None:
        name, colon, number = str(self.name).partition(":")
        name = short_name(name)
        if (name not in KINDS and not name.endswith(_SUFFIX)) or (colon and not number.isdecimal()):
            close = difflib.get_close_matches(name.lower(), KINDS, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(PROVIDER_NAMES)}."
            raise ScatterError(f"There is no provider {self.name!r}. {hint}")
        options = {key: str(value) for key, value in (self.options or {}).items()}
        device = number or options.pop("device_id", "")
        vars(self).update(name=name, options=options, device=int(device) if device else self.device)
        for field, value, least in (("threads", self.threads, 1), ("device", self.device, 0)):
            if value is not None and (not isinstance(value, int) or value < least):
                raise ScatterError(f"{field} is {value!r}, but must be a whole number of at least {least}.")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ScatterError(f"timeout is {self.timeout!r}, but must be a positive number of seconds.")
        if self.python is not None:
            # Links stay as they are: a virtual environment's interpreter is one.
            path = os.path.expanduser(self.python)
            vars(self)["python"] = os.path.abspath(shutil.which(path) or path)

    def __hash__(self) -> int:
        return hash(self.label)

    @property
    def label(self) -> str:
        """The name, with whichever settings tell this provider from others of that name."""
        settings = {"threads": self.threads, "python": self.python, "timeout": self.timeout, **(self.options or {})}
        listed = ", ".join(f"{key}={value}" for key, value in settings.items() if value is not None)
        return self.name + ("" if self.device is None else f":{self.device}") + (f" ({listed})" if listed else "")

    def __repr__(self) -> str:
        return f"Provider({self.label})"

    def _repr_html_(self) -> str:
        return f"<code>{html.escape(repr(self))}</code>"


def as_provider(provider: str | Provider) -> Provider:
    return provider if isinstance(provider, Provider) else Provider(provider)


def kind_of(provider: Provider) -> Kind:
    return KINDS.get(provider.name) or _ort(provider.name.removesuffix(_SUFFIX))


def takes_calls(provider: Provider) -> bool:
    """Whether it runs a Call as it is, instead of a model."""
    return provider.name.startswith(("torch-", "scatterlab-"))


def role_of(provider: Provider) -> Role:
    kind = kind_of(provider)
    return Role(
        f"scatterlab.providers.runtimes.{kind.runtime}",
        python=None if provider.python is None else str(provider.python),
        label=provider.name,
        slow=kind.runtime in ("torch_eager", "own_gpu"),
        fragile="cuda" in provider.name or provider.name == "tensorrt",
    )


def settings_of(provider: Provider) -> dict[str, Any]:
    """What a runtime's worker is told."""
    return {
        "runtime_name": kind_of(provider).runtime_name,
        "options": provider.options,
        "threads": provider.threads,
        "device": provider.device,
    }
