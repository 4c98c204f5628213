"""A Call as versioned JSON. docs/file-format.md describes the format."""

from __future__ import annotations

import base64
import json
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from scatterlab.calls.call import Call
from scatterlab.dtypes import DTYPES, cast, dtype_named, is_float, plain
from scatterlab.errors import ScatterError
from scatterlab.files import write_file
from scatterlab.resource_limits import check_array

FORMAT, VERSION = "scatterlab-call", 1
_MAX_LISTED = 4096
# JavaScript and many JSON tools round integers past this.
_SAFE_INTEGER = 2**53


def save_call(call: Call, path: str | os.PathLike[str]) -> None:
    document = call_to_json(call)
    arguments = ",\n".join(f"    {json.dumps(k)}: {json.dumps(v)}" for k, v in document.pop("arguments").items())
    header = "".join(f"  {json.dumps(key)}: {json.dumps(value)},\n" for key, value in document.items())
    write_file(path, f'{{\n{header}  "arguments": {{\n{arguments}\n  }}\n}}\n')


def call_to_json(call: Call, *, binary: bool = False) -> dict[str, Any]:
    """With `binary`, arrays stay arrays, for a worker's channel."""
    store = (lambda array: array) if binary else _array_to_json
    arguments = {name: _to_json(value, store) for name, value in call.arguments.items()}
    return {"format": FORMAT, "version": VERSION, "operation": call.operation, "arguments": arguments}


def call_from_json(document: Any, origin: str | None = None) -> Call:
    """A call that breaks its rules loads too, and lists its problems."""
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ScatterError(f'This is not a saved call: it lacks "format": "{FORMAT}".')
    if document.get("version") != VERSION:
        raise ScatterError(
            f"This call has format version {document.get('version')!r}, but this scatterlab reads version {VERSION}. "
            "Upgrade scatterlab."
        )
    if not isinstance(document.get("operation"), str) or not isinstance(document.get("arguments"), dict):
        raise ScatterError('A saved call needs an "operation" name and an "arguments" object.')
    arguments = {}
    for name, stored in document["arguments"].items():
        try:
            arguments[name] = _from_json(name, stored)
        except ScatterError:
            raise
        except (ArithmeticError, KeyError, RecursionError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ScatterError(f"The saved argument {name!r} is damaged: {cause}.") from None
    return Call(document["operation"], arguments, check=False, origin=origin)


def _number_to_json(number: bool | int | float) -> Any:
    exact = math.isfinite(number) if isinstance(number, float) else abs(number) <= _SAFE_INTEGER
    return number if exact else str(number)


def _array_to_json(array: np.ndarray) -> dict[str, Any]:
    stored: dict[str, Any] = {"dtype": array.dtype.name, "shape": list(array.shape)}
    if array.size > _MAX_LISTED:
        little_endian = array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False)
        return stored | {"base64": base64.b64encode(little_endian.tobytes()).decode()}
    return stored | {"values": [_number_to_json(plain(value)) for value in array.flat]}


def _to_json(value: Any, store: Callable[[np.ndarray], Any]) -> Any:
    if isinstance(value, np.ndarray):
        return store(value)
    if isinstance(value, tuple):
        return {"tuple": [_to_json(member, store) for member in value]}
    if isinstance(value, slice):
        return {"slice": [_to_json(part, store) for part in (value.start, value.stop, value.step)]}
    if value is Ellipsis:
        return {"ellipsis": True}
    if isinstance(value, int | float) and isinstance(text := _number_to_json(value), str):
        return {type(value).__name__: text}
    return value


def _from_json(name: str, stored: Any) -> Any:
    match stored:
        case {"tuple": members}:
            return tuple(_from_json(name, member) for member in members)
        case {"slice": parts}:
            return slice(*(_from_json(name, part) for part in parts))
        case {"ellipsis": True}:
            return Ellipsis
        case {"float": text}:
            return float(text)
        case {"int": text}:
            return int(text)
        case dict():
            return _array_from_json(name, stored)
    return stored


def _array_from_json(name: str, stored: dict[str, Any]) -> np.ndarray:
    shape = stored["shape"]
    if stored["dtype"] not in DTYPES:
        raise ValueError(f"its dtype is {stored['dtype']!r}, not one of {', '.join(DTYPES)}")
    if not isinstance(shape, list) or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("its shape must be a list of sizes")
    dtype = dtype_named(stored["dtype"])
    check_array(name, shape, dtype.itemsize)
    if "base64" in stored:
        bits = np.frombuffer(base64.b64decode(stored["base64"], validate=True), f"<u{dtype.itemsize}")
        array = bits.astype(f"u{dtype.itemsize}", copy=False).view(dtype)
    elif is_float(dtype):
        array = cast(np.array([float(value) for value in stored["values"]]), dtype)
    else:
        numbers = [int(value) if isinstance(value, str) else value for value in stored["values"]]
        array = np.array(numbers, dtype)
        if array.tolist() != numbers:
            raise ValueError(f"it holds a value that is not {dtype}")
    if array.size != math.prod(shape):
        raise ValueError(f"its shape {tuple(shape)} needs {math.prod(shape)} values, but it has {array.size}")
    return array.reshape(shape)
