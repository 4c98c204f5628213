"""Values as Python source. Only numbers and quoted strings come out, so a user's text stays text."""

from __future__ import annotations

import ast
import base64
import math
import sys
import textwrap
import zlib
from typing import Any

import numpy as np

from scatterlab.dtypes import plain, same_values

_MAX_LISTED = 1024
_PACKAGES = {
    "ml_dtypes": "import ml_dtypes",
    "np": "import numpy as np",
    "onnx": "import onnx",
    "torch": "import torch",
    "sl": "import scatterlab as sl",
}


class Name(str):
    """Source text that stands for a value, such as a variable's name."""


def literal(value: Any) -> str:
    if isinstance(value, Name):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{literal(key)}: {literal(member)}' for key, member in value.items())}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
    if isinstance(value, str) and all(character.isalnum() or character in "=+-*/_ ." for character in value):
        return f'"{value}"'
    return "..." if value is Ellipsis else repr(value)


def keywords_literal(keywords: dict[str, Any]) -> str:
    return ", ".join(f"{name}={literal(value)}" for name, value in keywords.items())


def key_literal(key: tuple[Any, ...]) -> str:
    """A key as it stands between brackets."""

    def member_literal(member: Any) -> str:
        if not isinstance(member, slice):
            return literal(member)
        parts = (member.start, member.stop) + (() if member.step is None else (member.step,))
        return ":".join("" if part is None else str(part) for part in parts)

    return ", ".join(map(member_literal, key)) or "()"


def nested_list(array: np.ndarray) -> Any:
    return np.array([plain(value) for value in array.flat], object).reshape(array.shape).tolist()


def array_literal(array: np.ndarray, library: str) -> str:
    """An expression for the array. `library` is "np" or "torch"."""
    name, shape = array.dtype.name, literal(array.shape)
    dtype = "ml_dtypes.bfloat16" if name == "bfloat16" and library == "np" else f"{library}.{name}"
    first = array.reshape(-1)[:1]
    if array.size != 1 and not array.tobytes().strip(b"\0"):
        return f"{library}.zeros({shape}, dtype={dtype})"
    if array.size > 8 and same_values(array, first).all() and first[0] != 0:
        return f"{library}.full({shape}, {literal(plain(first[0]))}, dtype={dtype})"
    if array.size > _MAX_LISTED:
        packed = base64.b64encode(zlib.compress(array.tobytes(), 1)).decode()
        raw = f'bytearray(zlib.decompress(base64.b64decode("{packed}")))'
        return f"{library}.frombuffer({raw}, dtype={dtype}).reshape({shape})"
    values = nested_list(array)
    text = literal(values)
    if len(text) > 72:
        rows = [literal(row) for row in values] if array.ndim > 1 else [text[1:-1]]
        lines = (textwrap.fill(f"{row},", 100, initial_indent=" " * 4, subsequent_indent=" " * 4) for row in rows)
        text = "[\n{}\n]".format("\n".join(lines))
    return f"{library}.{'array' if library == 'np' else 'tensor'}({text}, dtype={dtype})"


def with_imports(lines: list[str]) -> str:
    """A script: these lines, under the imports that they use."""
    body = "\n".join(lines)
    nodes = list(ast.walk(ast.parse(body)))
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    used -= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    used -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    standard = [f"import {name}" for name in sorted(used & sys.stdlib_module_names)]
    others = [line for name, line in _PACKAGES.items() if name in used]
    return "".join("\n".join(group) + "\n\n" for group in (standard, others) if group) + body + "\n"
