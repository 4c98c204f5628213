"""How far a computed array may lie from its reference. Unlike a scatter, a whole model has no exact answer."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from scatterlab.dtypes import is_float, same_values

#: rtol, and atol as a share of the array's scale. Integers and booleans have neither.
TOLERANCES = {"bfloat16": (3e-2, 3e-2), "float16": (1e-2, 1e-2), "float32": (1e-3, 1e-4), "float64": (1e-7, 1e-7)}
_MAX_FILLERS = 8


@dataclass(frozen=True)
class Tolerance:
    #: None stands for the value in TOLERANCES. An `atol` that is given is absolute.
    rtol: float | None = None
    atol: float | None = None
    #: Whether an array may be narrower or wider than its reference, as after a conversion to float16 or int32.
    takes_other_widths: bool = False
    #: A 16-bit dtype that wider floats may have passed through.
    precision: str | None = None

    def fits(self, found: np.ndarray, expected: np.ndarray) -> bool:
        """Whether the two have the same shape, and dtypes that can be compared."""
        kinds = ["f" if is_float(array.dtype) else array.dtype.kind for array in (found, expected)]
        is_alike = self.takes_other_widths and kinds[0] == kinds[1] != "V"
        return found.shape == expected.shape and (found.dtype == expected.dtype or is_alike)

    def bounds(self, expected: np.ndarray, dtype: np.dtype | None = None) -> tuple[float, float]:
        """rtol and atol for this array, or for a copy of it in `dtype` if that is narrower."""
        dtype = min(expected.dtype, expected.dtype if dtype is None else dtype, key=lambda each: each.itemsize)
        if not is_inexact(dtype):
            return 0.0, 0.0
        rtol, share = TOLERANCES[self.precision or (np.finfo(dtype).dtype if dtype.kind == "c" else dtype).name]
        return rtol if self.rtol is None else self.rtol, share * scale_of(expected) if self.atol is None else self.atol

    def far_cells(self, found: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """A mask of the cells that differ too much."""
        far = ~np.asarray(same_values(found, expected))
        if is_inexact(expected.dtype) and far.any():
            with np.errstate(all="ignore"):
                far &= ~np.isclose(in_full(found), in_full(expected), *self.bounds(expected, found.dtype), True)
        return np.asarray(far)

    def accepts(self, found: np.ndarray, expected: np.ndarray) -> bool:
        return self.fits(found, expected) and not self.far_cells(found, expected).any()


EXACT = Tolerance(0.0, 0.0)


def is_inexact(dtype: np.dtype) -> bool:
    return dtype.name in TOLERANCES or dtype.kind == "c"


def in_full(array: np.ndarray) -> np.ndarray:
    return array.astype(complex if array.dtype.kind == "c" else float)


def scale_of(array: np.ndarray) -> float:
    """The size of the array's ordinary cells. A cell near zero among those is taken to be their difference.

    The k-th smallest of n magnitudes, times n / k, is about the same for every k if they are evenly spread. Taking the
    least keeps a huge filler, such as the -1e9 of a mask, from hiding the cells that are left.
    """
    sample = array.reshape(-1)[:: array.size // 2**17 | 1]
    magnitudes = np.abs(in_full(sample))
    distinct = np.unique(magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)])
    if distinct.size < 2:
        return 0.0
    with np.errstate(over="ignore"):
        scale = float((distinct * (distinct.size / np.arange(1, distinct.size + 1))).min())
    # Zeros among a few other values are the open cells of a mask, and all the others may be fillers.
    return min(scale, 1.0) if distinct.size <= _MAX_FILLERS and not magnitudes.all() else scale
