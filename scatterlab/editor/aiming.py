"""Send one source element to a chosen cell, as a drag does, or say why it cannot go there."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from scatterlab.calls.arguments import element
from scatterlab.calls.call import Call, definition_of, writes_of
from scatterlab.calls.keys import is_mask
from scatterlab.editor.editing import array_of, with_arrays
from scatterlab.errors import ScatterError
from scatterlab.kernels.writes import Along, Lookup, Writes

_MAX_CONSIDERED = 4096


def aim(call: Call, source: int, cell: int) -> Call:
    """The call, changed so that the source element at one flat offset is written to the cell at another."""
    if call.problems:
        raise ScatterError("This call breaks a rule, so it has no writes to move. Mend it first.")
    writes = writes_of(call)
    if not (0 <= source < writes.source.size and 0 <= cell < writes.data.size):
        raise ScatterError("The call no longer has this cell.")
    label = element(writes.source_name, np.unravel_index(source, array_of(call, writes.source_name).shape))
    numbers = writes.source_addressing.numbers_at(writes.grid, source)
    if numbers.size == 0:
        chooser = " or ".join(writes.indices) or "the selection"
        raise ScatterError(f"{label} is never read: {chooser} decides the writes, and has none for this element.")
    if _lands(call, source, cell):
        return call
    wanted = np.array(np.unravel_index(cell, writes.target.view))
    numbers = numbers[:_MAX_CONSIDERED]
    reached = np.stack(np.unravel_index(writes.target.offsets_of(writes.grid, numbers), writes.target.view), 1)
    # A source that broadcasts has many writes. Move the one that agrees best with the cell on the axes that are fixed.
    fixed = np.array([isinstance(part, Along) for part in writes.target.coordinates])
    best = int(((reached != wanted) * np.where(fixed, fixed.size + 1, 1)).sum(1).argmin())
    for proposal in _proposals(call, writes, numbers[best : best + 1], reached[best], wanted):
        if _lands(proposal, source, cell):
            return proposal
    goal = element("out", np.unravel_index(cell, writes.data.shape))
    raise ScatterError(f"{label} cannot reach {goal}. {_reason(call, writes, reached[best], wanted)}")


def _lands(call: Call, source: int, cell: int) -> bool:
    if call.problems:
        return False
    writes = writes_of(call)
    numbers = writes.source_addressing.numbers_at(writes.grid, source)
    return cell in writes.target.offsets_of(writes.grid, numbers)


def _proposals(call: Call, writes: Writes, number: np.ndarray, now: np.ndarray, wanted: np.ndarray) -> Iterator[Call]:
    entries = {name: int(addressing.offsets_of(writes.grid, number)[0]) for name, addressing in writes.indices.items()}
    arrays = {name: call.arrays[name].copy() for name in entries}
    named = [(axis, part.name) for axis, part in enumerate(writes.target.coordinates) if isinstance(part, Lookup)]
    shifts = [int(shift) for shift in wanted - now if shift]
    for name, entry in entries.items():
        flat, axes = arrays[name].reshape(-1), [axis for axis, chooser in named if chooser == name]
        for axis in axes:
            if now[axis] != wanted[axis]:
                flat[entry * len(axes) + axis if writes.tuples else entry] = wanted[axis]
        if is_mask(arrays[name]):
            goal = _mask_offset(writes, arrays[name].shape, name, wanted)
            flat[[entry, goal]] = flat[[goal, entry]]
        elif not axes and shifts and not writes.tuples:
            flat[entry] += shifts[0]
    if arrays:
        yield with_arrays(call, arrays)
        return
    # With no index array, an integer such as `start` or `offset` places the source.
    for name, parameter in reversed(list(definition_of(call).parameters.items())):
        if parameter.kind == "integer" and not name.startswith(("dim", "axis", "step")):
            for shift in (*shifts, *(-shift for shift in shifts), sum(shifts), shifts[-1] - shifts[0]):
                yield call.replace(check=False, **{name: (call.arguments[name] or 0) + shift})


def _mask_offset(writes: Writes, shape: tuple[int, ...], name: str, wanted: np.ndarray) -> int:
    """The entry of a mask that stands for a cell."""
    if writes.target.view != writes.data.shape:
        position = np.unravel_index(wanted[0], writes.data.shape)[writes.data.ndim - len(shape) :]
    else:
        parts = enumerate(writes.target.coordinates)
        position = tuple(wanted[axis] for axis, part in parts if isinstance(part, Lookup) and part.name is None)
    return int(np.ravel_multi_index(position[: len(shape)], shape, mode="clip")) if shape else 0


def _reason(call: Call, writes: Writes, now: np.ndarray, wanted: np.ndarray) -> str:
    if not writes.indices:
        return f"{call.operation} has no index array here: its other arguments lay the whole source over a view."
    parts = writes.target.coordinates
    stuck = [axis for axis, part in enumerate(parts) if isinstance(part, Along) and now[axis] != wanted[axis]]
    if stuck:
        free = [str(axis) for axis, part in enumerate(parts) if isinstance(part, Lookup)]
        chooses = f"only the coordinate along axis {' and '.join(free)}" if free else "no coordinate"
        part = parts[stuck[0]]
        origin = "the key" if isinstance(part, Along) and part.axis is None else "the element's own position"
        return (
            f"{' with '.join(writes.indices)} chooses {chooses}. "
            f"Along axis {stuck[0]} it comes from {origin}, and stays {now[stuck[0]]}."
        )
    if any(is_mask(call.arrays[name]) for name in writes.indices):
        return "A mask hands out the source's elements in order, so one cannot pass another or share its cell."
    return f"The elements that share its entry of {' and '.join(writes.indices)} would move too, and leave the data."
