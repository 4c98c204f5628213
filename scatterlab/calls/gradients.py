"""The gradient of each floating-point array of a Call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from scatterlab.calls.arguments import from_tensor, is_tensor
from scatterlab.calls.rules import broadcasts_to
from scatterlab.dtypes import cast, is_float
from scatterlab.errors import ScatterError
from scatterlab.kernels import gradients
from scatterlab.kernels.writes import Addressing, Writes


def gradients_of(
    writes: Writes, arrays: Mapping[str, np.ndarray], upstream: Any, *, as_torch: bool = False
) -> dict[str, np.ndarray]:
    """`arrays` are the call's, with its data first."""
    shape, (data_name, data) = writes.data.shape, next(iter(arrays.items()))
    flat = np.broadcast_to(_as_upstream(upstream, shape), shape).reshape(-1)
    of_data, of_source = gradients.gradients(gradients.weights_of(writes, as_torch=as_torch), flat, writes.source.size)
    if data.shape != shape:
        # The data itself was broadcast, as masked_fill allows.
        origins = Addressing.broadcast(data.shape, len(shape)).offsets_of(shape, np.arange(flat.size))
        of_data = np.bincount(origins, of_data, data.size).astype(float)
    found = {data_name: of_data, writes.source_name: of_source if is_float(data.dtype) else np.zeros_like(of_source)}
    floats = {name: array for name, array in arrays.items() if is_float(array.dtype) and name in found}
    return {name: cast(_shaped_as(found[name], array), array.dtype) for name, array in floats.items()}


def _shaped_as(gradient: np.ndarray, array: np.ndarray) -> np.ndarray:
    """A call with no writes may have left its source out of its list."""
    return gradient.reshape(array.shape) if gradient.size == array.size else np.zeros(array.shape)


def _as_upstream(upstream: Any, shape: tuple[int, ...]) -> np.ndarray:
    try:
        array = np.asarray(from_tensor(upstream) if is_tensor(upstream) else upstream)
        array = array.astype(float, casting="unsafe" if is_float(array.dtype) else "safe")
    except (TypeError, ValueError):
        raise ScatterError("upstream must be a number, or an array of numbers with the result's shape.") from None
    if not broadcasts_to(array.shape, shape):
        raise ScatterError(f"upstream has shape {array.shape}, but the result has {shape}.")
    return array
