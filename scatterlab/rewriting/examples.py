"""Inputs for a model that is to be checked, at several sizes of its free axes."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import cast, is_float
from scatterlab.errors import RouteError, UnsupportedError
from scatterlab.graphs.protos import declared_dtype, declared_shape, fed_inputs
from scatterlab.graphs.runnable import Runnable
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import execute
from scatterlab.verdicts.route import SECOND_RUNTIME

Feeds = dict[str, np.ndarray]

#: On one thread, the last of several writes to a cell wins and no reduction races.
STEADY_CPU = Provider("cpu", threads=1)
MAX_ELEMENTS = 2**26


def original_outputs(runnable: Runnable) -> list[Any] | None:
    """What the model before its rewrite gives. None if it does not take these inputs."""
    try:
        try:
            return execute(runnable, STEADY_CPU).outputs
        except UnsupportedError:
            # That the runtime lacks one of its scatters may be the very reason for the rewrite.
            return execute(runnable, SECOND_RUNTIME).outputs
    except RouteError:
        return None


def random_array(name: str, shape: Sequence[int], dtype: np.dtype, bound: int) -> np.ndarray:
    """The same name gives the same array. Integers are below `bound`."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    if is_float(dtype):
        return cast(np.asarray(generator.standard_normal(shape) if bound > 1 else generator.random(shape)), dtype)
    return np.asarray(
        generator.integers(0, 2 if dtype.kind == "b" else min(bound, 100 if dtype.itemsize < 4 else bound), shape)
    ).astype(dtype)


def free_axes(model: onnx.ModelProto) -> dict[str, list[tuple[str, int]]]:
    """For each free size by its symbol, the inputs and axes that have it."""
    axes: dict[str, list[tuple[str, int]]] = {}
    for entry in fed_inputs(model):
        for axis, size in enumerate(declared_shape(entry) or ()):
            if isinstance(size, str):
                axes.setdefault(f"{entry.name}[{axis}]" if size == "?" else size, []).append((entry.name, axis))
    return axes


@dataclass(frozen=True, eq=False)
class Sizing:
    """A number for each free size of a model."""

    sizes: dict[str, int]
    #: The size of any axis that the graph leaves unknown.
    otherwise: int
    #: Whether the model or the user's inputs gave all of them.
    is_real: bool

    def __str__(self) -> str:
        return ", ".join(f"{symbol} = {size}" for symbol, size in self.sizes.items())


def sizings_for(model: onnx.ModelProto, given: Feeds) -> list[Sizing]:
    """Sizes to try for the free axes, likeliest first."""
    axes = free_axes(model)
    known = {symbol: given[name].shape[axis] for symbol in axes for name, axis in axes[symbol] if name in given}
    leading = {symbol for symbol in axes if all(axis == 0 for _, axis in axes[symbol])}
    sizings = []
    for batch, other in ((2, 64), (3, 3), (1, 96), (1, 224), (1, 1)):
        guessed = {symbol: batch if symbol in leading else other for symbol in axes}
        sizings.append(Sizing(guessed | known, other, is_real=len(known) == len(axes)))
        known = {}
    return sizings


def generated(model: onnx.ModelProto, sizes: Mapping[str, int], bound: int) -> Feeds | None:
    feeds = {}
    for entry in fed_inputs(model):
        declared = enumerate(declared_shape(entry) or ())
        shape = [s if isinstance(s, int) else sizes[f"{entry.name}[{axis}]" if s == "?" else s] for axis, s in declared]
        if math.prod(shape) > MAX_ELEMENTS:
            return None
        feeds[entry.name] = random_array(entry.name, shape, declared_dtype(entry), bound)
    return feeds


def resized(feeds: Feeds, axes: list[tuple[str, int]]) -> Iterator[Feeds]:
    """The same inputs, with one free size changed. Convolutions and windows take only some sizes."""
    size = feeds[axes[0][0]].shape[axes[0][1]]
    for other in dict.fromkeys((size + 1, 2 * size, size // 2, size - 1)):
        if size and other > 0:
            changed = dict(feeds)
            for name, axis in axes:
                changed[name] = changed[name].take(np.arange(other) % size, axis)
            yield changed
