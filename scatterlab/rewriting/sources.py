"""Open a model without loading its weights, which are needed only to run it."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from scatterlab.errors import ScatterError
from scatterlab.graphs.editing import normalize
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Sizing
from scatterlab.graphs.loading import check_element_types, external_bytes, open_model
from scatterlab.graphs.protos import name_nodes
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scopes import to_ir
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.graphs.weights import Store, external_tensors, store_of, stored
from scatterlab.programs.onnx_models.model_files import read_feeds
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.opening import load


@dataclass
class Source:
    name: str
    #: Its large weights are only references, to files in `folder`.
    model: onnx.ModelProto
    #: It has the large weights that the model held itself. Each pass over the graph would otherwise copy them.
    store: Store
    path: Path | None = None
    feeds: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def has_own_files(self) -> bool:
        """Whether the model came with external data. That is left where it is, and may never be read."""
        return store_of(self.model) is None and any(external_tensors(self.model))

    @property
    def folder(self) -> str:
        if not self.has_own_files:
            return str(self.store.folder)
        return str(self.path.parent) if self.path else ""

    @cached_property
    def weight_bytes(self) -> float:
        """A ModelProto does not say in which folder its external data lies, so there is no end to what it may need."""
        return sum(external_bytes(self.model, Path(self.folder))) if self.folder else math.inf

    @property
    def has_weights(self) -> bool:
        return bool(self.folder)

    def editable(self) -> ir.Model:
        return to_ir(self.model, self.folder)

    def shapes_at(self, sizing: Sizing) -> ShapeInference:
        normalize(model := self.editable())
        return ShapeInference(model, sizing.sizes, sizing.otherwise)

    def for_running(self, model: onnx.ModelProto) -> Runnable:
        """This model or a rewrite of it, with no feeds. Its weights are copied to where a worker can open them."""
        return Runnable(
            stored(open_model(model), self.store.folder, Path(self.folder)) if self.has_own_files else model, {}
        )


def open_source(given: Any, feeds: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        source = _from_file(Path(given).absolute())
    elif isinstance(given, OnnxProgram):
        source = _from_model(given.name, open_model(given.runnable.proto), given.given_feeds)
    elif isinstance(given, Runnable):
        source = _from_model("model", open_model(given.proto), given.feeds)
    else:
        source = _from_model("model", open_model(given), {})
    if isinstance(feeds, str | os.PathLike):
        feeds = read_feeds(source.model, Path(feeds))
    source.feeds |= convert_feeds(source.model, {} if feeds is None else feeds, partial=True)
    return source


def _from_file(path: Path) -> Source:
    if path.suffix.lower() == ".onnx":
        return _from_model(path.name, open_model(path, with_weights=False), {}, path)
    program = load(path)
    if not isinstance(program, OnnxProgram):
        raise ScatterError(f"{path.name} is a saved call. Export it first: sl.export(call).model.")
    return _from_model(path.name, program.runnable.proto, program.given_feeds, path)


def _from_model(name: str, model: onnx.ModelProto, feeds: dict[str, np.ndarray], path: Path | None = None) -> Source:
    check_element_types(model, name)
    name_nodes(model)
    store = store_of(model) or Store()
    proto = model if any(external_tensors(model)) else stored(model, store.folder)
    return Source(name, proto, store, path, dict(feeds))
