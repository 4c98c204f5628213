"""Do what a Call describes with torch itself. Imported only where torch is wanted."""

from __future__ import annotations

import operator
from collections.abc import Mapping

import numpy as np
import torch

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, split_arguments

_UPDATES = {"+=": operator.iadd, "-=": operator.isub, "*=": operator.imul, "/=": operator.itruediv}


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A tensor with its own copy of the values."""
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def apply_in_torch(call: Call, tensors: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The call's operation, on these tensors in place of its arrays. They are left as they were."""
    arguments = map_arrays(call.arguments, lambda name, array: tensors[name])
    data = arguments.pop("data")
    if call.operation == "setitem":
        out, key, value = data.clone(), arguments["key"], arguments["value"]
        out[key] = value if arguments["op"] == "=" else _UPDATES[arguments["op"]](out[key], value)
        return out
    if call.operation == "index_put" and any(index is None for index in arguments["indices"]):
        return torch.ops.aten.index_put(data, list(arguments["indices"]), arguments["values"], arguments["accumulate"])
    positional, keywords = split_arguments(call, arguments)
    return getattr(data, call.operation)(*positional.values(), **keywords)
