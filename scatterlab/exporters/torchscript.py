"""torch's older exporter, which traces a run of the model."""

from __future__ import annotations

from typing import Any

from scatterlab.exporters.exported import Request
from scatterlab.exporters.exporter import Exporter
from scatterlab.exporters.naming import is_for_torch_before


def _options(request: Request, free: dict[str, list[int]], any_size: Any) -> dict[str, Any]:
    options: dict[str, Any] = {"opset_version": request.opset, "dynamo": False, "do_constant_folding": request.optimize}
    if is_for_torch_before(request.exporter, "2.5"):
        del options["dynamo"]
    if any(free.values()):
        options["dynamic_axes"] = {name: {axis: f"{name}_size_{axis}" for axis in axes} for name, axes in free.items()}
    return options | {"input_names": list(free)}


EXPORTER = Exporter(
    "torchscript",
    "PyTorch (its TorchScript exporter is deprecated, so a workaround may be all there is): "
    "https://github.com/pytorch/pytorch/issues",
    _options,
    optimizer_switch="do_constant_folding",
    advice="Use the other exporter: dynamo=False, opset_version={opset}.",
    lowest_opset=1,
    slowness=1,
    traces=True,
    questions=("onnx.is_in_onnx_export", "jit.is_tracing"),
    packages=("torch",),
)
