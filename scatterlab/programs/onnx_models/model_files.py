"""Open the data files that reports come with. Nothing here runs code, unpickles, or reads outside a given folder."""

from __future__ import annotations

import contextlib
import io
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from google.protobuf import text_format

from scatterlab.calls.arguments import array_from_list, from_tensor, is_tensor
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import declared_dtype, fed_inputs
from scatterlab.graphs.weights import data_files
from scatterlab.programs.reports.text_files import TEXT_MODEL_SUFFIXES, is_model_text, read_json, read_text, reading
from scatterlab.resource_limits import check_bytes

_FEED_SUFFIXES = (".npy", ".npz", ".pb", ".json")
_MAX_MEMBERS = 10_000


def parse_model_text(name: str, text: str) -> onnx.ModelProto:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    try:
        if re.search(r"(?m)^\s*graph ?:? ?{", text):
            return open_model(onnx.load_from_string(text, format="textproto"))
        return onnx.parser.parse_model(text)
    except text_format.ParseError as error:
        raise ScatterError(f"{name}, line {error.GetLine()}, is not valid protobuf text: {error}") from None
    except (onnx.parser.ParseError, ValueError, IndexError, RuntimeError) as error:
        message = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        line = re.search(r"line: (\d+)", message)
        place = f", line {line[1]}," if line else ""
        raise ScatterError(f"{name}{place} is not valid ONNX text: {message.splitlines()[-1].rstrip('.')}.") from None


def _opening(path: Path) -> str:
    with reading(path), path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(2**14)


def _is_binary_model(path: Path) -> bool:
    return path.name.lower().endswith((".onnx", ".onnx.txt")) and not is_model_text(_opening(path))


def read_model(path: Path, store: Path) -> onnx.ModelProto:
    return open_model(path, store=store) if _is_binary_model(path) else parse_model_text(path.name, read_text(path))


def files_read(path: Path) -> Iterator[Path]:
    """A file, and those that hold its weights if it is a model. Of a folder, the files that may hold arrays."""
    yield from (file for file in _files_in(path) if holds_arrays(file)) if path.is_dir() else [path]
    if path.is_file() and _is_binary_model(path):
        yield from data_files(open_model(path, with_weights=False), path.parent)


@contextlib.contextmanager
def unpacked(path: Path) -> Iterator[list[Path]]:
    """The files of a zip, in a temporary folder."""
    with tempfile.TemporaryDirectory(prefix="scatterlab-") as folder:
        with reading(path), zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > _MAX_MEMBERS:
                raise ScatterError(f"{path.name} holds {len(members):,} files, past the limit of {_MAX_MEMBERS:,}.")
            check_bytes(f"Unpacking {path.name}", sum(member.file_size for member in members))
            for member in members:
                # Some Windows tools write backslashes.
                name = PureWindowsPath(member.filename)
                if name.anchor or ".." in name.parts:
                    raise ScatterError(f"{path.name} holds {member.filename!r}, which lies outside the archive.")
                if not member.filename.endswith(("/", "\\")):
                    member.filename = name.as_posix()
                    archive.extract(member, folder)
        yield _files_in(Path(folder))


def _files_in(folder: Path) -> list[Path]:
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [
        file for file in files if not any(part.startswith((".", "__MACOSX")) for part in file.relative_to(folder).parts)
    ]


def read_files(files: list[Path], what: str, store: Path) -> tuple[str, onnx.ModelProto, dict[str, Any]]:
    """The name of the one model among these files, the model, and its inputs. `what` is their name in an error."""
    found = [file for file in files if file.suffix.lower() in (".onnx", *TEXT_MODEL_SUFFIXES)]
    if len(found) != 1:
        listed = ", ".join(file.name for file in found) or "none"
        raise ScatterError(f"{what} must hold exactly one .onnx or .onnxtxt model, but it holds {listed}.")
    model = read_model(found[0], store)
    return found[0].name, model, _feeds_among(model, files)


def bundle_bytes(model: bytes, feeds: Mapping[str, Any]) -> bytes:
    """A zip of a model with its inputs, laid out as ONNX's own test cases are."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("model.onnx", model)
        for number, (name, array) in enumerate(feeds.items()):
            tensor = onnx.numpy_helper.from_array(np.asarray(array), name)
            archive.writestr(f"test_data_set_0/input_{number}.pb", tensor.SerializeToString())
    return content.getvalue()


def read_feeds(model: onnx.ModelProto, path: Path) -> dict[str, Any]:
    """Inputs from a .json, .npz, .npy or .pb file, or from a zip or a folder of them."""
    if path.is_dir():
        feeds = _feeds_among(model, _files_in(path))
    elif path.suffix.lower() == ".zip":
        with unpacked(path) as files:
            feeds = _feeds_among(model, files)
    else:
        feeds = {_input_for(model, name) or name: value for name, value in _arrays_in(path).items()}
    if len(fed_inputs(model)) == len(feeds) == 1 and path.suffix.lower() in (".npy", ".pb"):
        return dict(zip((entry.name for entry in fed_inputs(model)), feeds.values()))
    if not feeds:
        raise ScatterError(f"{path.name} holds no inputs of this model.")
    return feeds


def holds_arrays(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _FEED_SUFFIXES


def read_outputs(model: onnx.ModelProto, saved: Any) -> dict[str, np.ndarray]:
    """A model's expected outputs by name, from a dict, from a file of arrays, or from a folder of such files."""
    label, entries = "The baseline", {entry.name: entry for entry in model.graph.output}
    if isinstance(saved, str | os.PathLike):
        label, path = Path(saved).name, Path(saved)
        files = [each for each in _files_in(path) if holds_arrays(each)] if path.is_dir() else [path]
        # A folder may hold the inputs too, as ONNX's own test cases do.
        files = [each for each in files if not (path.is_dir() and _input_for(model, each.stem))]
        saved = {key: array for file in reversed(files) for key, array in _arrays_in(file).items()}
    refuse(None if isinstance(saved, Mapping) else "Saved outputs are a dict of arrays by name, or a file of them.")
    names = {key: _name_among(list(entries), list(entries), str(key), "output|arr") for key in saved}
    if len(entries) == len(saved) == 1:
        names = dict(zip(saved, entries))
    strays = [str(key) for key, name in names.items() if name is None and not _input_for(model, str(key))]
    if strays or not any(names.values()):
        held = ", ".join(strays or saved) or "nothing"
        raise ScatterError(
            f"{label} should hold the outputs {', '.join(entries)}, but holds {held}: "
            "name each array after its output, or number them from output_0."
        )
    outputs = {}
    for key, name in ((key, name) for key, name in names.items() if name):
        value = from_tensor(saved[key]) if is_tensor(saved[key]) else saved[key]
        is_array = isinstance(value, np.ndarray)
        # Runtimes give strings as objects.
        value = value.astype(object) if is_array and value.dtype.kind == "U" else value
        outputs[name] = value if is_array else array_from_list(name, value, "source", declared_dtype(entries[name]))
    return outputs


