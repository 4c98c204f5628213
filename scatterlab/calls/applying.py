"""Apply an operation to the caller's own arrays, with no Call and no copy of its arguments."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from scatterlab.calls import rules
from scatterlab.calls.arguments import (
    ArrayLike,
    as_array,
    convert_arguments,
    from_tensor,
    is_tensor,
    shared_tensor,
)
from scatterlab.calls.operation import Operation, operation_named
from scatterlab.errors import ScatterError, refuse
from scatterlab.kernels import dispatch
from scatterlab.kernels.cpu.plan import lookups_of
from scatterlab.kernels.cpu.recipe import Recipe, recipe_for
from scatterlab.kernels.writes import Writes
from scatterlab.resource_limits import check_writes

_PLAIN = (bool, int, float, str, slice, type(None), type(...))
_MAX_RECIPES = 256
#: By everything about a call except the values in its arrays.
_recipes: dict[Any, Recipe] = {}


def apply(operation: str, /, *arguments: Any, out: ArrayLike | None = None, **options: Any) -> Any:
    """Compute a scatter straight from arrays or CPU tensors. It equals the builder's `result()`, bit for bit.

    The result is a tensor if the data is one, and otherwise a NumPy array. Autograd does not record the call.

    Args:
        operation: A builder's name, such as "index_add".
        arguments: That builder's arguments. Arrays are read where they lie, and are not kept.
        out: An array or tensor of the result's shape and dtype, to fill and return. Pass the data itself to write
            in place. If the call breaks a rule, such as with an index out of range, `out` is left as it was.
        options: That builder's keyword arguments, except `check`.

    Example:
        >>> totals = np.zeros(3)
        >>> sl.apply("index_add", totals, 0, np.array([2, 0, 2]), np.array([1.0, 2.0, 3.0]), out=totals).tolist()
        [2.0, 0.0, 4.0]
    """
    definition = operation_named(operation)
    target = None if out is None else _writable(out)
    arrays: list[np.ndarray] = []
    signature = _signature((operation, arguments, *options.items(), out is None), arrays) if arguments else None
    recipe = _recipes.get(signature)
    result = None if recipe is None else _repeat(recipe, arrays, target)
    if result is None:
        given = _bind(definition, arguments, options)
        result, recipe = _apply(definition, given, target, arrays)
        arguments = tuple(given.values())
        if recipe is not None and signature is not None:
            if len(_recipes) >= _MAX_RECIPES:
                _recipes.clear()
            _recipes[signature] = recipe
    if out is None:
        return shared_tensor(result) if is_tensor(arguments[0]) else result
    if is_tensor(out):
        # Autograd must learn of the change, in case it saved this tensor for a backward pass.
        sys.modules["torch"].autograd.graph.increment_version(out)
    return out


def _apply(
    definition: Operation, given: dict[str, Any], target: np.ndarray | None, arrays: list[np.ndarray]
) -> tuple[np.ndarray, Recipe | None]:
    """The result, and a recipe if the same job would serve any other arrays that are laid out as `arrays` are."""
    converted = convert_arguments(definition, given, borrow=True)

    def check() -> None:
        definition.plan(**converted)

    try:
        writes, unchecked = _plan_unchecked(definition, converted)
        reads_cells = writes.update is not None
        check_writes(writes.grid)
        if not writes.count:
            check()
        direct = None
        if target is not None:
            _check_target(target, writes.data)
            if reads_cells and writes.count <= target.size and np.may_share_memory(target, writes.data):
                check()
                writes = writes.without_update()
            if writes.update is None or not np.may_share_memory(target, writes.data):
                direct = _direct(target, writes.data, [writes.source, *lookups_of(writes)])
        result = dispatch.apply(writes, out=direct, check=check if unchecked else None)
    except (ScatterError, IndexError):
        # The rules name the entry at fault, and list every problem as the builder would.
        check()
        raise
    if target is not None and direct is None:
        target[...] = result
    if unchecked != len(lookups_of(writes)) or reads_cells:
        return result, None
    constant_source = not isinstance(converted[writes.source_name], np.ndarray)
    return result, recipe_for(writes, arrays, constant_source=constant_source)


def _plan_unchecked(definition: Operation, converted: dict[str, Any]) -> tuple[Writes, int]:
    """The writes, and the number of index arrays whose range is left for the kernel to check."""
    skipped: list[bool] = []
    token = rules.unchecked.set(skipped)
    try:
        writes = definition.plan(**converted)
    finally:
        rules.unchecked.reset(token)
    return replace(writes, wraps=all(skipped)), len(skipped)


def _repeat(recipe: Recipe, arrays: list[np.ndarray], target: np.ndarray | None) -> np.ndarray | None:
    """The result, or None if something is out of the ordinary. The long way then deals with it."""
    if target is not None:
        target = _direct(target, arrays[0], arrays[1:])
        if target is None:
            return None
    try:
        return recipe.run(arrays, target)
    except IndexError:
        return None


def _direct(target: np.ndarray, data: np.ndarray, others: list[np.ndarray]) -> np.ndarray | None:
    """`data` if the target is the same memory, `target` if a kernel can fill it as it reads, and otherwise None."""
    if not target.flags.c_contiguous or not target.flags.aligned:
        return None
    if target.shape != data.shape or target.dtype != data.dtype:
        return None
    if any(np.may_share_memory(target, other) for other in others):
        return None
    if target is not data and not np.may_share_memory(target, data):
        return target
    return data if target is data or target.ctypes.data == data.ctypes.data else None


def _signature(value: Any, arrays: list[np.ndarray]) -> Any:
    """All that a plan can depend on, or None if it may read values. The arrays that are met are added to `arrays`."""
    if type(value) is tuple:
        members = tuple([_signature(member, arrays) for member in value])
        return None if None in members else members
    if type(value) in _PLAIN:
        # Unlike ==, this tells 0.0 from -0.0, and 1 from True.
        return repr(value)
    if is_tensor(value) and value.is_cpu:
        try:
            value = from_tensor(value)
        except (TypeError, RuntimeError):
            return None
    if type(value) is not np.ndarray or value.size < 2:
        return None
    arrays.append(value)
    return value.dtype, value.shape, value.strides, value.flags.aligned


@cache
def _parameters(builder: Callable[..., Any]) -> inspect.Signature:
    whole = inspect.signature(builder)
    return whole.replace(parameters=[each for each in whole.parameters.values() if each.name != "check"])


def _bind(definition: Operation, arguments: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = _parameters(definition.builder).bind(*arguments, **options)
    except TypeError as error:
        raise ScatterError(f"{definition.name} takes {', '.join(definition.parameters)}: {error}.") from None
    bound.apply_defaults()
    return bound.arguments


def _writable(out: Any) -> np.ndarray:
    if is_tensor(out):
        if out.requires_grad and sys.modules["torch"].is_grad_enabled():
            refuse("out requires a gradient, but autograd does not record this call. Use it under torch.no_grad().")
        if not out.is_cpu or out.is_neg():
            refuse("out must be a plain tensor on the CPU, since its memory is written directly.")
    elif not isinstance(out, np.ndarray):
        refuse(f"out must be a NumPy array or a tensor, not a {type(out).__name__}.")
    target = np.asarray(as_array("out", out))
    if not target.flags.writeable:
        refuse("out is read-only. Pass a copy of it, or leave out unset to get a new array.")
    if 0 in target.strides and target.size > np.prod([n for n, step in zip(target.shape, target.strides) if step]):
        refuse("out is expanded, so that several of its cells share one place in memory. Pass a copy of it.")
    return target


def _check_target(target: np.ndarray, data: np.ndarray) -> None:
    refuse(
        rules.shape_problem("out", target.shape, data.shape, "that of the result"),
        rules.same_dtype_problem("out", target, data),
    )
