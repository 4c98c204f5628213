"""Name a torch model's inputs as its exported graph will, and find which of their sizes are free."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from scatterlab.exporters.torch_export import ANY_SIZE


class Inputs:
    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: Mapping[str, Any]) -> None:
        """`options` are those of torch.onnx.export."""
        try:
            parameters = list(inspect.signature(getattr(model, "forward", model)).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
        given = {positional[n].name if n < len(positional) else f"input_{n}": arg for n, arg in enumerate(args)}
        # Both exporters put keyword arguments in the order of the signature.
        kwargs = {each.name: kwargs[each.name] for each in parameters if each.name in kwargs} | kwargs
        defaults = {each.name: each.default for each in parameters if each.name not in given}
        #: The positional and the keyword arguments.
        self.example = args, kwargs
        #: Whether the options are for the TorchScript exporter, which makes inputs of Python numbers too.
        self.traced = not options.get("dynamo", True)

        leaves = [leaf for name, value in (given | defaults | kwargs).items() for leaf in _leaves(name, value)]
        names = [name for name, _ in leaves]
        counted = [place for place, (_, leaf) in enumerate(leaves) if self.traced or torch.is_tensor(leaf)]
        for place, name in zip(counted, options.get("input_names") or ()):
            names[place] = name
        self.traced_names = names
        self.names = [name for name, (_, leaf) in zip(names, leaves) if torch.is_tensor(leaf)]
        self.numbers = {name: leaf for name, (_, leaf) in zip(names, leaves) if not torch.is_tensor(leaf)}

        shapes, axes = options.get("dynamic_shapes"), options.get("dynamic_axes") or {}
        #: For each tensor, its free axes, with torch's Dim or a name for each.
        self.free = [dict.fromkeys(axes.get(name, ()), ANY_SIZE) for name in self.names]
        self._symbols = {name: each for name, each in axes.items() if isinstance(each, Mapping)}
        if shapes and isinstance(shapes, Mapping | tuple | list):
            by_name = given | kwargs
            self.free = list(_spread(by_name if isinstance(shapes, Mapping) else list(by_name.values()), shapes))

    def free_axes(self) -> Iterator[tuple[str, int, str | None, int, int]]:
        """As EagerReply lists them."""
        for name, axes in zip(self.names, self.free):
            for axis, size in axes.items():
                symbol = size if isinstance(size, str) else getattr(size, "__name__", None)
                lowest, highest = (getattr(size, edge, None) for edge in ("min", "max"))
                # A size that is derived from another, such as 2 * n, cannot change by one.
                highest = 0 if hasattr(size, "root") else highest if type(highest) is int else 2**53
                symbol = symbol or self._symbols.get(name, {}).get(axis)
                yield name, axis, symbol, max(lowest, 1) if type(lowest) is int else 1, highest


def _leaves(name: str, value: Any) -> list[tuple[str, Any]]:
    """The tensors and numbers in one argument. Those in a nest are numbered, the tensors first."""
    if isinstance(value, torch.Tensor | int | float):
        return [(name, value)]
    members = value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list) else ()
    found = [leaf for member in members for _, leaf in _leaves(name, member)]
    order = sorted(range(len(found)), key=lambda place: not torch.is_tensor(found[place]))
    return [(f"{name}_{order.index(place)}", leaf) for place, leaf in enumerate(found)]


def _spread(value: Any, wanted: Any) -> Iterator[dict[int, Any]]:
    """Walk a nest of arguments beside its dynamic_shapes."""
    if isinstance(value, torch.Tensor):
        axes = wanted.items() if isinstance(wanted, Mapping) else enumerate(wanted or ())
        fixed = (None, getattr(torch.export.Dim, "STATIC", None))
        yield {axis: size for axis, size in axes if size not in fixed and type(size) is not int}
    elif isinstance(value, tuple | list):
        for place, member in enumerate(value):
            yield from _spread(member, wanted[place] if wanted and place < len(wanted) else None)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield from _spread(member, (wanted or {}).get(key))
