"""Which ATen operators each builder mirrors."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from scatterlab.calls.operation import OPERATIONS

_OVERLOADS = {
    "scatter": ("src", "value", "reduce", "value_reduce"),
    "scatter_reduce": ("two",),
    "index_fill": ("int_Scalar", "int_Tensor"),
    "masked_fill": ("Scalar", "Tensor"),
    "setitem": (),
}

#: The operation behind each ATen overload, such as "scatter.src".
ATEN_OPERATORS = {
    f"{name}.{overload}": name
    for name, operation in OPERATIONS.items()
    if operation.node is None
    for overload in _OVERLOADS.get(name, ("default",))
} | {"_unsafe_index_put.default": "index_put"}


def bind_aten(operation: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """A torch function's arguments under the builder's names, with the defaults filled in."""
    names = list(OPERATIONS[operation].parameters)
    defaults = inspect.signature(OPERATIONS[operation].builder).parameters
    source = next(name for name, parameter in OPERATIONS[operation].parameters.items() if parameter.kind == "source")
    aliases = {"input": names[0], "self": names[0], "axis": "dim"} | dict.fromkeys(
        ("value", "tensor", "source"), source
    )
    given = dict(zip(names, args)) | {aliases.get(name, name): value for name, value in kwargs.items()}
    return {name: given.get(name, defaults[name].default) for name in names}
