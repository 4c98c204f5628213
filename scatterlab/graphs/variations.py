"""Make up inputs near an example, to catch a graph that is right only for it, and to make its scatters write.

Each stays within what the example suggests: floats keep their range, an index that was never negative does not become
so, and a mask never hides its first cell. Whatever the reference refuses among them is dropped by the caller.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from scatterlab.dtypes import cast, integer_range, is_float
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.inputs import Axes, Feeds
from scatterlab.resource_limits import check_array

_MAX_INTEGER_INPUTS, _MAX_CONSTANTS = 4, 8
_MAX_SPECIAL, _MAX_PROVOKING = 6, 12


def _is_mask(name: str, array: np.ndarray) -> bool:
    """Tokenizers give their masks as integers."""
    if array.dtype.kind not in "iu":
        return array.dtype.kind == "b"
    return bool(np.isin(array, (0, 1)).all() and ("mask" in name.lower() or (array.size > 1 and array.all())))


def other_values(feeds: Feeds) -> Iterator[Feeds]:
    """The first keeps each input's signs and counts. The second brings duplicate indices and other masks."""
    generator = np.random.default_rng(0)

    def changed(name: str, array: np.ndarray, keeps_counts: bool) -> np.ndarray:
        if array.size == 0 or not (is_float(array.dtype) or array.dtype.kind in "biu"):
            return array
        if _is_mask(name, array):
            return _other_mask(array, keeps_counts)
        if is_float(array.dtype):
            return _other_floats(array, np.roll(array, 1) if keeps_counts else array, generator, keeps_counts)
        if keeps_counts or array.size < 2:
            return np.roll(array, 1)
        moved = generator.choice(array.reshape(-1), array.shape)
        moved.flat[-1] = moved.flat[0]
        return moved

    for keeps_counts in (True, False):
        yield {name: changed(name, array, keeps_counts) for name, array in feeds.items()}


def _other_mask(mask: np.ndarray, keeps_counts: bool) -> np.ndarray:
    """Attention has no answer for a row that is all masked, so each row keeps its first cell."""
    rows = mask.reshape(-1, mask.shape[-1] if mask.ndim and mask.shape[-1] > 1 else mask.size).copy()
    rest = rows[:, int(mask.size > 1) :]
    rest[...] = np.roll(rest, 1, axis=1) if keeps_counts else rest == 0
    return rows.reshape(mask.shape)


def _other_floats(
    array: np.ndarray, moved: np.ndarray, generator: np.random.Generator, keeps_signs: bool
) -> np.ndarray:
    old, new = array.astype(float), moved.astype(float)
    finite = old[np.isfinite(old)]
    lowest, highest = (finite.min(), finite.max()) if finite.size else (0, 0)
    if lowest == highest == 0 and not keeps_signs:
        # Zeros are a placeholder, and would hide any factor.
        return cast(np.where(np.isfinite(old), generator.random(array.shape), old), array.dtype)
    if lowest == highest:
        lowest, highest = min(lowest, 0), max(highest, 0)
    # Each value moves toward zero, or toward the end of the range that is nearest to it.
    anchor = np.clip(0, lowest, highest)
    factors = [0.75, 0.875] if keeps_signs else [-0.5 if lowest < 0 < highest else 0.125, 1]
    with np.errstate(invalid="ignore"):
        varied = np.clip(anchor + (new - anchor) * generator.choice(factors, array.shape), lowest, highest)
    return cast(np.where(np.isfinite(old) & np.isfinite(new), varied, old), array.dtype)


def other_ranges(feeds: Feeds) -> Iterator[Feeds]:
    """One integer input at a time, with its greatest entry one greater, and then with its least one less."""
    names = [name for name, array in feeds.items() if array.dtype.kind in "iu" and array.size]
    for name in [name for name in names if not _is_mask(name, feeds[name])][:_MAX_INTEGER_INPUTS]:
        array = feeds[name]
        lowest, highest = integer_range(array.dtype)
        for position, change in ((array.argmax(), 1), (array.argmin(), -1)):
            value, changed = int(array.flat[position]) + change, array.copy()
            if (lowest if array.min() < 0 else 0) <= value <= highest:
                changed.flat[position] = value
                yield feeds | {name: changed}


def special_values(feeds: Feeds, constants: Sequence[float]) -> Iterator[Feeds]:
    """Integer inputs that hold a number which the model looks for and the example lacks, such as a special token."""
    lacking = (
        _near_constants({name: array}, [constant])
        for constant in list(dict.fromkeys(constants))[:_MAX_CONSTANTS]
        for name, array in _numbers_among(feeds).items()
        if array.dtype.kind in "iu" and constant == int(constant) and not (array == constant).any()
    )
    firsts = (changed for forms in lacking for changed in itertools.islice(forms, 1))
    return (feeds | changed for changed in itertools.islice(firsts, _MAX_SPECIAL))


