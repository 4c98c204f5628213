"""Generate inputs for a model that was given none, and the draws of one that takes random numbers."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx

from scatterlab.dtypes import cast, is_float
from scatterlab.graphs.protos import declared_dtype, declared_shape, fed_inputs
from scatterlab.resource_limits import check_array

Feeds = dict[str, np.ndarray]
#: For each symbolic dimension, the inputs and the axes that have it.
Axes = dict[str, list[tuple[str, int]]]
#: Whole numbers from 1 to 9 are easy to read and add up exactly. Those below 1 are valid indices when they are cast.
Floats = Literal["whole", "normal", "below 1"]

#: The sizes to try for a batch, and for any other dynamic axis. Convolutions and windows take only some.
GUESSED_SIZES = ((3, 3), (1, 96), (2, 2), (1, 1), (1, 224))
#: A prime, so that the draws do not repeat in step with an array's rows.
_DRAWS = 8191


@dataclass(frozen=True, eq=False)
class Sizing:
    """A number for each symbolic dimension of a model."""

    sizes: dict[str, int]
    #: The size of any axis that the graph leaves unknown.
    otherwise: int
    #: Whether the model or the user's inputs gave all of them.
    is_real: bool

    def __str__(self) -> str:
        return ", ".join(f"{symbol} = {size}" for symbol, size in self.sizes.items())


def dynamic_axes(model: onnx.ModelProto) -> Axes:
    axes: Axes = {}
    for entry in fed_inputs(model):
        for axis, size in enumerate(declared_shape(entry) or ()):
            if isinstance(size, str):
                axes.setdefault(f"{entry.name}[{axis}]" if size == "?" else size, []).append((entry.name, axis))
    return axes


def sizings_for(
    model: onnx.ModelProto, given: Feeds, guesses: Sequence[tuple[int, int]] = GUESSED_SIZES
) -> list[Sizing]:
    """Sizes to try for the dynamic axes, likeliest first. Those that the given inputs show are kept."""
    axes, sizings = dynamic_axes(model), []
    known = {symbol: given[name].shape[axis] for symbol in axes for name, axis in axes[symbol] if name in given}
    for batch, other in guesses if len(known) < len(axes) else guesses[:1]:
        guessed = {symbol: batch if all(axis == 0 for _, axis in axes[symbol]) else other for symbol in axes}
        sizings.append(Sizing(guessed | known, other, is_real=len(known) == len(axes)))
    return sizings


def random_array(name: str, shape: Sequence[int], dtype: np.dtype, bound: int, floats: Floats = "normal") -> np.ndarray:
    """The same name gives the same array. Integers that can be indices are below `bound`."""
    generator = np.random.default_rng(zlib.crc32(name.encode()))
    if is_float(dtype) and floats != "whole":
        return cast(
            np.asarray(generator.standard_normal(shape) if floats == "normal" else generator.random(shape)), dtype
        )
    if dtype.kind == "O":
        return np.asarray(generator.integers(1, 10, shape)).astype(str).astype(object)
    lowest, highest = (0, 2) if dtype.kind == "b" else (0, bound) if dtype in (np.int32, np.int64) else (1, 10)
    return cast(np.asarray(generator.integers(lowest, highest, shape)), dtype)


def generated(model: onnx.ModelProto, given: Feeds, sizing: Sizing, bound: int, floats: Floats) -> Feeds:
    """The given inputs, with an array for each that is missing."""
    feeds = dict(given)
    for entry in fed_inputs(model):
        if entry.name not in given:
            symbols = (f"{entry.name}[{axis}]" if s == "?" else s for axis, s in enumerate(declared_shape(entry) or ()))
            shape = [size if isinstance(size, int) else sizing.sizes[size] for size in symbols]
            check_array(entry.name, shape, 8)
            feeds[entry.name] = random_array(entry.name, shape, declared_dtype(entry), bound, floats)
    return feeds


def with_integers(feeds: Feeds, given: Feeds) -> Iterator[Feeds]:
    """The same inputs with each generated integer set to 1, 2 and then 3, for a model that takes those as sizes."""
    names = [name for name, array in feeds.items() if name not in given and array.dtype.kind == "i"]
    for number in (1, 2, 3) if names else ():
        yield feeds | {name: np.full_like(feeds[name], number) for name in names}


def other_floats(feeds: Feeds, names: Sequence[str]) -> Iterator[Feeds]:
    """The same inputs, with fractions in place of the whole numbers that were generated for these names."""
    chosen = {name: feeds[name] for name in names if is_float(feeds[name].dtype)}
    kinds: tuple[Floats, ...] = ("normal", "below 1") if chosen else ()
    for kind in kinds:
        yield feeds | {name: random_array(name, array.shape, array.dtype, 0, kind) for name, array in chosen.items()}


def draws(number: int, distribution: str) -> np.ndarray:
    """What a model's random operator of this number draws, over and over: "uniform" or "normal" numbers."""
    generator = np.random.default_rng(number)
    return (generator.random if distribution == "uniform" else generator.standard_normal)(_DRAWS, "float32")
