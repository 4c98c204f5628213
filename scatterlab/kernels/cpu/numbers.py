"""Each dtype's arithmetic, one number at a time, rounded exactly as NumPy rounds it.

Numba has no 16-bit floats, so they are held as bits, and computed in float32 as NumPy computes them.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from scatterlab.kernels.cpu.native import select


@register_jitable
def _float_of(bits: Any) -> Any:
    return np.uint32(bits).view(np.float32)


@register_jitable
def _bits_of(number: Any) -> Any:
    return np.float32(number).view(np.uint32)


@register_jitable
def _decode_float16(stored: Any) -> Any:
    magnitude = np.uint32(stored & 0x7FFF)
    normal = np.uint32((magnitude << 13) + 0x38000000 * (1 + (magnitude >= 0x7C00)))
    subnormal = _bits_of(np.float32(np.int32(magnitude)) * np.float32(2.0**-24))
    return _float_of(select(magnitude < 0x400, subnormal, normal) | np.uint32((stored & 0x8000) << 16))


@register_jitable
def _encode_float16(number: Any) -> Any:
    bits = _bits_of(number)
    magnitude = np.uint32(bits & 0x7FFFFFFF)
    # Adding just under half a spacing, and the lowest bit that is kept, rounds ties to even.
    normal = np.uint32(magnitude - 0x38000000 + 0xFFF + (magnitude >> 13 & 1)) >> 13
    # Beside 0.5, float32 has the spacing of a subnormal float16, so the hardware does the rounding.
    subnormal = _bits_of(_float_of(magnitude) + np.float32(0.5))
    finite = select(magnitude < 0x38800000, np.uint16(subnormal), np.uint16(normal))
    special = select(magnitude > 0x7F800000, np.uint16(0x7E00), np.uint16(0x7C00))
    return np.uint16(select(magnitude >= 0x47800000, special, finite) | np.uint16(bits >> 16 & 0x8000))


@register_jitable
def _decode_bfloat16(stored: Any) -> Any:
    return _float_of(stored << 16)


@register_jitable
def _encode_bfloat16(number: Any) -> Any:
    bits = _bits_of(number)
    return select(number != number, np.uint16(0x7FC0), np.uint16(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16))


@register_jitable
def _encode_bool(number: Any) -> Any:
    return np.uint8(number != 0)


class Format(NamedTuple):
    """How a dtype lies in memory, and the way from there to a number and back."""

    stored: Any
    decode: Callable[[Any], Any]
    encode: Callable[[Any], Any]


def format_of(dtype: str) -> Format:
    if dtype == "float16":
        return Format(np.uint16, _decode_float16, _encode_float16)
    if dtype == "bfloat16":
        return Format(np.uint16, _decode_bfloat16, _encode_bfloat16)
    if dtype == "bool":
        return Format(np.uint8, _encode_bool, _encode_bool)
    kind = np.dtype(dtype).type
    return Format(kind, kind, kind)