def provoking_values(feeds: Feeds, constants: Sequence[float]) -> Iterator[Feeds]:
    """For a scatter that has changed nothing so far. `constants` are what the model compares values with."""
    yield from itertools.islice(_near_constants(feeds, constants), _MAX_PROVOKING)
    for name, array in list(_numbers_among(feeds).items())[:_MAX_INTEGER_INPUTS]:
        # With no duplicate indices, no difference can be put down to their order.
        if array.dtype.kind == "i" and not _is_mask(name, array) and np.unique(array).size < array.size:
            yield feeds | {name: np.arange(array.size).reshape(array.shape).astype(array.dtype)}
    yield from itertools.islice(_outgrowing(feeds), _MAX_PROVOKING)


def not_finite(feeds: Feeds) -> Iterator[Feeds]:
    """For a scatter that fills in NaNs or infinities."""
    floats = {name: array for name, array in _numbers_among(feeds).items() if is_float(array.dtype)}
    for special in (np.nan, np.inf) if floats else ():
        yield feeds | {name: _with_last(array, [special]) for name, array in floats.items()}


def _with_last(array: np.ndarray, values: Sequence[float]) -> np.ndarray:
    changed = array.copy()
    changed.flat[array.size - len(values) :] = values
    return changed


def _numbers_among(feeds: Feeds) -> Feeds:
    return {
        name: each for name, each in feeds.items() if each.size and (is_float(each.dtype) or each.dtype.kind in "iu")
    }


def _near_constants(feeds: Feeds, constants: Sequence[float]) -> Iterator[Feeds]:
    for constant in list(dict.fromkeys(constants))[:_MAX_CONSTANTS]:
        for name, array in _numbers_among(feeds).items():
            step = max(abs(constant) / 2, 1) if is_float(array.dtype) else 1
            near = [constant, constant + step, constant - step]
            if not is_float(array.dtype):
                lowest, highest = (0, 1) if "mask" in name.lower() else integer_range(array.dtype)
                near = [int(each) for each in near if (lowest if constant <= 0 else 0) <= each <= highest]
                # An integer becomes negative only if the model itself looks for a negative one.
                near = [each for each in near if each >= 0 or constant < 0 or array.min() < 0]
            for values in ([near[:1], near] if array.size > 3 else [[each] for each in near]) if near else ():
                yield feeds | {name: _with_last(array, values)}


def _outgrowing(feeds: Feeds) -> Iterator[Feeds]:
    """Under max or min, and where equal values are written, one input has to be larger or smaller than the others."""
    numbers, generator = _numbers_among(feeds), np.random.default_rng(0)
    largest = max((np.nan_to_num(np.abs(a.astype(float)), posinf=0).max() for a in numbers.values()), default=0) or 1
    for name, array in sorted(numbers.items(), key=lambda pair: not is_float(pair[1].dtype)):
        sign = -1 if (array < 0).all() else 1
        for factor in (2, 2**-8) if is_float(array.dtype) else () if _is_mask(name, array) else (2, 0):
            drawn = sign * factor * largest * generator.uniform(0.5, 1, array.shape)
            yield feeds | {name: cast(np.asarray(drawn), array.dtype)}


def resized(feeds: Feeds, sizes: Mapping[tuple[str, int], int]) -> Iterator[Feeds]:
    """The same inputs, cut or grown to these sizes by input and axis. Later forms have plainer, smaller indices."""
    changed, shrunk = dict(feeds), []
    for (name, axis), size in sizes.items():
        array, old = changed[name], feeds[name].shape[axis]
        shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
        check_array(name, shape, array.itemsize)
        changed[name] = array.take(np.arange(size) % old, axis) if old else np.zeros(shape, array.dtype)
        shrunk += [size] if 0 < size < old else []
    grown = [name for name in feeds if any(map(int.__gt__, changed[name].shape, feeds[name].shape))]
    changed |= {name: _unrepeated(changed[name], feeds[name]) for name in grown if is_float(feeds[name].dtype)}
    if integers := [name for name in grown if feeds[name].dtype.kind in "iu" and not _is_mask(name, feeds[name])]:
        yield changed | {name: _unrepeated(changed[name], feeds[name]) for name in integers}
    yield changed
    indices = [name for name, array in changed.items() if array.dtype.kind == "i" and not _is_mask(name, feeds[name])]
    for size in sorted(set(shrunk), reverse=True) if indices else ():
        yield changed | {name: np.asarray(changed[name] % size) for name in indices}


