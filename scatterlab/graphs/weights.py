"""Keep a large model's weights in a scratch folder, so that only its graph is copied and sent to workers.

What remains is an ordinary ONNX model with external data. A runtime opens it from a file that lies beside the weights.
The weights are copied there, because the user's own files may change or go away while a Program is still in use.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
import shutil
import sys
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data

from scatterlab.errors import ScatterError
from scatterlab.files import replacing
from scatterlab.janitor import NO_PROCESS, tell_janitor

#: A model whose large tensors have fewer elements than this in all stays whole.
LEAST_STORED_ELEMENTS = 2**22
#: Shape inference must be able to read small tensors, so they stay in the model.
_MIN_TENSOR_ELEMENTS = 2**12
#: A runtime may use external data where it lies in the file, so each tensor starts at a multiple of this.
_ALIGNMENT = 64
_CHUNK_BYTES = 2**24

#: A file, where a tensor starts in it, and its length.
_Extent = tuple[Path, int, int]

_stores: weakref.WeakValueDictionary[str, Store] = weakref.WeakValueDictionary()


class Store:
    """A folder of weights, which is deleted when nothing holds this any more. It is made on first use."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.gettempdir(), f"scatterlab-{uuid.uuid4().hex}")
        _stores[self.folder.name] = self
        tell_janitor(str(self.folder), NO_PROCESS)
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)


def tensors_in(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """The initializers and the attributes' tensors, at any depth."""
    graphs: list[Any] = [model.graph, *model.functions]
    for graph in graphs:
        yield from getattr(graph, "initializer", ())
        for entry in (entry for node in graph.node for entry in node.attribute):
            yield from [entry.t] if entry.HasField("t") else entry.tensors
            graphs += [entry.g] if entry.HasField("g") else entry.graphs


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    return filter(uses_external_data, tensors_in(model))


def data_files(model: onnx.ModelProto, folder: Path) -> set[Path]:
    return {folder / ExternalDataInfo(tensor).location for tensor in external_tensors(model)}


def _is_large(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) >= _MIN_TENSOR_ELEMENTS and tensor.data_type != tensor.STRING


def is_heavy(model: onnx.ModelProto) -> bool:
    return sum(math.prod(tensor.dims) for tensor in filter(_is_large, tensors_in(model))) >= LEAST_STORED_ELEMENTS


def store_of(proto: onnx.ModelProto) -> Store | None:
    """The store that this process keeps the model's weights in, if there is one."""
    first = next(external_tensors(proto), None) if _stores else None
    return None if first is None else _stores.get(ExternalDataInfo(first).location.partition(".")[0])


def stored(model: onnx.ModelProto, folder: Path | None, source: Path | None = None) -> onnx.ModelProto:
    """The model with its weights in a store's `folder`, if it is heavy and there is one. The given model is used up.

    `source` is the folder of the model's own external data. Without it, such references are left as they are.
    """
    keeps_all = folder is None or not is_heavy(model)
    for tensor in tensors_in(model) if source or not keeps_all else ():
        is_external = uses_external_data(tensor)
        if folder is None or keeps_all or not _is_large(tensor):
            if is_external and source:
                _load(tensor, source)
        elif not is_external:
            content = tensor.raw_data or _as_raw(tensor)
            _put(tensor, hashlib.sha256(content).hexdigest(), [content], folder)
        elif source:
            extent = _extent_of(tensor, source)
            _put(tensor, _digest(extent, extent[0].stat().st_mtime_ns), _chunks(extent), folder)
    # Clearing a field frees nothing while its message lives.
    return model if keeps_all else onnx.load_from_string(model.SerializeToString())


def _extent_of(tensor: onnx.TensorProto, folder: Path) -> _Extent:
    place = ExternalDataInfo(tensor)
    path, start = folder / place.location, place.offset or 0
    return path, start, 0 if 0 in tensor.dims else place.length or path.stat().st_size - start


def _chunks(extent: _Extent) -> Iterator[bytes]:
    path, start, length = extent
    with path.open("rb") as file:
        file.seek(start)
        for done in range(0, length, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, length - done))


@functools.lru_cache(maxsize=2**14)
def _digest(extent: _Extent, modified: int) -> str:
    """A rewrite stores the same file's tensors for the old model and for the new."""
    digest = hashlib.sha256()
    for chunk in _chunks(extent):
        digest.update(chunk)
    return digest.hexdigest()


