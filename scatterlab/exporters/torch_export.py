"""Run torch's own exporters on a module, unpatched, and say briefly why one failed."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from scatterlab.errors import RouteError, UnsupportedError

_UNSUPPORTED = re.compile(
    r"No ONNX function found|not (currently |yet )?(support|implement)|unsupported", re.IGNORECASE
)
# Scripts have theirs intercepted, so keep the real one.
_export = torch.onnx.export


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Each export would repeat the same notices, such as that torchvision is not installed."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("torch.onnx", "onnx_ir", "onnxscript"))}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def export_module(
    module: torch.nn.Module, args: tuple[Any, ...], exporter: str, opset: int, optimize: bool, **options: Any
) -> bytes:
    """The "scatterlab" and "table" exporters are here the dynamo exporter with our translation table."""
    if exporter in ("scatterlab", "table"):
        from scatterlab.exporters.translation import translation_table

        options["custom_translation_table"] = translation_table(opset)
    try:
        with _quietly():
            if exporter != "torchscript":
                program = _export(
                    module, args, dynamo=True, opset_version=opset, optimize=optimize, verbose=False, **options
                )
                return program.model_proto.SerializeToString()
            file = io.BytesIO()
            _export(module, args, file, dynamo=False, opset_version=opset, do_constant_folding=optimize, **options)
            return file.getvalue()
    except Exception as error:
        raise _failure(error) from None


def _failure(error: BaseException) -> RouteError:
    # The dynamo exporter wraps the cause in pages of general advice.
    while error.__cause__ is not None:
        error = error.__cause__
    first_paragraph = re.sub(r"\x1b\[[0-9;]*m", "", str(error)).strip().split("\n\n")[0]
    message = re.split(r"\s*(?:\[Caused by|Please feel free|Failure message)", first_paragraph)[0]
    message = f"{type(error).__name__}: {message[:600]}"
    lacks_it = isinstance(error, NotImplementedError) or _UNSUPPORTED.search(message)
    return (UnsupportedError if lacks_it else RouteError)(message)
