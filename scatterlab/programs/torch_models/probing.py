"""Look inside an exported torch model, and run the baseline on from what was seen there.

The Prober makes values inside the model into outputs of its graph. The Pinner feeds those values back into an eager
run wherever a runtime was free to give them, so that whatever difference remains is a fault.
"""

from __future__ import annotations

from typing import Any

import torch

from scatterlab.calls.eager import to_tensor
from scatterlab.calls.nesting import map_tensors
from scatterlab.errors import OtherScattersError
from scatterlab.programs.messages import Pins, Record
from scatterlab.programs.torch_models.recording import ModelRecorder, ranking_of
from scatterlab.programs.torch_models.watching import RANKINGS, Watcher, named_tensors

_OTHER_SCATTERS = "The model runs other scatters while it is exported than it does eagerly."


class Prober(Watcher):
    """During an export, keeps each recorded scatter's tensors and result, and with `deep` each ranking and sum."""

    def __init__(self, seen: list[tuple[str, Record | None]], deep: bool) -> None:
        super().__init__()
        self._expected, self._deep = iter(seen), deep
        self._record: Record | None = None
        self._scatters: list[torch.Tensor] = []
        self._choices: list[torch.Tensor] = []

    @property
    def probes(self) -> list[torch.Tensor]:
        if next(self._expected, None):
            raise OtherScattersError(_OTHER_SCATTERS)
        return self._scatters + self._choices

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        expected, self._record = next(self._expected, (None, None))
        if expected != operation:
            raise OtherScattersError(_OTHER_SCATTERS)
        if self._record:
            self._scatters += [named_tensors(arguments)[name].clone() for name in self._record["tensors"]]

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        if self._record:
            self._scatters.append(result.clone())
            if self._record["view"] is not None:
                base: Any = self.under(result)
                self._scatters.append(base.clone())

    def chose(self, function: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        if self._deep:
            self._choices.append((result[1] if isinstance(result, tuple) else result).clone())
        return result


class Pinner(ModelRecorder):
    def __init__(self, pins: Pins) -> None:
        super().__init__()
        self._scatters, self._choices = iter(pins["scatters"]), iter(pins["choices"])

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        """The judge has already seen that each pin is right for the inputs that the scatter got in the runtime."""
        super().after(result, in_place)
        pin = next(self._scatters, None) if self.seen[-1][1] else None
        if pin is not None and pin.shape == result.shape:
            result.copy_(to_tensor(pin))

    def chose(self, function: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        super().chose(function, name, args, kwargs, result)
        own, array = result[1] if isinstance(result, tuple) else result, next(self._choices, None)
        if array is None or array.shape != own.shape or (pin := to_tensor(array).to(own.device)).dtype != own.dtype:
            return result
        if name not in RANKINGS:
            return pin if _is_another_rounding(function, args, kwargs, own, pin) else result
        ranked, axis = ranking_of(name, args, kwargs)
        in_order = kwargs.get("sorted", args[4] if len(args) > 4 else True)
        if not _is_another_ranking(ranked, axis, own, pin, in_order):
            return result
        return type(result)((ranked.gather(axis, pin), pin)) if isinstance(result, tuple) else pin


def _is_another_ranking(ranked: torch.Tensor, axis: int, own: torch.Tensor, pin: torch.Tensor, in_order: bool) -> bool:
    """Whether these are distinct positions that hold the values which torch chose, apart from rounding."""
    if ranked.ndim == 0 or ((pin < 0) | (pin >= ranked.shape[axis])).any():
        return False
    if (pin.sort(axis).values.diff(dim=axis) == 0).any():
        return False
    ours, theirs = (ranked.gather(axis, positions).double() for positions in (own, pin))
    if not in_order:
        ours, theirs = ours.sort(axis).values, theirs.sort(axis).values
    spacings = 16 if ranked.element_size() > 2 else 2
    tolerance = spacings * torch.finfo(ranked.dtype).eps if ranked.is_floating_point() else 0.0
    return torch.allclose(ours, theirs, rtol=tolerance, atol=0.0, equal_nan=True)


def _is_another_rounding(function: Any, args: Any, kwargs: Any, own: torch.Tensor, pin: torch.Tensor) -> bool:
    """In any order, a sum of n terms errs by at most n roundings of the sum of their magnitudes."""
    if not args or own.numel() == 0 or "out" in kwargs:
        return False
    magnitude = function(*map_tensors(args, torch.abs), **map_tensors(kwargs, torch.abs)).double()
    terms = max(args[0].numel() // own.numel(), *args[0].shape[-1:], 1)
    # Runtimes add 16-bit floats in float32.
    rounding = min(torch.finfo(own.dtype).eps, torch.finfo(torch.float32).eps) / 2
    bound = magnitude * (terms * rounding + torch.finfo(own.dtype).eps)
    return bool(((pin.double() - own.double()).abs() <= bound).all())
