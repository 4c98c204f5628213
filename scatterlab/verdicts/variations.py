"""Inputs near a Program's own, to catch a graph that is right only for its example.

Integers are redrawn from the example's own, so that they stay valid as indices or tokens.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from scatterlab.dtypes import cast, is_float

Feeds = dict[str, np.ndarray]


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


def other_shapes(feeds: Feeds, free: Mapping[str, Any]) -> Iterator[Feeds]:
    """Each free axis one longer, and then one shorter, so that axes that were equal still are."""

    def resized(name: str, change: int) -> np.ndarray:
        array = feeds[name]
        for axis in np.ravel(free.get(name, ())).astype(int):
            size = array.shape[axis]
            # torch exports for sizes of 2 and more.
            array = array.take(np.arange(max(size + change, 2)) % size, axis) if size > 1 else array
        return array

    for change in (1, -1) if any(np.size(axes) for axes in free.values()) else ():
        yield {name: resized(name, change) for name in feeds}
