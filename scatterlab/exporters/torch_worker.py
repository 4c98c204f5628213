"""In the torch worker: export a Call with one of torch's exporters."""

from __future__ import annotations

from typing import Any

import torch

from scatterlab.calls.call import Call
from scatterlab.calls.eager import apply_in_torch, to_tensor
from scatterlab.calls.storage import call_from_json
from scatterlab.exporters.torch_export import export_module


class CallModule(torch.nn.Module):
    """Takes a call's arrays in order, apart from its constants."""

    def __init__(self, call: Call, constants: tuple[str, ...] = ()) -> None:
        super().__init__()
        self.call, self.constant_names = call, constants
        self.names = [name for name in call.arrays if name not in constants]
        for name in constants:
            self.register_buffer(f"constant_{name}", to_tensor(call.arrays[name]))

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        constants = {name: getattr(self, f"constant_{name}") for name in self.constant_names}
        return apply_in_torch(self.call, dict(zip(self.names, inputs)) | constants)


def export_call(call: dict[str, Any], request: dict[str, Any]) -> bytes:
    module = CallModule(call_from_json(call), tuple(request["constants"])).eval()
    options: dict[str, Any] = {"input_names": module.names, "output_names": ["out"]}
    free = {name: (request["dynamic"] or {}).get(name, []) for name in module.names}
    if any(free.values()) and request["exporter"] == "torchscript":
        options["dynamic_axes"] = {name: {a: f"{name}_size_{a}" for a in axes} for name, axes in free.items()}
    elif any(free.values()):
        options["dynamic_shapes"] = (tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in free.values()),)
    args = tuple(to_tensor(module.call.arrays[name]) for name in module.names)
    return export_module(module, args, request["exporter"], request["opset"], request["optimize"], **options)
