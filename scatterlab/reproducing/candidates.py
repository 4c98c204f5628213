"""Simpler calls near a given one, most promising first. They follow from its writes, whatever the operation."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, definition_of, writes_of
from scatterlab.dtypes import cast, is_float
from scatterlab.errors import ScatterError
from scatterlab.kernels.writes import Along, Lookup

#: Axes, as (array name, axis), that must be cut together.
Group = tuple[tuple[str, int], ...]

_AXIS_NAMES = ("dim", "axis", "dim1", "dim2")
_MAX_EDITED_CELLS = 12


def complexity(call: Call) -> tuple[Any, ...]:
    """Each accepted step lowers this, so shrinking ends."""
    arrays = call.arrays.values()
    options = [value for value in call.arguments.values() if not isinstance(value, np.ndarray | tuple)]
    members = sum(len(value) for value in call.arguments.values() if isinstance(value, tuple))
    with np.errstate(all="ignore"):
        numbers = np.concatenate([array.reshape(-1)[:4096].astype(float) for array in arrays])
        odd = ~np.isfinite(numbers) | (numbers != np.round(numbers)) | (numbers < 0) | (numbers > 99)
    return (
        sum(array.size for array in arrays),
        sum(array.ndim + sum(array.shape) for array in arrays) + members,
        sum(array.dtype.name not in ("float32", "int64") for array in arrays) + (call.data.dtype != np.float32),
        sum(value not in (None, 0, 1) and not isinstance(value, str) for value in options)
        + (call.arguments.get("include_self") is False),
        np.count_nonzero(odd),
        np.count_nonzero(numbers),
        float(np.abs(numbers[~odd]).sum()),
    )


def simpler_calls(call: Call, wrong_cell: Sequence[int] | None) -> Iterator[Call]:
    """Valid calls of lower complexity. `wrong_cell` steers the first cuts."""
    limit = complexity(call)
    steps = (_focused(call, wrong_cell), _cuts(call), _lower_ranks(call), _plainer(call), _plainer_values(call))
    for arguments in itertools.chain(*steps):
        candidate = _valid(call, arguments)
        # Empty arrays have bugs of their own, which often fail with the same words.
        if candidate and complexity(candidate) < limit and _empty_arrays(candidate) <= _empty_arrays(call):
            yield candidate


def _empty_arrays(call: Call) -> int:
    return sum(array.size == 0 for array in call.arrays.values())


def _build(call: Call, arguments: dict[str, Any]) -> Call | None:
    try:
        return Call(call.operation, arguments)
    except ScatterError:
        return None


def _valid(call: Call, arguments: dict[str, Any]) -> Call | None:
    """The call with these arguments, with its source trimmed if that is what it takes."""
    if candidate := _build(call, arguments):
        return candidate
    name = writes_of(call).source_name
    source = arguments[name]
    for axis, size in enumerate(np.shape(source)):
        for length in dict.fromkeys(n for n in (size - 1, size // 2, (size + 1) // 2, 3, 2, 1) if 0 < n < size):
            if candidate := _build(call, arguments | {name: source.take(range(length), axis)}):
                return candidate
    return None


def _changed(arguments: Any, arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    return map_arrays(arguments, lambda name, array: np.asarray(arrays.get(name, array)))


def _taken(arrays: Mapping[str, np.ndarray], group: Group, positions: Any) -> dict[str, np.ndarray]:
    arrays = dict(arrays)
    for name, axis in group:
        arrays[name] = arrays[name].take(positions[positions < arrays[name].shape[axis]], axis)
    return arrays


def _grid_groups(call: Call) -> dict[int, Group]:
    """For each axis of the writes' grid, the array axes that step along with it."""
    writes, arrays = writes_of(call), call.arrays
    addressings = {next(iter(arrays)): writes.target, writes.source_name: writes.source_addressing, **writes.indices}
    groups: dict[int, Group] = {}
    for name, addressing in addressings.items():
        if name in arrays and arrays[name].shape[: len(addressing.view)] == addressing.view:
            for axis, part in enumerate(addressing.coordinates):
                if isinstance(part, Along) and part.axis is not None and part == Along(part.axis):
                    groups[part.axis] = (*groups.get(part.axis, ()), (name, axis))
    return groups


def _focused(call: Call, wrong_cell: Sequence[int] | None) -> Iterator[dict[str, Any]]:
    """Only the writes to one wrong cell, and then only the cells that are written."""
    writes, arrays = writes_of(call), call.arrays
    if wrong_cell is not None and writes.grid and len(wrong_cell) == writes.data.ndim:
        cell = int(np.ravel_multi_index(tuple(wrong_cell), writes.data.shape)) if writes.data.ndim else 0
        numbers = writes.target.numbers_at(writes.grid, cell)
        if numbers.size:
            positions, focused = np.unravel_index(numbers, writes.grid), arrays
            for axis, group in _grid_groups(call).items():
                focused = _taken(focused, group, np.unique(positions[axis]))
            yield _changed(call.arguments, focused)
    if writes.target.view != call.data.shape:
        return
    for axis, part in enumerate(writes.target.coordinates):
        if isinstance(part, Lookup) and part.name and part.entries.size:
            index, size = arrays[part.name].copy(), call.data.shape[axis]
            entries = index[..., axis] if writes.tuples else index
            used = np.unique(entries % size)
            entries[...] = np.searchsorted(used, entries % size) - used.size * (entries < 0)
            yield _changed(call.arguments, {next(iter(arrays)): call.data.take(used, axis), part.name: index})


