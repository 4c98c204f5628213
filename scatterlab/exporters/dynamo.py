"""torch's present exporter, which is built on torch.export and ONNX Script."""

from __future__ import annotations

from typing import Any

from scatterlab.exporters.exported import Request
from scatterlab.exporters.exporter import Exporter


def _options(request: Request, free: dict[str, list[int]], any_size: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"opset_version": request.opset, "dynamo": True, "optimize": request.optimize}
    if any(free.values()):
        options["dynamic_shapes"] = [dict.fromkeys(axes, any_size) for axes in free.values()]
    return options | {"input_names": list(free)}


EXPORTER = Exporter(
    "dynamo",
    "ONNX Script, which holds the dynamo exporter's lowerings and optimizer: "
    "https://github.com/microsoft/onnxscript/issues",
    _options,
    optimizer_switch="optimize",
    advice="Use the other exporter: dynamo=True, opset_version={opset}.",
    lowest_opset=18,
    slowness=2,
    questions=("onnx.is_in_onnx_export", "compiler.is_exporting", "compiler.is_compiling"),
    packages=("torch", "onnxscript"),
    oldest_torch="2.5",
)
