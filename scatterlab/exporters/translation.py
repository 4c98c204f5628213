"""The builder that emits into torch's dynamo exporter, so that people's own models get our lowerings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir
import onnxscript
import torch

from scatterlab.calls.aten import ATEN_OPERATORS, bind_aten
from scatterlab.calls.operation import OPERATIONS
from scatterlab.errors import UnsupportedError
from scatterlab.exporters.graph import INT64, Graph
from scatterlab.exporters.lowerings.table import LOWERINGS
from scatterlab.exporters.values import Value, emit
from scatterlab.graphs.protos import OPSETS

#: torch builds every graph at this opset, and converts the whole model afterwards.
_TORCH_OPSET = 18


def translation_table(opset: int = 18) -> dict[Any, Callable[..., Any]]:
    """Our lowerings, for `torch.onnx.export(..., opset_version=opset, custom_translation_table=...)`.

    Args:
        opset: The opset that the export asks for, which must be 18 or higher.

    Example:
        >>> import torch
        >>> torch.ops.aten.scatter_reduce.two in sl.translation_table(18)
        True
    """
    if not isinstance(opset, int) or not _TORCH_OPSET <= opset <= OPSETS[-1]:
        raise UnsupportedError(
            f"opset is {opset!r}, but torch's dynamo exporter takes a translation table only at {_TORCH_OPSET} to "
            f"{OPSETS[-1]}. The lowest opset that works is {_TORCH_OPSET}. For one call, sl.export goes down to 11."
        )
    table = {}
    for name, operation in ATEN_OPERATORS.items():
        packet, _, overload = name.partition(".")
        table[getattr(getattr(torch.ops.aten, packet), overload)] = _translator(operation)
    return table


class _TorchBuilder:
    def __init__(self) -> None:
        self.operators = getattr(onnxscript, f"opset{_TORCH_OPSET}")

    def constant(self, value: Value) -> Any:
        return self.operators.Constant(value=onnx_ir.tensor(np.array(value.constant, order="C")))

    def node(self, value: Value, inputs: list[Any]) -> Any:
        output = getattr(self.operators, value.operator)(*inputs, **value.attributes)
        output.producer().doc_string = value.why
        return output


def _translator(operation: str) -> Callable[..., Any]:
    parameters = OPERATIONS[operation].parameters

    def translate(*args: Any, **kwargs: Any) -> Any:
        graph = Graph(_TORCH_OPSET, has_branches=False)
        handles: dict[Value, Any] = {}

        def declare(name: str, given: Any) -> Any:
            if isinstance(given, list | tuple):
                return [declare(name, member) for member in given]
            if not isinstance(given, onnx_ir.Value):
                return given
            # A symbolic number comes without a shape, or as a vector of one element.
            is_number = parameters[name].kind in ("integer", "number") or given.shape is None
            value = graph.input(name, INT64 if given.dtype is None else given.dtype.numpy(), given.shape or ())
            handles[value] = given
            if is_number:
                wanted = (1,) if parameters[name].kind == "integer" else ()
                return graph.reshape(value, wanted, name, "Brings a symbolic number into the shape that is needed.")
            return value

        arguments = {name: declare(name, given) for name, given in bind_aten(operation, args, kwargs).items()}
        builder = _TorchBuilder()
        result = emit(LOWERINGS[operation](graph, **arguments), builder, handles)
        # The exporter renames what it gets back, so that must not be one of the inputs.
        is_input = any(handle is result and value.operator == "Input" for value, handle in handles.items())
        return builder.operators.Identity(result) if is_input else result

    translate.__name__ = translate.__qualname__ = f"scatterlab_{operation}"
    return translate
