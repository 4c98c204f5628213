"""ONNX models on their way to a provider: opening them, naming their nodes and checking their feeds."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper

from scatterlab.calls.arguments import array_from_list, from_tensor, is_tensor
from scatterlab.calls.call import Call
from scatterlab.calls.operation import OPERATIONS
from scatterlab.errors import ScatterError, UnsupportedError, refuse
from scatterlab.files import write_file
from scatterlab.providers.weights import (
    Store,
    external_tensors,
    save_with_data,
    store_of,
    stored,
    tensors_in,
    with_weights,
)
from scatterlab.resource_limits import check_array, check_bytes

SCATTER_BUILDERS = {operation.node: name for name, operation in OPERATIONS.items() if operation.node} | {
    "Scatter": "scatter_elements"
}


@dataclass(frozen=True, eq=False, repr=False)
class Runnable:
    """A model whose nodes all have names, and the feeds to run it on."""

    #: The model, except that a large one's weights are only references to a Store. Read this wherever it will do.
    skeleton: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    #: Holding the store keeps its files.
    store: Store | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "store", store_of(self.skeleton))

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The whole model, with its weights in memory."""
        return with_weights(self.skeleton)

    @property
    def fits_one_file(self) -> bool:
        stored_bytes = sum(external_bytes(self.skeleton, self.store.folder)) if self.store else 0
        return not self.store or stored_bytes + self.skeleton.ByteSize() < onnx.checker.MAXIMUM_PROTOBUF

    @property
    def model_bytes(self) -> bytes:
        if not self.fits_one_file:
            raise UnsupportedError("This needs the model as one piece, and ONNX allows that only up to 2 GiB.")
        return (self.model if "model" in vars(self) else with_weights(self.skeleton)).SerializeToString()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. Past ONNX's limit of 2 GiB, its weights go into a second file, `path` + ".data"."""
        if self.store and not self.fits_one_file:
            save_with_data(self.skeleton, self.store.folder, Path(path))
        else:
            write_file(path, self.model_bytes)

    @cached_property
    def opset(self) -> int:
        return opset_of(self.skeleton)


def opset_of(model: onnx.ModelProto | onnx.FunctionProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)