def _as_raw(tensor: onnx.TensorProto) -> bytes:
    try:
        return onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)).raw_data
    except (KeyError, TypeError, ValueError) as error:
        raise ScatterError(f"The tensor {tensor.name!r} is damaged: {error}.") from None


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    """Around writes to a store's folder, which this makes if it is not there yet."""
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        yield
    except OSError as error:
        raise ScatterError(
            f"The model's weights cannot be kept in {folder.parent}: {error.strerror}. Set TMPDIR to another folder."
        ) from None


def _put(tensor: onnx.TensorProto, digest: str, chunks: Iterable[bytes], folder: Path) -> None:
    # Named by its content, a tensor is stored once however many exports hold it.
    path = folder / f"{folder.name}.{digest[:32]}"
    with writing_to(folder):
        if not path.exists():
            draft = path.with_name(uuid.uuid4().hex)
            with draft.open("wb") as file:
                file.writelines(chunks)
            draft.replace(path)
    emptied = onnx.TensorProto(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type)
    emptied.metadata_props.extend(tensor.metadata_props)
    tensor.CopyFrom(emptied)
    _refer(tensor, path.name, 0, path.stat().st_size)


def _refer(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    tensor.data_location = tensor.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in {"location": location, "offset": offset, "length": length}.items():
        tensor.external_data.add(key=key, value=str(value))


def _load(tensor: onnx.TensorProto, folder: Path) -> None:
    load_external_data_for_tensor(tensor, str(folder.absolute()))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def with_weights(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The whole model in memory. That is the given one, if it has no stored weights."""
    store = store_of(proto)
    return proto if store is None else stored(onnx.load_from_string(proto.SerializeToString()), None, store.folder)


def array_of(tensor: onnx.TensorProto, folder: Path | None) -> np.ndarray:
    """A tensor's values. Stored ones are mapped, so they take memory only while they are being read."""
    if folder is None or not uses_external_data(tensor):
        return onnx.numpy_helper.to_array(tensor)
    dtype, path = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), folder / ExternalDataInfo(tensor).location
    if path.stat().st_size == math.prod(tensor.dims) * dtype.itemsize:
        return np.asarray(np.memmap(path, np.uint8, "c")).view(dtype).reshape(tuple(tensor.dims))
    # Several of its elements are packed into each byte.
    whole = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=path.read_bytes())
    return onnx.numpy_helper.to_array(whole)


@contextlib.contextmanager
def sendable(proto: onnx.ModelProto) -> Iterator[bytes | str]:
    """The model for a worker or for ONNX's checker: its bytes, or the path of a file that lies beside its weights."""
    store = store_of(proto)
    if store is None:
        yield proto.SerializeToString()
        return
    path = store.folder / f"{uuid.uuid4().hex}.onnx"
    path.write_bytes(proto.SerializeToString())
    try:
        yield str(path)
    finally:
        path.unlink()


def received(sent: bytes | str) -> tuple[onnx.ModelProto, Path | None]:
    """In a worker: the model that `sendable` gave, and the folder of its weights."""
    if isinstance(sent, bytes):
        return onnx.load_from_string(sent), None
    _allow_many_open_files()
    return onnx.load_from_string(Path(sent).read_bytes()), Path(sent).parent


def _allow_many_open_files() -> None:
    """Each mapped tensor keeps a file open, and a process starts with room for only 256 or 1,024 of them."""
    if sys.platform != "win32":
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if most == resource.RLIM_INFINITY:
            # macOS says that it has no limit, but refuses more than this.
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, 10_240), most))
        else:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def save_with_data(proto: onnx.ModelProto, folder: Path, path: Path) -> None:
    """Save a model whose weights lie in `folder`, with all of them beside it in `path` + ".data"."""
    model, data_path = onnx.load_from_string(proto.SerializeToString()), path.with_name(f"{path.name}.data")
    # Neither file takes the place of an older one until both are written.
    with replacing(path) as model_draft, replacing(data_path) as data_draft, data_draft.open("wb") as data:
        for tensor in external_tensors(model):
            data.write(bytes(-data.tell() % _ALIGNMENT))
            start = data.tell()
            data.writelines(_chunks(_extent_of(tensor, folder)))
            _refer(tensor, data_path.name, start, data.tell() - start)
        model_draft.write_bytes(model.SerializeToString())
