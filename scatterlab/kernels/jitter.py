"""Measure what rounding can do to a model, by running it with each inexact result moved as far as rounding may move it.

One table serves ONNX's operators and torch's functions, since both use the same words in their names.
"""

from __future__ import annotations

import re

import numpy as np

from scatterlab.dtypes import cast, dtype_named, float_info, is_float, is_half

#: The domain of the Jitter operator, which only our evaluator has.
JITTER_DOMAIN = "scatterlab"
#: These are rounded once, but a runtime may fuse two of them or leave a cast out.
_BASIC = re.compile(r"[ir]?(add|sub|mul|(true)?div)|cast(like)?|half|bfloat16|float|to")
#: A rounded sum is the exact sum of terms that have each moved a little, so these have their first operand moved too.
_SUMS = re.compile(
    r"(reduce|cum)?(sum|mean)\w*|r?matmul|(add|baddb|b)?mm|dot|linear|gemm|einsum|conv(\dd|transpose.*)?|var|std"
    r"|\w*(norm|normalization|attention|averagepool|avgpool|dft|fft|stft)\w*|lstm|gru|rnn|resize|interpolate|gridsample"
)
#: Runtimes approximate these to a fixed number of decimal places, so a result near zero has few right digits.
_SATURATING = re.compile(r"(log)?sigmoid|tanh|erf|gelu|silu|swish|softplus|mish|[cs]?elu|sin|cos|log|logsoftmax")
_OTHERS = re.compile(r"exp|r?pow|r?sqrt|reciprocal|softmax|a?(sin|cos|tan)h?|(reduce|cum)?prod|\w*logsumexp|reducel\d")
#: How many spacings a float32 or float64 kernel that is not basic may be off. 16-bit kernels compute in float32.
_SPACINGS = 32


def _plain(operator: str) -> str:
    return operator.lower().replace("_", "")


def is_rounded(operator: str) -> bool:
    return any(kind.fullmatch(_plain(operator)) for kind in (_BASIC, _SUMS, _SATURATING, _OTHERS))


def is_sum(operator: str) -> bool:
    return bool(_SUMS.fullmatch(_plain(operator)))


def absolute_error(operator: str, operand: np.ndarray) -> np.ndarray | float:
    """How far off this operator's result may be, however small it is."""
    if not (_SATURATING.fullmatch(_plain(operator)) and is_float(operand.dtype)):
        return 0.0
    spacing = float(np.finfo("float64" if operand.itemsize == 8 else "float32").eps)
    return 4 * spacing * np.minimum(np.abs(operand.astype(float)), 1)


class Jitter:
    def __init__(self, seed: int, precision: str | None = None) -> None:
        """With `precision`, every result moves as if it had been computed in that dtype.

        An odd seed moves everything the other way from the seed before it, so that one of them crosses a threshold.
        """
        self._generator, self._sign, self._precision = np.random.default_rng(seed // 2), (-1) ** seed, precision

    def moved(self, operator: str, array: np.ndarray, operand: np.ndarray | None = None) -> np.ndarray:
        """`array` is the operator's result for this `operand`, or else an operand itself."""
        if not is_float(array.dtype):
            return array
        dtype = dtype_named(self._precision) if self._precision else array.dtype
        spacing, values = float(float_info(dtype).eps), array.astype(float)
        reach = np.abs(values) * spacing * (1 if is_half(dtype) or _BASIC.fullmatch(_plain(operator)) else _SPACINGS)
        if operand is not None and operand.shape == array.shape:
            reach = reach + absolute_error(operator, operand)
        # Small whole numbers are mostly exact, and are often used as indices.
        stays = ~np.isfinite(values) | ((values == np.round(values)) & (np.abs(values) < 1 / spacing))
        with np.errstate(all="ignore"):
            moved = cast(
                np.asarray(values + self._sign * reach * self._generator.uniform(-1, 1, array.shape)), array.dtype
            )
            return np.where(stays | ~np.isfinite(moved), array, moved)
