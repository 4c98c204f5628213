"""Stop a script at its first export or its first run of an ONNX model, and keep what it passed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import numpy as np
import onnx
import onnx.reference
import onnxruntime
import torch

from scatterlab.programs.watching import OnCpu
from scatterlab.providers import models

_CUDA_HOUSEKEEPING = ("synchronize", "set_device", "empty_cache")
_TENSOR_TYPES = [f"{kind}Tensor" for kind in ("Bool", "Byte", "Double", "Float", "Half", "Int", "Long")]


class Intercepted(BaseException):
    """Not an Exception, so that a script's own `try` does not swallow it."""


@dataclass
class Found:
    #: The arguments of torch.onnx.export, by name.
    export: dict[str, Any] | None = None
    model: onnx.ModelProto | None = None
    feeds: dict[str, np.ndarray] | None = None


@contextlib.contextmanager
def intercepting(found: Found, on_cpu: OnCpu, folder: str | None) -> Iterator[None]:
    signature = inspect.signature(torch.onnx.export)

    def export(*args: Any, **kwargs: Any) -> None:
        # Old scripts pass options that torch has since dropped.
        known = {name: value for name, value in kwargs.items() if name in signature.parameters}
        found.export = found.export or dict(signature.bind(*args[:3], **known).arguments)
        raise Intercepted

    def newer_export(model: Any, *args: Any, export_options: Any = None, **kwargs: Any) -> None:
        export(model, args, kwargs=kwargs, dynamo=True)

    def beside_script(path: Any) -> Any:
        """The script runs in a scratch folder, but the models that it opens lie where it does."""
        is_missing = folder and isinstance(path, str | os.PathLike) and not os.path.exists(path)
        return os.path.join(folder or "", path) if is_missing else path

    def save(model: Any, *args: Any, **kwargs: Any) -> None:
        found.model = models.open_model(model) if isinstance(model, onnx.ModelProto) else found.model
        onnx.save_model(model, *args, **kwargs)

    class Session:
        """Stands in for a runtime, which might crash on the very model that is being reported."""

        def __init__(self, model: Any, *args: Any, **kwargs: Any) -> None:
            found.model = (
                onnx.load_from_string(model) if isinstance(model, bytes) else models.open_model(beside_script(model))
            )
            self._model = found.model

        def get_inputs(self) -> list[Any]:
            return [_described(entry) for entry in models.fed_inputs(self._model)]

        def get_outputs(self) -> list[Any]:
            return [_described(entry) for entry in self._model.graph.output]

        def get_providers(self) -> list[str]:
            return ["CPUExecutionProvider"]

        def get_modelmeta(self) -> Any:
            return mock.Mock()

        def io_binding(self) -> Any:
            feeds: dict[str, np.ndarray] = {}
            return mock.Mock(feeds=feeds, bind_cpu_input=feeds.__setitem__)

        def run_with_iobinding(self, binding: Any, *args: Any) -> None:
            self.run(None, binding.feeds)

        def run(self, output_names: Any, input_feed: Any = None, *args: Any, feed_inputs: Any = None) -> None:
            found.model, found.feeds = self._model, dict(input_feed or feed_inputs or {})
            raise Intercepted

    def skip(*args: Any, **kwargs: Any) -> None:
        on_cpu.was_needed = True

    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(torch.onnx, "export", export))
        stack.enter_context(mock.patch.object(torch.onnx, "dynamo_export", newer_export, create=True))
        stack.enter_context(mock.patch.object(torch.onnx.utils, "export", functools.partial(export, dynamo=False)))
        stack.enter_context(mock.patch.object(onnx, "save", save))
        stack.enter_context(
            mock.patch.object(onnx, "load", lambda f, *a, **k: onnx.load_model(beside_script(f), *a, **k))
        )
        stack.enter_context(mock.patch.object(onnxruntime, "InferenceSession", Session))
        stack.enter_context(mock.patch.object(onnx.reference, "ReferenceEvaluator", Session))
        for name in () if torch.cuda.is_available() else _CUDA_HOUSEKEEPING:
            stack.enter_context(mock.patch.object(torch.cuda, name, skip))
        for name in () if torch.cuda.is_available() else _TENSOR_TYPES:
            stack.enter_context(mock.patch.object(torch.cuda, name, getattr(torch, name), create=True))
        yield


def _described(entry: onnx.ValueInfoProto) -> Any:
    kind = onnx.TensorProto.DataType.Name(entry.type.tensor_type.elem_type).lower()
    return types.SimpleNamespace(name=entry.name, shape=models.declared_shape(entry), type=f"tensor({kind})")