def _groups(call: Call) -> list[Group]:
    """The grid's groups, then every set of axes of one size, largest first."""
    axes = [((name, axis), size) for name, array in call.arrays.items() for axis, size in enumerate(array.shape)]
    groups = list(_grid_groups(call).values())
    for size in dict.fromkeys(size for _, size in axes):
        equal = [axis for axis, other in axes if other == size][:8]
        groups += [group for count in (3, 2, 1) for group in itertools.combinations(equal, count)]
    arrays = call.arrays
    return sorted(dict.fromkeys(groups), key=lambda group: -min(arrays[name].shape[axis] for name, axis in group))


def _cuts(call: Call) -> Iterator[dict[str, Any]]:
    arrays = call.arrays
    for stage in range(3):
        for group in _groups(call):
            sizes = [arrays[name].shape[axis] for name, axis in group]
            size, every = min(sizes), np.arange(max(sizes))
            if stage == 0:
                kept = [every[:1], every[: (size + 1) // 2], every[size // 2 : size]]
            elif stage == 1:
                # These keep one surplus position, which may be the point.
                kept = [every[[0, -1]], every[: size - size // 8], every[size // 8 :]] if every.size > 2 else []
            else:
                kept = [np.delete(every, position) for position in every[::-1]] if 1 < every.size <= 8 else []
            for positions in kept if every.size > 1 else ():
                cut = _changed(call.arguments, _taken(arrays, group, positions))
                yield cut
                yield _reindexed(call, cut)


def _reindexed(call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments with their indices pulled into the range of the smaller data."""
    shape, writes = next(iter(arguments.values())).shape, writes_of(call)
    sizes = shape if writes.target.view == call.data.shape else (int(np.prod(shape)),)
    room: dict[str, int] = {}
    for part, size in zip(writes.target.coordinates, sizes):
        if isinstance(part, Lookup) and part.name:
            room[part.name] = min(max(size, 1), room.get(part.name, size) or 1)
    pulled = map_arrays(arguments, lambda n, a: np.asarray(np.clip(a, -room[n], room[n] - 1)) if n in room else a)
    return pulled | {"index": 0} if isinstance(arguments.get("index"), int) else pulled


def _lower_ranks(call: Call) -> Iterator[dict[str, Any]]:
    """Drop an axis of size 1 from some of the arrays, and renumber whatever counted it."""
    arrays, data_name = call.arrays, next(iter(call.arrays))
    options = [
        [None, *((name, axis) for axis, size in enumerate(array.shape) if size == 1 and array.ndim > 1)]
        for name, array in arrays.items()
    ]
    choices = itertools.islice(itertools.product(*(reversed(each) for each in options)), 200)
    for chosen in (dict(filter(None, choice)) for choice in choices):
        arguments = _changed(call.arguments, {name: arrays[name].squeeze(axis) for name, axis in chosen.items()})
        if data_name in chosen:
            for name in set(_AXIS_NAMES) & set(arguments):
                axis = arguments[name] % call.data.ndim
                arguments[name] = axis - (axis > chosen[data_name])
        yield arguments
        for name, members in arguments.items():
            for place in range(len(members)) if isinstance(members, tuple) else ():
                yield arguments | {name: members[:place] + members[place + 1 :]}


def _plainer(call: Call) -> Iterator[dict[str, Any]]:
    arguments, arrays = dict(call.arguments), call.arrays
    valued = [name for name in (next(iter(arrays)), writes_of(call).source_name) if name in arrays]
    yield _changed(arguments, {name: cast(arrays[name], np.dtype("float32")) for name in valued})
    yield _changed(
        arguments,
        {name: a.astype(np.int64) for name, a in arrays.items() if name not in valued and a.dtype == np.int32},
    )
    for name, value in arguments.items():
        kind = definition_of(call).parameters[name].kind
        if name in _AXIS_NAMES and call.data.ndim:
            yield arguments | {name: value % call.data.ndim}
        elif kind == "integer":
            yield arguments | {name: 0}
        elif kind == "number" or name == "include_self" or (kind == "source" and name not in arrays):
            yield arguments | {name: True if name == "include_self" else 1}


def _plainer_values(call: Call) -> Iterator[dict[str, Any]]:
    arrays, source = call.arrays, writes_of(call).source_name

    def counting(array: np.ndarray) -> np.ndarray:
        return cast(np.arange(1, array.size + 1).reshape(array.shape) % 100, array.dtype)

    zeroed = {next(iter(arrays)): np.zeros_like(call.data)}
    yield _changed(call.arguments, zeroed | ({source: counting(arrays[source])} if source in arrays else {}))
    for name, array in arrays.items():
        for values in (np.zeros_like(array), np.ones_like(array), counting(array)):
            yield _changed(call.arguments, {name: values})
            if is_float(array.dtype):
                yield _changed(call.arguments, {name: np.where(np.isnan(array), array, values)})
        for position in np.ndindex(array.shape) if array.size <= _MAX_EDITED_CELLS else ():
            for value in (0, 1, 2):
                edited = array.copy()
                edited[position] = value
                yield _changed(call.arguments, {name: edited})
