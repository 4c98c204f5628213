"""Check and convert the arrays that are given for a model's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.arguments import array_from_list, from_tensor, is_tensor
from scatterlab.dtypes import is_half
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.protos import (
    declared_dtype,
    declared_shape,
    fed_inputs,
)
from scatterlab.resource_limits import check_array


def convert_feeds(model: onnx.ModelProto, feeds: Mapping[str, Any], *, partial: bool = False) -> dict[str, np.ndarray]:
    """Arrays for a model's inputs. A list takes its input's dtype."""
    inputs = {entry.name: entry for entry in model.graph.input}
    if not isinstance(feeds, Mapping):
        raise ScatterError(f"feeds must map input names to arrays. The inputs are {', '.join(inputs)}.")
    unknown = [name for name in feeds if name not in inputs]
    missing = [] if partial else [entry.name for entry in fed_inputs(model) if entry.name not in feeds]
    refuse(
        *(f"The model has no input {name!r}. Its inputs are {', '.join(inputs)}." for name in unknown),
        f"feeds lacks {', '.join(missing)}. Give an array for each input." if missing else None,
    )
    return {name: _convert_feed(inputs[name], value) for name, value in feeds.items()}


def widened_feeds(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.astype(np.float32) if is_half(array.dtype) else array for name, array in feeds.items()}


def _convert_feed(entry: onnx.ValueInfoProto, value: Any) -> np.ndarray:
    name, dtype, shape = entry.name, declared_dtype(entry), declared_shape(entry)
    array = from_tensor(value) if is_tensor(value) else value
    if not isinstance(array, np.ndarray):
        array = np.array(value, object) if dtype.kind == "O" else array_from_list(name, value, "source", dtype)
        # An empty list cannot show the sizes after its first 0.
        if array.size == 0 and shape and len(shape) > array.ndim:
            array = array.reshape([*array.shape, *(s if isinstance(s, int) else 0 for s in shape[array.ndim :])])
    check_array(name, array.shape, array.itemsize)
    if array.dtype.newbyteorder("=") != dtype and dtype.kind != "O":
        raise ScatterError(f"The feed {name!r} has dtype {array.dtype}, but the model takes {dtype}. Cast it.")
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(size, int) and size != given for size, given in zip(shape, array.shape))
    ):
        raise ScatterError(f"The feed {name!r} has shape {list(array.shape)}, but the model takes {shape}.")
    return array.astype(dtype, copy=False)
