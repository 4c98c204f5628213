"""Compute in float32 whatever a model computes in 16 bits, as many runtimes do.

Such a run does not round or overflow between two steps. That is as right as torch's own answer, and may be far from it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import is_half
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import graphs_in, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import array_of, stored, tensors_in

_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)


def widened_feeds(feeds: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.astype(np.float32) if is_half(array.dtype) else array for name, array in feeds.items()}


def widened_model(runnable: Runnable) -> Runnable:
    model = open_model(runnable.proto)
    graphs, attributes = list(graphs_in(model.graph)), [entry for node in nodes_in(model) for entry in node.attribute]
    for entry in (entry for graph in graphs for entry in (*graph.input, *graph.output, *graph.value_info)):
        if entry.type.tensor_type.elem_type in _HALVES:
            entry.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for entry in attributes:
        if entry.name in ("to", "dtype") and entry.i in _HALVES:
            entry.i = onnx.TensorProto.FLOAT
    folder = runnable.store.folder if runnable.store else None
    for tensor in tensors_in(model):
        if tensor.data_type in _HALVES:
            tensor.CopyFrom(onnx.numpy_helper.from_array(array_of(tensor, folder).astype(np.float32), tensor.name))
    return Runnable(stored(model, folder), widened_feeds(runnable.feeds))


def widening_mode() -> Any:
    import torch

    from scatterlab.calls.nesting import map_tensors

    halves = (torch.float16, torch.bfloat16)

    def widened(value: Any) -> Any:
        if isinstance(value, torch.dtype):
            return torch.float32 if value in halves else value
        return map_tensors(value, lambda tensor: tensor.float() if tensor.dtype in halves else tensor)

    class Widening(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            function = torch.Tensor.float if function in (torch.Tensor.half, torch.Tensor.bfloat16) else function
            return function(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})

    return Widening()