def graphs_in(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[Any]:
    """The graph and its subgraphs, at any depth."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type in (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS):
                for subgraph in attribute.graphs or [attribute.g]:
                    yield from graphs_in(subgraph)


def nodes_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for root in (model.graph, *model.functions):
        for graph in graphs_in(root):
            yield from graph.node


def name_nodes(model: onnx.ModelProto) -> None:
    """Give each node a name of its own, in place. Runtimes report placement by name."""
    given, taken = {node.name for node in nodes_in(model)}, {""}
    for number, node in enumerate(nodes_in(model)):
        if node.name in taken:
            node.name = f"{node.op_type}_{number}"
            while node.name in given:
                node.name += "_"
        taken.add(node.name)


def open_model(
    source: onnx.ModelProto | str | os.PathLike[str], *, with_weights: bool = True, store: Path | None = None
) -> onnx.ModelProto:
    """A copy of a model, or the model in a file with its external data, which must lie inside the file's folder.

    With the folder of a `store`, a large model's weights go there, and this gives its skeleton.
    """
    if isinstance(source, onnx.ModelProto):
        model = onnx.ModelProto()
        model.CopyFrom(source)
        return stored(model, store)
    if not isinstance(source, str | os.PathLike):
        raise ScatterError(f"Expected an export, an onnx.ModelProto or a path, but got a {type(source).__name__}.")
    path = Path(source)
    try:
        check_bytes(path.name, path.stat().st_size)
        model = onnx.load_from_string(path.read_bytes())
        if not model.graph.output:
            raise ValueError("it has no graph with outputs")
        check_element_types(model, path.name)
        weight_bytes = sum(external_bytes(model, path.parent))
        if with_weights and store is None:
            check_bytes(f"The external data of {path.name}", weight_bytes)
        return stored(model, store, path.parent) if with_weights else model
    except ScatterError:
        raise
    except OSError as error:
        raise ScatterError(f"{error.filename or path} cannot be read: {error.strerror or error}.") from None
    except Exception as error:
        raise ScatterError(f"{path.name} cannot be opened as an ONNX model: {str(error).rstrip('.')}.") from None


def check_element_types(model: onnx.ModelProto, name: str) -> None:
    graphs = list(graphs_in(model.graph))
    values = [entry for graph in graphs for entry in (*graph.input, *graph.output, *graph.value_info)]
    typed = [(entry.name, entry.type.tensor_type.elem_type) for entry in values]
    typed += [(tensor.name, tensor.data_type) for tensor in tensors_in(model)]
    casts = (node for node in nodes_in(model) if node.op_type == "Cast" and not node.domain)
    typed += [("".join(node.output), entry.i) for node in casts for entry in node.attribute if entry.name == "to"]
    known = set(onnx.TensorProto.DataType.values())
    for value, code in typed:
        if code not in known:
            raise ScatterError(
                f"In {name}, {value!r} has element type {code}, which onnx {onnx.__version__} does not know. "
                "The model is damaged, or needs a newer onnx."
            )


def external_bytes(model: onnx.ModelProto, folder: Path) -> Iterator[int]:
    for tensor in external_tensors(model):
        place = external_data_helper.ExternalDataInfo(tensor)
        file = (folder / place.location).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise ValueError(f"its external data {place.location!r} lies outside the model's folder")
        size, start = file.stat().st_size, place.offset or 0
        end = start + (place.length or _least_bytes(tensor))
        if end > size:
            raise ValueError(
                f"its external data {place.location!r} is cut short, at {size:,} bytes, "
                f"and the tensor {tensor.name!r} needs {end:,}"
            )
        yield place.length or size - start


def _least_bytes(tensor: onnx.TensorProto) -> int:
    """Some of the types that NumPy keeps in one byte are packed in a file, up to four to a byte."""
    dtype, count = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type), math.prod(tensor.dims)
    return count // 4 if dtype.itemsize == 1 and dtype.kind not in "biu" else count * dtype.itemsize


def fed_inputs(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    """The inputs that have no initializer to fall back on."""
    initialized = {tensor.name for tensor in model.graph.initializer}
    return [entry for entry in model.graph.input if entry.name not in initialized]


def declared_dtype(entry: onnx.ValueInfoProto) -> np.dtype:
    if not entry.type.tensor_type.elem_type:
        raise ScatterError(f"The input {entry.name!r} is not a tensor, and only tensors can be fed.")
    return onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)


def declared_shape(entry: onnx.ValueInfoProto) -> list[int | str] | None:
    """Each size, or its symbol, or "?". None where even the rank is open."""
    if not entry.type.tensor_type.HasField("shape"):
        return None
    sizes = entry.type.tensor_type.shape.dim
    return [s.dim_value if s.HasField("dim_value") and s.dim_value >= 0 else s.dim_param or "?" for s in sizes]


def convert_feeds(model: onnx.ModelProto, feeds: Mapping[str, Any], *, partial: bool = False) -> dict[str, np.ndarray]:
    """Arrays for a model's inputs. A list takes its input's dtype."""
    inputs = {entry.name: entry for entry in model.graph.input}
    if not isinstance(feeds, Mapping):
        raise ScatterError(f"feeds must map input names to arrays. The inputs are {', '.join(inputs)}.")
    unknown = [name for name in feeds if name not in inputs]
    missing = [] if partial else [entry.name for entry in fed_inputs(model) if entry.name not in feeds]
    refuse(
        *(f"The model has no input {name!r}. Its inputs are {', '.join(inputs)}." for name in unknown),
        f"feeds lacks {', '.join(missing)}. Give an array for each input." if missing else None,
    )
    return {name: _convert_feed(inputs[name], value) for name, value in feeds.items()}


def _convert_feed(entry: onnx.ValueInfoProto, value: Any) -> np.ndarray:
    name, dtype, shape = entry.name, declared_dtype(entry), declared_shape(entry)
    array = from_tensor(value) if is_tensor(value) else value
    if not isinstance(array, np.ndarray):
        array = np.array(value, object) if dtype.kind == "O" else array_from_list(name, value, "source", dtype)
        # An empty list cannot show the sizes after its first 0.
        if array.size == 0 and shape and len(shape) > array.ndim:
            array = array.reshape([*array.shape, *(s if isinstance(s, int) else 0 for s in shape[array.ndim :])])
    check_array(name, array.shape, array.itemsize)
    if array.dtype.newbyteorder("=") != dtype and dtype.kind != "O":
        raise ScatterError(f"The feed {name!r} has dtype {array.dtype}, but the model takes {dtype}. Cast it.")
    if shape is not None and (
        len(shape) != array.ndim
        or any(isinstance(size, int) and size != given for size, given in zip(shape, array.shape))
    ):
        raise ScatterError(f"The feed {name!r} has shape {list(array.shape)}, but the model takes {shape}.")
    return array.astype(dtype, copy=False)


def call_from_node(node: onnx.NodeProto, inputs: Sequence[np.ndarray | None]) -> Call:
    """A scatter node with its inputs, as a Call that may break its rules."""
    values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    attributes = {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}
    arrays = [None if array is None else np.asarray(array) for array in inputs]
    return OPERATIONS[SCATTER_BUILDERS[node.op_type]].builder(*arrays, **attributes, check=False)
