"""Read a user's file, and turn whatever goes wrong into one clear sentence."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scatterlab.errors import ScatterError
from scatterlab.resource_limits import check_bytes

TEXT_MODEL_SUFFIXES = (".onnxtxt", ".onnxtext", ".prototxt", ".pbtxt", ".textproto", ".txtpb")
_TYPOGRAPHY = str.maketrans("“”„\N{NO-BREAK SPACE}", '""" ')


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        check_bytes(path.name, path.stat().st_size)
        yield
    except ScatterError:
        raise
    except OSError as error:
        raise ScatterError(f"{path} cannot be read: {error.strerror or error}.") from None
    except json.JSONDecodeError as error:
        raise ScatterError(f"{path.name}, line {error.lineno}, is not valid JSON: {error.msg}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ScatterError(f"{path.name}, line {line}, is not UTF-8 text: save it as UTF-8.") from None
    except Exception as error:
        raise ScatterError(f"{path.name} cannot be opened: {str(error).rstrip('.')}.") from None


def read_text(path: Path) -> str:
    with reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    with reading(path):
        return parse_json(path.read_bytes())


def parse_json(text: str | bytes) -> Any:
    """JSON, also after a word processor or a chat program has curled its quotes. Raises JSONDecodeError."""
    try:
        return json.loads(text)
    except RecursionError:
        raise json.JSONDecodeError("It is nested too deeply", "", 0) from None
    except json.JSONDecodeError as error:
        if (straightened := error.doc.translate(_TYPOGRAPHY)) == error.doc:
            raise
        return parse_json(straightened)
    except UnicodeDecodeError:
        raise
    except ValueError:
        raise json.JSONDecodeError("It holds a number with thousands of digits", "", 0) from None


def is_saved_call(text: str) -> bool:
    """Whether this is meant as a saved call, in whichever order a tool has put its members."""
    names_format = re.match(r'\s*{\s*["“]format["”]', text) or (
        re.match(r'\s*{\s*["“]', text) and re.search(r'["“]scatterlab-call["”]', text) and '"cells"' not in text
    )
    return bool(names_format)


def is_model_text(text: str) -> bool:
    """Whether this is ONNX's text syntax, which opens with its versions between angle brackets, or protobuf's."""
    code = " ".join(line for line in text.lstrip("\ufeff").splitlines()[:200] if not line.lstrip().startswith("#"))
    return bool(re.match(r"\s*(<[^>]*(ir_version|opset_import)|ir_version: ?\d+\s*\w+ ?[:{])", code))
