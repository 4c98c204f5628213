"""Copy a large model's parameters into a file, so that the copy takes memory only while the model runs."""

from __future__ import annotations

import contextlib
import mmap
import uuid
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from scatterlab.graphs.weights import LEAST_STORED_ELEMENTS, writing_to

#: torch aligns its own tensors so, and some kernels round differently on memory that is not.
_ALIGNMENT = 64


class Place(NamedTuple):
    """Where a parameter lies in a file. Another process can open it from this."""

    path: str
    offset: int
    #: A tensor without values that has the parameter's dtype, shape and strides.
    form: torch.Tensor
    requires_grad: bool


_mappings: weakref.WeakValueDictionary[str, mmap.mmap] = weakref.WeakValueDictionary()
#: The Place of each parameter that was opened here.
places = WeakIdKeyDictionary()


def stored_copies(parameters: Iterable[torch.Tensor], folder: Path) -> dict[int, torch.Tensor]:
    """A copy of each plain parameter on the CPU, by the id of its original. A small model gets none."""
    plain = {id(each): each for each in parameters if _is_plain(each)}
    if sum(each.numel() for each in plain.values()) < LEAST_STORED_ELEMENTS:
        return {}
    path, written = folder / f"parameters-{uuid.uuid4().hex}", {}
    with writing_to(folder), path.open("wb") as file:
        for key, parameter in plain.items():
            file.write(bytes(-file.tell() % _ALIGNMENT))
            form = torch.empty_like(parameter, device="meta")
            written[key] = Place(str(path), file.tell(), form, parameter.requires_grad)
            outermost_first = sorted(range(form.ndim), key=form.stride, reverse=True)
            values = parameter.detach().permute(outermost_first).contiguous()
            file.write(values.as_strided([values.numel()], [1]).view(torch.uint8).numpy())
    copies = {key: open_parameter(place) for key, place in written.items()}
    weakref.finalize(_mappings[str(path)], _delete, path)
    return copies


def _is_plain(parameter: torch.Tensor) -> bool:
    is_dense = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided and not parameter.is_nested
    return is_dense and parameter.is_cpu and parameter.is_floating_point() and parameter.numel() > 0


def _delete(path: Path) -> None:
    # Windows refuses while a worker has the file open. It then goes with its folder.
    with contextlib.suppress(OSError):
        path.unlink()


def open_parameter(place: Place) -> torch.Tensor:
    """Writing to the parameter changes only this process's view of the file."""
    mapping, form = _mappings.get(place.path), place.form
    if mapping is None:
        with open(place.path, "rb") as file:
            mapping = _mappings[place.path] = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    values = torch.frombuffer(mapping, dtype=form.dtype, count=form.numel(), offset=place.offset)
    parameter = torch.nn.Parameter(values.as_strided(form.shape, form.stride()), place.requires_grad)
    places[parameter] = place
    return parameter


def are_any_stored() -> bool:
    return bool(_mappings)


def unload_parameters() -> None:
    """Give back the memory of every stored parameter. Each is read from its file again when it is next used."""
    if hasattr(mmap, "MADV_DONTNEED"):
        for mapping in list(_mappings.values()):
            mapping.madvise(mmap.MADV_DONTNEED)
