"""Record the scatters of an eager run as Calls, and follow where their results go."""

from __future__ import annotations

import re
import weakref
from typing import Any

import numpy as np
import torch

from scatterlab.calls.call import Call
from scatterlab.calls.nesting import tensors_in
from scatterlab.calls.storage import call_to_json
from scatterlab.errors import ScatterError
from scatterlab.programs.messages import Record
from scatterlab.programs.places import calling_lines, innermost, origin_of
from scatterlab.programs.torch_models import older_torch
from scatterlab.programs.torch_models.watching import RANKINGS, Watcher, named_tensors
from scatterlab.resource_limits import limits

MAX_CALLS = 2000
#: These are named like writes in place, but change no value.
_NOT_WRITES = (
    "requires_grad_",
    "detach_",
    "unsqueeze_",
    "squeeze_",
    "t_",
    "transpose_",
    "__int__",
    "__index__",
    "__iter__",
    "__invert__",
)
_TO_PYTHON = ("item", "tolist", "numpy", "__int__", "__index__", "__float__")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def storage_of(tensor: torch.Tensor) -> Any:
    # Inside a transform of torch.func, a tensor is a wrapper that has no storage of its own.
    return older_torch.storage_under(older_torch.unwrapped(tensor)) if tensor.layout == torch.strided else tensor


class Recorder(Watcher):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.records: list[Record] = []
        self.untested: list[str] = []
        #: Every scatter that was seen, with its record, or None if it could not be kept.
        self.seen: list[tuple[str, Record | None]] = []
        #: For memory that the run made or changed, one bit for each call that its values depend on.
        self._upstream: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._bytes = 0

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        self.seen.append((operation, self.keep(operation, arguments)))

    def keep(self, operation: str, arguments: dict[str, Any]) -> Record | None:
        lines = calling_lines()
        try:
            if len(self.calls) >= MAX_CALLS or self._bytes > limits.array_bytes:
                raise ScatterError(f"a Program keeps at most {MAX_CALLS:,} calls and sl.limits.array_bytes of arrays.")
            call = self.make_call(operation, arguments)
        except Exception as error:
            reason = f"The {operation} at {origin_of(lines)} is not judged: {error}"
            self.untested = list(dict.fromkeys([*self.untested, reason]))
            return None
        self._bytes += sum(array.nbytes for array in call.arrays.values())
        self.calls.append(call)
        self.records.append(
            {
                "call": call_to_json(call, binary=True),
                "origin": origin_of(lines),
                "file": innermost(lines).file,
                "line": innermost(lines).number,
                "site": f"{operation} at {innermost(lines).place}",
                "tensors": [name for name in named_tensors(arguments) if name in call.arrays],
                "view": None,
                "varying": [],
            }
        )
        return self.records[-1]

    def make_call(self, operation: str, arguments: dict[str, Any]) -> Call:
        return Call(operation, arguments, check=False)

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        if self.seen[-1][1] is not None:
            self._upstream[storage_of(result)] = self._upstream.get(storage_of(result), 0) | 1 << len(self.calls) - 1

    def run(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        given = {id(storage): storage for storage in map(storage_of, tensors_in((args, kwargs)))}
        mutates = name == "__setitem__" or name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
        written = tensors_in((args[:1] if mutates or kwargs.get("inplace") else (), kwargs.get("out")))
        changed = [storage_of(tensor) for tensor in written if name not in _NOT_WRITES]
        for storage in changed:
            if storage not in self._upstream:
                self.overwriting(storage)
        result = function(*args, **kwargs)
        upstream = 0
        for storage in given.values():
            upstream |= self._upstream.get(storage, 0)
        made = (storage for storage in map(storage_of, tensors_in(result)) if id(storage) not in given)
        for storage in (*changed, *made) if name != "__get__" else ():
            self._upstream[storage] = upstream
        return result

    def overwriting(self, storage: Any) -> None:
        """Memory that was there before the run is about to change."""

    def upstream_of(self, tensor: torch.Tensor) -> list[int]:
        """The numbers of the calls that this tensor's values depend on."""
        bits = self._upstream.get(storage_of(tensor), 0)
        return [number for number in range(len(self.calls)) if bits >> number & 1]


class ModelRecorder(Recorder):
    """For our own run of a model, which is the baseline that its exports are judged against."""

    def __init__(self) -> None:
        super().__init__()
        #: The first contents of memory that was there before the run, and that the run changed.
        self.overwritten: dict[Any, Any] = {}
        self.dtypes: set[str] = set()
        self.choices, self.has_ties = 0, False
        self.compared: list[float] = []
        #: The memory whose values depend on those of the model's inputs.
        self.varying: weakref.WeakSet[Any] = weakref.WeakSet()
        #: Once such a value has become a Python number, there is no telling what depends on it.
        self._has_escaped = False

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        super().before(operation, arguments)
        if record := self.seen[-1][1]:
            names = [name for name, each in named_tensors(arguments).items() if storage_of(each) in self.varying]
            kinds = {"positions" if name.startswith(("ind", "key", "mask")) else "values" for name in names}
            record["varying"] = ["positions", "values"] if self._has_escaped else sorted(kinds)

    def overwriting(self, storage: Any) -> None:
        self.overwritten[storage] = storage.clone()

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        super().after(result, in_place)
        record, base = self.seen[-1][1], self.under(result) if in_place else None
        if record and base is not None and base.is_contiguous() and base.dtype == result.dtype:
            # Where the view's cells lie in the tensor under it.
            steps = np.indices(tuple(result.shape), sparse=True)
            start = result.storage_offset() - base.storage_offset()
            record["view"] = np.asarray(start + sum(step * stride for step, stride in zip(steps, result.stride())))

    def chose(self, function: Any, name: str, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        self.choices += 1
        if name in RANKINGS:
            ranked, axis = ranking_of(name, args, kwargs)
            ordered = ranked.sort(axis).values.movedim(axis, 0) if ranked.ndim else ranked[None]
            self.has_ties |= bool((ordered[1:] == ordered[:-1]).any()) or kwargs.get("sorted") is False
        return result

    def run(self, function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        result = super().run(function, name, args, kwargs)
        if name in ("empty", "empty_like", "new_empty"):
            # Whatever memory held is no baseline, and the exporters give zeros.
            result.zero_()
        self.dtypes.update(str(tensor.dtype).removeprefix("torch.") for tensor in tensors_in(result))
        given = [tensor for tensor in tensors_in((args, kwargs)) if storage_of(tensor) in self.varying]
        if name.startswith(("rand", "bernoulli")) or (given and not re.fullmatch(r"new_\w+|\w+_like|__get__", name)):
            self.varying.update(map(storage_of, tensors_in(args[:1] if name == "__setitem__" else result)))
            self._has_escaped |= name in _TO_PYTHON
            if name.strip("_") in _COMPARISONS:
                numbers = (each for each in args if isinstance(each, int | float) or getattr(each, "shape", None) == ())
                self.compared += [float(each) for each in numbers if not any(each is tensor for tensor in given)]
        return result


def ranking_of(name: str, args: Any, kwargs: dict[str, Any]) -> tuple[torch.Tensor, int]:
    """The tensor that topk, sort or argsort ranks, and the axis that it ranks along."""
    place = 2 if name == "topk" else 1
    return args[0] if args else kwargs["input"], args[place] if len(args) > place else kwargs.get("dim", -1)
