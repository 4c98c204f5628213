"""Record the scatters and backward passes of a running script, without changing what it does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from scatterlab.calls.arguments import from_tensor
from scatterlab.calls.call import Call
from scatterlab.calls.nesting import map_tensors, tensors_given, tensors_in
from scatterlab.programs.torch_models import older_torch
from scatterlab.programs.torch_models.recording import Recorder
from scatterlab.programs.torch_models.watching import named_tensors

#: How many members of a batch are kept when a scatter runs under vmap.
_MAX_MEMBERS = 4
_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)


class ScriptRecorder(Recorder):
    def __init__(self, keeps_results: bool) -> None:
        """Without `keeps_results`, only those of scatters on a GPU or under vmap are kept."""
        super().__init__()
        self._keeps_results = keeps_results
        #: For each call by its number, the arrays that required a gradient.
        self.wants_gradients: dict[int, list[str]] = {}
        #: The numbers of the calls that a backward pass went through, and how many passes there were.
        self.differentiated: dict[int, None] = {}
        self.backward_passes = 0
        #: What the calls really gave, and on which kind of device.
        self.results: dict[int, np.ndarray] = {}
        self.device = "cpu"
        self.saw_batches = False
        #: The member of the batch that is being kept, and the member that each call of this scatter stands for.
        self._member = 0
        self._members: dict[int, int] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # torch traces the mode too when it compiles by itself, as torch.cond does. It must then see nothing.
        if older_torch.is_compiling() or not all(map(_has_values, tensors_in((args, kwargs)))):
            return function(*args, **(kwargs or {}))
        if function in _BACKWARD:
            self.backward_passes += 1
            for tensor in tensors_in(args[:1]):
                self.differentiated |= dict.fromkeys(n for n in self.upstream_of(tensor) if n in self.wants_gradients)
        return super().__torch_function__(function, types, args, kwargs)

    def before(self, operation: str, arguments: dict[str, Any]) -> None:
        batches = [size for tensor in tensors_given(arguments) for _, size in _batch_axes(tensor)]
        self.saw_batches |= bool(batches)
        wanted = [name for name, tensor in named_tensors(arguments).items() if tensor.requires_grad]
        record, self._members = None, {}
        for member in range(min(max(batches), _MAX_MEMBERS) if batches else 1):
            self._member = member
            record = self.keep(operation, arguments)
            if record and wanted and torch.is_grad_enabled():
                self.wants_gradients[len(self.calls) - 1] = wanted
            if record and (self._keeps_results or batches or arguments["data"].device.type != "cpu"):
                self._members[len(self.calls) - 1] = self._member
        self.seen.append((operation, record))

    def make_call(self, operation: str, arguments: dict[str, Any]) -> Call:
        return _outside_transforms(lambda plain: Call(operation, plain, check=False), arguments, self._member)

    def after(self, result: torch.Tensor, in_place: bool) -> None:
        super().after(result, in_place)
        for number, member in self._members.items():
            self.results[number] = _outside_transforms(lambda plain: from_tensor(plain).copy(), result, member)
            self.device = result.device.type


def _has_values(tensor: torch.Tensor) -> bool:
    """Fake, distributed and nested tensors are subclasses, or have no shape."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not (tensor.is_meta or tensor.is_nested)


def _batch_axes(tensor: torch.Tensor) -> list[tuple[int, int]]:
    """The axis that each vmap around this tensor hides, with its size, outermost wrapper first."""
    axes = []
    while (inner := older_torch.unwrapped(tensor, recurse=False)) is not tensor:
        if inner.ndim > tensor.ndim:
            # torch has no public way to ask for this.
            axis = torch._C._functorch.maybe_get_bdim(tensor)
            axes.append((axis, inner.shape[axis]))
        tensor = inner
    return axes


def _outside_transforms(use: Callable[[Any], Any], nest: Any, member: int) -> Any:
    """Give `use` the plain tensors behind these, and under vmap one member of each batch."""
    axes = {id(tensor): _batch_axes(tensor) for tensor in tensors_given(nest)}

    def plain(tensor: torch.Tensor) -> torch.Tensor:
        unwrapped = older_torch.unwrapped(tensor)
        for axis, size in reversed(axes[id(tensor)]):
            unwrapped = unwrapped.select(axis, member % size)
        return unwrapped

    if all(older_torch.unwrapped(tensor) is tensor for tensor in (*tensors_given(nest), torch.empty(0, device="cpu"))):
        return use(nest)
    # A transform of torch.func wraps whatever is computed on its thread, so that no values can be read there.
    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(lambda: use(map_tensors(nest, plain))).result()


@contextlib.contextmanager
def without_modes(*ours: Any) -> Iterator[None]:
    """Take these modes off torch's stack for a while. torch has no public way to take out one that is not on top."""

    def replace_stack(modes: list[Any]) -> None:
        for _ in torch.overrides._get_current_function_mode_stack():
            torch.overrides._pop_mode()
        for mode in modes:
            torch.overrides._push_mode(mode)

    stack = torch.overrides._get_current_function_mode_stack()
    replace_stack([mode for mode in stack if mode not in ours])
    try:
        yield
    finally:
        replace_stack(stack)
