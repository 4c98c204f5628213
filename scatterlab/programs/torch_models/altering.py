"""Modes under which a torch model runs eagerly, but altered, so as to answer one question about it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.eager import to_tensor
from scatterlab.calls.nesting import map_tensors
from scatterlab.graphs.inputs import draws
from scatterlab.kernels import jitter
from scatterlab.programs.places import calling_lines
from scatterlab.programs.program import Alteration
from scatterlab.programs.torch_models.recording import Recorder

_HALVES = (torch.float16, torch.bfloat16)


def modes_for(alteration: Alteration) -> list[Callable[[], Any]]:
    modes: list[Callable[[], Any]] = [Widening] if alteration.get("widened") else []
    if "jitter" in alteration:
        modes.append(lambda: Jittering(jitter.Jitter(alteration["jitter"], alteration.get("precision"))))
    if "dropped" in alteration:
        modes.append(lambda: Dropping(alteration["dropped"]))
    return modes


class Widening(torch.overrides.TorchFunctionMode):
    """Computes in float32 whatever the model computes in 16 bits, as many runtimes do."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return torch.float32 if value in _HALVES else value
            return map_tensors(value, lambda tensor: tensor.float() if tensor.dtype in _HALVES else tensor)

        function = torch.Tensor.float if function in (torch.Tensor.half, torch.Tensor.bfloat16) else function
        return function(*map(widened, args), **{name: widened(value) for name, value in (kwargs or {}).items()})


class Jittering(torch.overrides.TorchFunctionMode):
    def __init__(self, source: jitter.Jitter) -> None:
        super().__init__()
        self._source = source

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", "").partition(".")[0], kwargs or {}
        if not jitter.is_rounded(name):
            return function(*args, **kwargs)
        first = args[0] if args and torch.is_tensor(args[0]) else None
        if jitter.is_sum(name) and not name.endswith("_"):
            # einsum takes its equation first.
            count = 1 if first is not None else 2
            args = (*map_tensors(args[:count], lambda each: self._moved(name, each)), *args[count:])
        result = function(*args, **kwargs)
        # What was changed in place, or was not changed at all, has to stay the same tensor.
        return result if result is first else map_tensors(result, lambda each: self._moved(name, each, first))

    def _moved(self, name: str, tensor: torch.Tensor, operand: torch.Tensor | None = None) -> torch.Tensor:
        if not tensor.is_floating_point() or tensor.layout != torch.strided:
            return tensor
        plain = tensor.detach()
        given = from_tensor(operand.detach()) if operand is not None and operand.layout == torch.strided else None
        moved = to_tensor(self._source.moved(name, from_tensor(plain), given)).to(tensor.device)
        # As a sum, it keeps its gradient.
        return tensor + (moved - plain).nan_to_num(0, 0, 0)


class Dropping(Recorder):
    """The scatters of these numbers write nothing."""

    def __init__(self, numbers: Sequence[Any]) -> None:
        super().__init__()
        self._numbers = numbers
        self._data: torch.Tensor | None = None

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        super().before(operation, arguments)
        is_dropped = self.seen[-1][1] is not None and len(self.calls) - 1 in self._numbers
        self._data = arguments["data"].clone() if is_dropped else None

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        if self._data is not None:
            result.copy_(self._data)


class FixedDraws(torch.overrides.TorchFunctionMode):
    """Draws the numbers that `graphs.draws` gives an exported model's random nodes."""

    def __init__(self) -> None:
        super().__init__()
        self.distributions: list[str] = []

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        is_dropout = function is torch.nn.functional.dropout and kwargs["training"] and 0 < kwargs["p"] < 1
        is_plain = name in ("rand", "randn", "rand_like", "randn_like")
        takes_chances = name in ("bernoulli", "multinomial") and args and not kwargs.keys() - {"num_samples"}
        if not (is_plain or takes_chances or (is_dropout and not kwargs["inplace"])):
            return function(*args, **kwargs)
        state, result = torch.get_rng_state(), function(*args, **kwargs)
        if (name == "bernoulli" and len(args) > 1) or (name == "multinomial" and result.shape[-1] != 1):
            return result
        torch.set_rng_state(state)
        self.distributions.append("normal" if "randn" in name else "uniform")
        table = draws(len(self.distributions) - 1, self.distributions[-1])
        numbers = torch.from_numpy(np.resize(table, tuple(result.shape))).to(result.device)
        if is_dropout:
            return args[0] * ((numbers >= kwargs["p"]) / (1 - kwargs["p"])).to(result.dtype)
        if name == "multinomial":
            totals = (args[0] / args[0].sum(-1, keepdim=True)).cumsum(-1)
            return (numbers < totals).int().argmax(-1, keepdim=True)
        return (numbers < args[0] if name == "bernoulli" else numbers).to(result.dtype)


def _stand_in(answer: Callable[[], bool]) -> bool:
    return answer()


@contextlib.contextmanager
def taking_export_branches(questions: Sequence[str]) -> Iterator[list[str]]:
    """These functions of torch, such as "jit.is_tracing", say yes to the model. Gives the lines that asked one.

    Their code is changed and not their names, since the model may have imported them under any name.
    """
    places: list[str] = []

    def answer() -> bool:
        # torch's own code asks the same questions, and must get the truth.
        lines = calling_lines()
        places.extend([] if lines[0].is_torchs else [str(lines[0])])
        return not lines[0].is_torchs

    with contextlib.ExitStack() as stack:
        for path in questions:
            function: Any = functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)
            for name, value in (("__code__", _stand_in.__code__), ("__defaults__", (answer,))) if function else ():
                stack.callback(setattr, function, name, getattr(function, name))
                setattr(function, name, value)
        yield places
