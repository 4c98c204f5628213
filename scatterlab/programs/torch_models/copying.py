"""Copy a user's model, so that running it changes nothing of theirs."""

from __future__ import annotations

import copy
import inspect
import types
from collections.abc import Mapping
from typing import Any

import torch

from scatterlab.calls.nesting import tensors_given
from scatterlab.errors import ScatterError


def _named_by(function: types.FunctionType, kind: type = torch.nn.Module) -> dict[str, Any]:
    """The values of this kind that a function names, in its closure or its globals."""
    used = inspect.getclosurevars(function)
    return {name: value for name, value in {**used.globals, **used.nonlocals}.items() if isinstance(value, kind)}


def variables_of(model: Any) -> dict[str, torch.Tensor]:
    """The tensors that a function reaches by name, each under the words that a reader knows it by."""
    named = _named_by(model, torch.Tensor) if inspect.isfunction(model) else {}
    return {f"the variable {name}": tensor for name, tensor in named.items()}


def modules_of(model: Any) -> list[torch.nn.Module]:
    """The module itself, the one that a method belongs to, or those that a function names."""
    if inspect.isfunction(model):
        return list(_named_by(model).values())
    owner = getattr(model, "__self__", model)
    return [owner] if isinstance(owner, torch.nn.Module) else []


def state_of(model: Any, inputs: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """The tensors that a run can leave changed, each under the words that a reader knows it by."""
    state = {f"the input {name}": tensor for name, tensor in inputs.items()}
    for module in modules_of(model):
        state |= {f"the buffer {name}": tensor for name, tensor in module.named_buffers()}
        for path, part in module.named_modules():
            tensors = {name: value for name, value in vars(part).items() if torch.is_tensor(value)}
            state |= {f"the attribute {f'{path}.{name}'.lstrip('.')}": tensor for name, tensor in tensors.items()}
    return state


def parameters_of(model: Any) -> list[torch.nn.Parameter]:
    return [parameter for module in modules_of(model) for parameter in module.parameters()]


def copied(model: Any, example: Any, ready: Mapping[int, torch.Tensor]) -> tuple[Any, Any]:
    """`ready` has what is to stand for some of the tensors, by their ids. All others are copied."""
    modules = modules_of(model)
    attributes = [value for module in modules for part in module.modules() for value in vars(part).values()]
    # deepcopy keeps strides and shared memory, but refuses a tensor that is part of an autograd graph.
    tensors = [*tensors_given(example), *filter(torch.is_tensor, attributes)]
    memo = {id(tensor): tensor.detach().clone() for tensor in tensors if not tensor.is_leaf or tensor.requires_grad}
    memo |= ready
    try:
        if inspect.isfunction(model):
            return _rebound(model, copy.deepcopy(_named_by(model), memo)), copy.deepcopy(example, memo)
        if not isinstance(model, torch.jit.ScriptFunction):
            model = copy.deepcopy(model, memo)
        return model, copy.deepcopy(example, memo)
    except Exception as error:
        raise ScatterError(f"The model or its arguments cannot be copied: {error}") from None


def _rebound(function: types.FunctionType, values: dict[str, Any]) -> types.FunctionType:
    """The same function, with these names bound anew. deepcopy would leave a function as it is."""
    code = function.__code__
    cells = zip(code.co_freevars, function.__closure__ or ())
    closure = tuple(types.CellType(values[name]) if name in values else cell for name, cell in cells)
    names = function.__globals__ | {name: value for name, value in values.items() if name not in code.co_freevars}
    rebound = types.FunctionType(code, names, function.__name__, function.__defaults__, closure)
    rebound.__kwdefaults__ = function.__kwdefaults__
    vars(rebound).update(vars(function))
    return rebound
