"""Inputs near a Program's own, to catch a graph that is right only for its example.

Whatever torch itself refuses among them is dropped by the caller.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from scatterlab.dtypes import cast, is_float

Feeds = dict[str, np.ndarray]

_MAX_INTEGER_INPUTS = 4


def variations(feeds: Feeds, free: Mapping[str, Any]) -> Iterator[tuple[str, Feeds]]:
    """`free` gives each input's free axes, each with its least and its greatest size."""
    yield from (("other values", each) for each in other_values(feeds))
    yield from (("integers beyond the example's", each) for each in other_ranges(feeds))
    yield from (("other shapes", each) for each in other_shapes(feeds, free))


def other_values(feeds: Feeds) -> Iterator[Feeds]:
    generator = np.random.default_rng(0)

    def moved(array: np.ndarray) -> np.ndarray:
        return np.roll(array, 1) if array.size else array

    def scaled(array: np.ndarray, factors: list[float]) -> np.ndarray:
        return cast(np.asarray(array.astype(float) * generator.choice(factors, array.shape)), array.dtype)

    def redrawn(array: np.ndarray) -> np.ndarray:
        if array.size < 2 or array.dtype == bool:
            return np.asarray(~array) if array.dtype == bool else array
        drawn = generator.choice(array.reshape(-1), array.shape)
        drawn.flat[-1] = drawn.flat[0]
        return drawn

    # The first keeps signs and counts. The second brings duplicate indices and other masks.
    yield {name: scaled(moved(a), [1.25, 1.5]) if is_float(a.dtype) else moved(a) for name, a in feeds.items()}
    yield {name: scaled(a, [-1, 2]) if is_float(a.dtype) else redrawn(a) for name, a in feeds.items()}


def other_ranges(feeds: Feeds) -> Iterator[Feeds]:
    """One input at a time, with its greatest entry one greater, and then with its least one less."""
    integers = [name for name, array in feeds.items() if array.dtype.kind in "iu" and array.size]
    for name in integers[:_MAX_INTEGER_INPUTS]:
        array = feeds[name]
        for position, change in ((array.argmax(), 1), (array.argmin(), -1)):
            value, changed = int(array.flat[position]) + change, array.copy()
            if np.iinfo(array.dtype).min <= value <= np.iinfo(array.dtype).max:
                changed.flat[position] = value
                yield feeds | {name: changed}


def other_shapes(feeds: Feeds, free: Mapping[str, Any]) -> Iterator[Feeds]:
    """Each free axis one longer, and then one shorter, so that axes that were equal still are."""
    for change in (1, -1):
        resized = dict(feeds)
        for name, axes in free.items():
            for axis, least, greatest in axes:
                size = feeds[name].shape[axis]
                if size > 1 and least <= size + change <= greatest:
                    resized[name] = resized[name].take(np.arange(size + change) % size, axis)
        if any(resized[name] is not feeds[name] for name in feeds):
            yield resized
