"""Run a model under torch.compile or eagerly, and keep all that it returns and changes."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
import torch

from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.nesting import tensors_given, tensors_in
from scatterlab.exporters.torch_export import failure_of
from scatterlab.programs.messages import Compiled, Failed
from scatterlab.programs.torch_models.copying import modules_of, state_of, variables_of
from scatterlab.programs.torch_models.watching import OnCpu


def answers_of(model: Any, example: Any, names: list[str], returned: Any) -> dict[str, np.ndarray]:
    """What a run returned, and what it left in its inputs, buffers and variables."""
    tensors = {f"output_{number}": tensor for number, tensor in enumerate(tensors_in(returned))}
    tensors |= state_of(model, dict(zip(names, tensors_given(example)))) | variables_of(model)
    return {name: from_tensor(tensor.detach().to_dense()).copy() for name, tensor in tensors.items()}


def run_copy(
    held: Any, feeds: Any = None, options: Any = None, gradients: bool = False, modes: Any = ()
) -> dict[str, np.ndarray]:
    """Run a copy of a TorchModel: compiled with these options, or eagerly if they are None."""
    with held.running() if options is None else held.scope(), OnCpu() if held.on_cpu else contextlib.nullcontext():
        model, (args, kwargs) = held.copy(feeds, whole=gradients)
        inputs = dict(zip(held.names, tensors_given((args, kwargs))))
        leaves = {name: inputs[name].requires_grad_() for name in held.differentiated if gradients}
        with torch.set_grad_enabled(gradients), contextlib.ExitStack() as stack:
            for make in modes:
                stack.enter_context(make())
            returned = (model if options is None else torch.compile(model, **options))(*args, **kwargs)
        answers = answers_of(model, (args, kwargs), held.names, returned)
        outputs = [output for output in tensors_in(returned) if output.requires_grad]
        if gradients and outputs:
            for module in modules_of(model):
                leaves |= {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
            # Uneven weights, since a plain sum would hide a gradient that went to the wrong place.
            weights = [torch.arange(each.numel()).remainder(7).add(1).reshape(each.shape).to(each) for each in outputs]
            found = torch.autograd.grad(outputs, list(leaves.values()), weights, materialize_grads=True)
            answers |= {f"the gradient of {name}": from_tensor(each.to_dense()) for name, each in zip(leaves, found)}
        return answers


def run_compiled(held: Any, feeds: Any, options: dict[str, Any], gradients: bool) -> Compiled:
    torch.compiler.reset()
    try:
        return {"answers": run_copy(held, feeds, options, gradients)}
    except Exception as error:
        return {"failed": failed_compile(error)}


def failed_compile(error: BaseException) -> Failed:
    failure = failure_of(error)
    lacks_compiler = "No working C++ compiler" in str(error)
    return {"verdict": "unavailable" if lacks_compiler else failure.verdict, "message": str(failure)}