def _unrepeated(grown: np.ndarray, example: np.ndarray) -> np.ndarray:
    """Equal rows would hide a graph that mixes them up. Integers only change places, so as to stay valid indices."""
    if example.size == 0:
        return grown
    places: Any = np.indices(grown.shape, sparse=True)
    copy_number = sum(place // size for place, size in zip(places, example.shape))
    if not is_float(grown.dtype):
        columns = min(grown.shape[-1], example.shape[-1])
        return np.take_along_axis(grown, (places[-1] + copy_number) % columns, -1)
    generator = np.random.default_rng(0)
    varied = _other_floats(grown, grown, generator, keeps_signs=bool(grown.any())).astype(float)
    share = np.where(copy_number > 0, generator.random(grown.shape), 0)
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(grown), cast(grown + (varied - grown) * share, grown.dtype), grown)


def with_size(feeds: Feeds, axes: Axes, symbol: str, size: int) -> Iterator[Feeds]:
    """With one symbolic dimension changed. Exporters may give two names to sizes that have to be equal."""
    name, axis = axes[symbol][0]
    alike = [(n, a) for places in axes.values() for n, a in places if feeds[n].shape[a] == feeds[name].shape[axis]]
    for places in dict.fromkeys((tuple(axes[symbol]), tuple(sorted({*axes[symbol], *alike})))):
        yield from resized(feeds, dict.fromkeys(places, size))


def emptied(feeds: Feeds, axes: Axes, symbol: str) -> Iterator[list[Feeds]]:
    """The forms with one axis at size 0, and then with the other dynamic axes at 1 too: nothing then checks those."""
    forms = list(with_size(feeds, axes, symbol, 0))
    yield forms
    if others := [place for other in axes if other != symbol for place in axes[other]]:
        places = ([(name, axis) for name, axis in others if each[name].shape[axis] > 1] for each in forms)
        yield [form for each, ones in zip(forms, places) for form in resized(each, dict.fromkeys(ones, 1))]


def shapes_asked_for(shapes: Any, feeds: Feeds, axes: Axes) -> list[dict[tuple[str, int], int]]:
    """The sizes by input and axis for the smallest shapes, for shapes between, and for the largest."""
    refuse(None if isinstance(shapes, Mapping) else 'shapes must map input names to shapes: {"ids": "1x1..8x2048"}.')
    ranges = {name: _shape_range(name, given, feeds) for name, given in shapes.items()}
    chosen = []
    for share in (0, 0.5, 1) if ranges else ():
        sizes = {
            (name, axis): low + round((high - low) * share)
            for name, (smallest, largest) in ranges.items()
            for axis, (low, high) in enumerate(zip(smallest, largest))
        }
        # An input that was not named follows those that share a symbolic dimension with it.
        for places in axes.values():
            if named := [sizes[place] for place in places if place in sizes]:
                sizes = dict.fromkeys(places, named[0]) | sizes
        chosen += [] if sizes in chosen else [sizes]
    return chosen


def _shape_range(name: str, given: Any, feeds: Feeds) -> tuple[list[int], list[int]]:
    if name not in feeds:
        raise ScatterError(f"shapes names {name!r}, but the inputs are {', '.join(feeds)}.")
    is_listed = isinstance(given, tuple | list)
    ends = [given] if not is_listed or all(np.isscalar(each) for each in given) else given
    text = "..".join("x".join(map(str, end)) if isinstance(end, tuple | list) else str(end) for end in ends)
    parts = [re.split(r"\s*[xX×,]\s*", part.strip().strip("[]()")) for part in re.split(r"\.\.\.?|…", text)]
    if len(parts) > 2 or not all(size.isdecimal() for part in parts for size in part):
        raise ScatterError(f"The shape of {name} is {given!r}. Write one as 8x2048, or a range as 1x1..8x2048.")
    smallest, largest = ([int(size) for size in part] for part in (parts[0], parts[-1]))
    rank = feeds[name].ndim
    refuse(
        None if len(smallest) == len(largest) == rank else f"{name} has {rank} axes, but its shape is given as {text}.",
        None if all(map(int.__le__, smallest, largest)) else f"In {text}, give the smallest shape of {name} first.",
    )
    check_array(name, largest, feeds[name].itemsize)
    return smallest, largest


def describe_shapes(feeds: Feeds) -> str:
    return ", ".join(f"{name} {'×'.join(map(str, array.shape))}" for name, array in feeds.items() if array.ndim)