def _feeds_among(model: onnx.ModelProto, files: list[Path]) -> dict[str, Any]:
    """Expected outputs and unrelated files are passed over. Arrays that might be misnamed inputs are not."""
    feeds: dict[str, Any] = {}
    sources: dict[str, Path] = {}
    strays = {}
    for file in files:
        for key, value in _arrays_perhaps_in(model, file).items():
            name = _input_for(model, key) or (_input_for(model, file.stem) if file.suffix == ".pb" else None)
            if name is None:
                if file.suffix != ".json" and not _is_about_outputs(f"{file.stem} {key}"):
                    strays[key] = value
            elif name not in sources:
                feeds[name], sources[name] = value, file
            # Of ONNX's test_data_set_N folders, the first is used.
            elif not _is_in_data_set(file):
                raise ScatterError(f"Both {sources[name].name} and {file.name} hold the input {name!r}. Keep one.")
    missing = [entry.name for entry in fed_inputs(model) if entry.name not in feeds]
    if len(strays) == len(missing) == 1 and not feeds:
        return dict(zip(missing, strays.values()))
    if strays and missing:
        raise ScatterError(
            f"No input is named {', '.join(strays)}, and {', '.join(missing)} got no values: "
            "name each array after its input, or number them from input_0."
        )
    for file in files if missing else ():
        is_model = file.suffix.lower() in (".onnx", ".py", ".data", *TEXT_MODEL_SUFFIXES)
        looks_like_inputs = re.search("(?i)input|feed", file.stem) or _input_for(model, file.stem) in missing
        if looks_like_inputs and not is_model and file not in sources.values() and not _is_in_data_set(file):
            raise ScatterError(
                f"{file.name} looks like inputs, but gave no values for {', '.join(missing)}: "
                f"save them as {', '.join(_FEED_SUFFIXES)}, each under its input's name."
            )
    return feeds


def _is_about_outputs(name: str) -> bool:
    return bool(re.search(r"(?i)(?<![a-z])(out|expect|result|ref)", name))


def _is_in_data_set(file: Path) -> bool:
    return file.parent.name.startswith("test_data_set_")


def _arrays_perhaps_in(model: onnx.ModelProto, file: Path) -> dict[str, Any]:
    """A .json or .pb file may be something else altogether, unless its name says that it holds inputs."""
    try:
        return _arrays_in(file) if file.suffix.lower() in _FEED_SUFFIXES else {}
    except ScatterError:
        if (
            file.suffix.lower() in (".npy", ".npz")
            or _input_for(model, file.stem)
            or re.search("(?i)input|feed", file.stem)
        ):
            raise
        return {}


def _input_for(model: onnx.ModelProto, key: str) -> str | None:
    names, fed = ([entry.name for entry in each] for each in (model.graph.input, fed_inputs(model)))
    return _name_among(names, fed, key, "input|arr")


def _name_among(names: list[str], numbered: list[str], key: str, prefixes: str) -> str | None:
    """By name, by the name as a file system lets it be spelled, or by position."""
    if key in names:
        return key
    for name in names:
        if re.sub(r"\W", "_", name).lower() == re.sub(r"\W", "_", key).lower():
            return name
    position = re.fullmatch(rf"(?:{prefixes})_?(\d+)", key)
    return numbered[int(position[1])] if position and int(position[1]) < len(numbered) else None


def _arrays_in(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix == ".npz":
        with reading(path), zipfile.ZipFile(path) as archive:
            check_bytes(f"Unpacking {path.name}", sum(member.file_size for member in archive.infolist()))
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    if suffix == ".json":
        document = read_json(path)
        return document if isinstance(document, dict) else {path.stem: document}
    with reading(path):
        if suffix == ".npy":
            # Mapping the file first refuses a header that claims more than the file holds.
            return {path.stem: np.array(np.load(path, mmap_mode="r", allow_pickle=False))}
        if suffix == ".pb":
            tensor = onnx.load_tensor_from_string(path.read_bytes())
            if tensor.data_location == onnx.TensorProto.EXTERNAL:
                raise ValueError("its values lie in another file")
            return {tensor.name or path.stem: onnx.numpy_helper.to_array(tensor)}
    raise ScatterError(f"{path.name} cannot hold a model's inputs: use {', '.join(_FEED_SUFFIXES)} or a zip of them.")
