"""The parts of torch that older releases lack. A script is run on those when a report names them."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

#: For isinstance, to which an empty tuple means no class at all.
EXPORTED_PROGRAM: Any = getattr(getattr(torch, "export", None), "ExportedProgram", ())
ONNX_PROGRAM: Any = getattr(torch.onnx, "ONNXProgram", ())


def _is_dynamo_compiling() -> bool:
    return hasattr(torch._utils, "is_compiling") and torch._utils.is_compiling()


is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", _is_dynamo_compiling)


def _unwrapped_before_2_7(tensor: torch.Tensor, recurse: bool = True) -> torch.Tensor:
    functorch = torch._C._functorch
    if not functorch.is_functorch_wrapped_tensor(tensor):
        return tensor
    inner = functorch.get_unwrapped(tensor)
    return _unwrapped_before_2_7(inner) if recurse else inner


#: Gives the plain tensor inside one that vmap or grad has wrapped.
unwrapped = getattr(getattr(torch, "func", None), "debug_unwrap", _unwrapped_before_2_7)


_storages_before_2_2: dict[int, Any] = {}


def storage_under(tensor: torch.Tensor) -> Any:
    """The same object for all tensors that share their memory, to which weak references can be held."""
    storage = tensor.untyped_storage()
    if storage is tensor.untyped_storage():
        return storage
    # Older releases make a new object each time, and crash if one dies with a weak reference. So these are kept.
    return _storages_before_2_2.setdefault(storage._cdata, storage)


def forcing_eager() -> Any:
    """A context in which compiled code runs eagerly, where torch offers one."""
    has_stances = hasattr(getattr(torch, "compiler", None), "set_stance")
    return torch.compiler.set_stance("force_eager") if has_stances else contextlib.nullcontext()


def autocasts() -> list[tuple[str, Any]]:
    """Each device on which autocast is on, with its dtype."""
    if hasattr(torch, "get_autocast_dtype"):
        return [(each, torch.get_autocast_dtype(each)) for each in ("cpu", "cuda") if torch.is_autocast_enabled(each)]
    on_cpu = [("cpu", torch.get_autocast_cpu_dtype())] if torch.is_autocast_cpu_enabled() else []
    return on_cpu + ([("cuda", torch.get_autocast_gpu_dtype())] if torch.is_autocast_enabled() else [])
