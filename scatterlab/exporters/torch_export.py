"""In a worker: run torch's own exporters on a module, unpatched, and say briefly why one failed."""

from __future__ import annotations

import inspect
import io
import logging
import re
import warnings
from typing import Any

import onnx
import torch

from scatterlab.calls.eager import CallModule
from scatterlab.calls.nesting import tensors_given
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import RouteError, UnsupportedError
from scatterlab.exporters.export import exporter_named
from scatterlab.exporters.exported import Request
from scatterlab.exporters.operator_list import keep_operator_list

_UNSUPPORTED = re.compile(
    r"No ONNX function found|not (currently |yet )?(support|implement)|unsupported", re.IGNORECASE
)


#: torch's mark for a size that is free. A release that lacks it has no exporter that reads it.
ANY_SIZE = getattr(getattr(getattr(torch, "export", None), "Dim", None), "AUTO", None)


def load() -> None:
    """A worker's last output is shown when it crashes, and the same notices from every export would bury the cause."""
    for name in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    keep_operator_list()


def export_call(call: dict[str, Any], request: dict[str, Any]) -> bytes:
    asked = Request(**request)
    module = CallModule(call_from_json(call), asked.constants).eval()
    free = asked.free_axes({name: module.call.arrays[name].ndim for name in module.names})
    changes = exporter_named(asked.exporter).options(asked, free, ANY_SIZE)
    try:
        return export_with_changes(module, module.example(), {}, {"output_names": ["out"]}, changes).SerializeToString()
    except Exception as error:
        raise failure_of(error) from None


def export_trial(exporter: str) -> None:
    """Raises if these releases of torch and ONNX Script cannot export anything together."""
    request = Request(exporter, max(exporter_named(exporter).lowest_opset, 11))
    try:
        changes = exporter_named(exporter).options(request, {"x": []}, ANY_SIZE)
        export_with_changes(torch.nn.Linear(2, 2).eval(), (torch.zeros(1, 2),), {}, {}, changes)
    except Exception as error:
        raise failure_of(error) from None


def export_with_changes(model: Any, args: Any, kwargs: Any, options: Any, changes: Any) -> onnx.ModelProto:
    """Export with a script's own options, apart from `changes`, where dynamic_shapes has an entry for each tensor."""
    file = io.BytesIO()
    program = export_to(file, model, args, kwargs, options, changes)
    return program.model_proto if program else onnx.load_from_string(file.getvalue())


def export_to(file: Any, model: Any, args: Any, kwargs: Any, options: Any, changes: Any) -> Any:
    """The dynamo exporter returns its program. The TorchScript exporter writes to `file`, and returns None."""
    options = {**options, **changes, "verbose": False}
    if changes.get("dynamic_shapes"):
        shapes = torch.export.ShapesCollection()
        for tensor, axes in zip(tensors_given((args, kwargs)), changes["dynamic_shapes"]):
            shapes[tensor] = axes
        options["dynamic_shapes"] = shapes.dynamic_shapes(model, args, kwargs)
    if options.get("dynamo"):
        return torch.onnx.export(model, args, None, kwargs=kwargs, **options)
    # The TorchScript exporter reads a final dict as keyword arguments. Before torch 2.5 there was no other way.
    if kwargs or (args and isinstance(args[-1], dict)):
        args = (*args, kwargs or {})
    known = inspect.signature(torch.onnx.export).parameters
    return torch.onnx.export(model, args, file, **{name: options[name] for name in options if name in known})


def failure_of(error: BaseException) -> RouteError:
    # The dynamo exporter wraps the cause in pages of general advice.
    while error.__cause__ is not None:
        error = error.__cause__
    first_paragraph = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().split("\n\n")[0]
    message = re.split(r"\s*(?:\[Caused by|Please feel free|Failure message)", first_paragraph)[0]
    message = f"{type(error).__name__}: {message[:600]}"
    lacks_it = isinstance(error, NotImplementedError) or _UNSUPPORTED.search(message)
    return (UnsupportedError if lacks_it else RouteError)(message)
