"""See the scatters in running torch code, as they were written."""

from __future__ import annotations

import collections
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from scatterlab.calls.arguments import key_members
from scatterlab.calls.aten import ATEN_OPERATORS, bind_aten
from scatterlab.calls.nesting import map_tensors

_OPERATIONS = set(ATEN_OPERATORS.values())
_UPDATES = {
    **dict.fromkeys(("add_", "__iadd__"), "+="),
    **dict.fromkeys(("sub_", "__isub__"), "-="),
    **dict.fromkeys(("mul_", "__imul__"), "*="),
    **dict.fromkeys(("div_", "__itruediv__", "__idiv__"), "/="),
}
#: Functions for which a runtime may rightly give another answer than torch does.
RANKINGS = ("topk", "sort", "argsort")
SUMS = ("sum", "mean", "cumsum", "matmul", "mm", "bmm", "dot", "linear")


def named_tensors(arguments: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """The tensors among a scatter's arguments, named as a Call names its arrays."""
    named: dict[str, torch.Tensor] = {}
    for name, value in arguments.items():
        members = (
            {f"{name}_{place}": m for place, m in enumerate(value)} if name in ("key", "indices") else {name: value}
        )
        named |= {label: member for label, member in members.items() if isinstance(member, torch.Tensor)}
    return named


def _is_view(result: Any, args: Any) -> bool:
    if not (isinstance(result, torch.Tensor) and args and isinstance(args[0], torch.Tensor)) or result is args[0]:
        return False
    return result._base is not None and (result._base is args[0] or result._base is args[0]._base)


@dataclass
class _Read:
    """An `x[key]` that may turn out to begin `x[key] += value`."""

    data: torch.Tensor
    key: Any
    result: torch.Tensor
    arguments: dict[str, Any] | None = None


class Watcher(torch.overrides.TorchFunctionMode):
    """Calls `before` and `after` around each scatter, and `chose` after each ranking or sum."""

    def __init__(self) -> None:
        super().__init__()
        self._reads: collections.deque[_Read] = collections.deque(maxlen=32)
        self._views: collections.deque[tuple[torch.Tensor, torch.Tensor]] = collections.deque(maxlen=32)

    def __exit__(self, *raised: Any) -> None:
        # One small view may keep a whole checkpoint in memory.
        self._reads.clear()
        self._views.clear()
        super().__exit__(*raised)

    def under(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The tensor that the code took this view of. torch's own `_base` may be one that the code never saw."""
        return next((base for view, base in reversed(self._views) if view is tensor), None)

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        """The arguments' tensors may change as soon as this returns."""

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        """`result` is the scatter's answer."""

    def chose(self, function: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """A ranking, whose ties fall either way, or a sum, which rounds by its order. Returns what to go on with."""
        return result

    def run(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Every torch function passes through here."""
        return function(*args, **kwargs)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(function, "__name__", "").partition(".")[0]
        operation = "setitem" if name == "__setitem__" else name.removesuffix("_")
        if operation == "setitem":
            self.before(operation, self._assignment(*args))
        elif operation in _OPERATIONS:
            self.before(operation, bind_aten(operation, args, kwargs))
        elif name in _UPDATES and not kwargs and (read := self._read_giving(args[0])):
            # Through a slice, the update reaches the data before the assignment does.
            update = {"data": read.data, "key": key_members(read.key), "value": args[1], "op": _UPDATES[name]}
            read.arguments = map_tensors(update, torch.clone)
        result = self.run(function, name, args, kwargs)
        if _is_view(result, args):
            base = self.under(args[0])
            self._views.append((result, args[0] if base is None else base))
        if name == "__getitem__":
            self._reads.append(_Read(args[0], args[1], result))
        elif operation == "setitem" or operation in _OPERATIONS:
            self.after(args[0] if result is None else result, name.endswith("_"))
        elif name in RANKINGS or (name in SUMS and result.is_floating_point()):
            return self.chose(function, name, args, kwargs, result)
        return result

    def _read_giving(self, tensor: Any) -> _Read | None:
        return next((read for read in reversed(self._reads) if read.result is tensor), None)

    def _assignment(self, data: torch.Tensor, key: Any, value: Any) -> dict[str, Any]:
        read = self._read_giving(value)
        if read and read.arguments and read.data is data and read.key is key:
            return read.arguments
        return {"data": data, "key": key_members(key), "value": value, "op": "="}


class OnCpu(torch.overrides.TorchFunctionMode):
    """Runs on the CPU whatever asks for CUDA."""

    def __init__(self) -> None:
        super().__init__()
        self.was_needed = False

    def _moved(self, value: Any, is_device: bool = False) -> Any:
        names_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
        if names_cuda or (is_device and type(value) is int):
            self.was_needed = True
            return torch.device("cpu")
        return value

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.cuda:
            self.was_needed = True
            return args[0]
        moved = [self._moved(value, function is torch.Tensor.to and place == 1) for place, value in enumerate(args)]
        return function(
            *moved, **{name: self._moved(value, name == "device") for name, value in (kwargs or {}).items()}
        )
