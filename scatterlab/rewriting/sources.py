"""Open a model without loading its weights, which are needed only to run it."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import GUESSED_SIZES, Feeds, Sizing, dynamic_axes, generated, sizings_for
from scatterlab.graphs.loading import check_element_types, external_bytes, open_model
from scatterlab.graphs.protos import declared_dtype, declared_shape, fed_inputs, name_nodes
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scopes import to_ir
from scatterlab.graphs.variations import resized, shapes_asked_for
from scatterlab.graphs.weights import Store, external_tensors, store_of, stored
from scatterlab.programs.onnx_models.model_files import read_feeds
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.opening import load

#: A batch and any other dynamic axis are taken to have these sizes, unless the user's inputs give others.
_USUAL_SIZES = (2, 64)
#: For an input with so many dynamic axes that those would make it huge.
_SMALL_SIZES = (2, 8)
#: For a model that writes further along its first axis than the other guesses reach.
_LARGE_SIZES = (96, 96)


@dataclass
class Source:
    name: str
    #: Its large weights are only references, to files in `folder`.
    model: onnx.ModelProto
    #: It has the large weights that the model held itself. Each pass over the graph would otherwise copy them.
    store: Store
    path: Path | None = None
    feeds: dict[str, np.ndarray] = field(default_factory=dict)
    #: The shapes that the user asked for, as they gave them.
    shapes: Any = None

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

    @cached_property
    def asked_sizes(self) -> list[dict[tuple[str, int], int]]:
        """By input and axis, from the smallest shapes that were asked for to the largest."""
        if self.shapes is None:
            return []
        inputs = {entry.name: entry for entry in fed_inputs(self.model)}
        declared = {name: declared_shape(entry) or [] for name, entry in inputs.items()}
        stand_ins = {name: np.zeros([1] * len(declared[name]), declared_dtype(inputs[name])) for name in inputs}
        asked = shapes_asked_for(self.shapes, stand_ins | self.feeds, dynamic_axes(self.model))
        refuse(
            *{
                f"Axis {axis} of {name} is fixed at {fixed}, so shapes cannot give it another size.": None
                for sizes in asked
                for (name, axis), size in sizes.items()
                if isinstance(fixed := (declared[name] or {axis: size})[axis], int) and fixed != size
            }
        )
        return asked

    @property
    def is_never_empty(self) -> bool:
        """Whether the user gave feeds or shapes, and none with a size of 0."""
        sizes = [*(array.size for array in self.feeds.values()), *(self.asked_sizes[0].values() if self.shapes else ())]
        return bool(sizes) and all(sizes)

    def sizings(self) -> list[Sizing]:
        """The sizes at which a scatter is weighed and tried, the likeliest first."""
        asked = [self.sizing_for(self.asked_sizes[len(self.asked_sizes) // 2])] if self.shapes else []
        guessed = [each for guess in (*GUESSED_SIZES, _LARGE_SIZES) for each in sizings_for(self.model, {}, [guess])]
        shapes = (declared_shape(entry) or () for entry in fed_inputs(self.model))
        has_many = any(sum(isinstance(size, str) for size in shape) > 3 for shape in shapes)
        return [*asked, *sizings_for(self.model, self.feeds, [_SMALL_SIZES if has_many else _USUAL_SIZES]), *guessed]

    def sizing_for(self, sizes: dict[tuple[str, int], int]) -> Sizing:
        """Any other dynamic axis is as in the feeds, or else guessed."""
        axes, usual = dynamic_axes(self.model), sizings_for(self.model, self.feeds)[0]
        named = {symbol: sizes[place] for symbol in axes for place in axes[symbol] if place in sizes}
        is_real = all(symbol in named or axes[symbol][0][0] in self.feeds for symbol in axes)
        return Sizing(usual.sizes | named, usual.otherwise, is_real)

    @property
    def largest_shapes(self) -> dict[str, list[int]]:
        """Of each input whose every size is known, from the model, the feeds or the largest shapes asked for."""
        largest, shapes = self.asked_sizes[-1] if self.asked_sizes else {}, dict[str, Any]()
        for entry in fed_inputs(self.model):
            shape = self.feeds[entry.name].shape if entry.name in self.feeds else declared_shape(entry) or ()
            shapes[entry.name] = [largest.get((entry.name, axis), size) for axis, size in enumerate(shape)]
        return {name: shape for name, shape in shapes.items() if all(isinstance(size, int) for size in shape)}

    def largest_feeds(self) -> Iterator[Feeds]:
        """Inputs of those shapes, the likeliest to run first. There are none unless the user gave feeds or shapes."""
        if (self.feeds or self.shapes) and len(self.largest_shapes) == len(fed_inputs(self.model)):
            largest = self.asked_sizes[-1] if self.asked_sizes else {}
            for bound in (2, 1):
                yield from resized(
                    generated(self.model, self.feeds, self.sizing_for(largest), bound, "normal"), largest
                )

    def for_running(self, model: onnx.ModelProto) -> Runnable:
        """This model or a rewrite of it, with no feeds. Its weights are copied to where a worker can open them."""
        return Runnable(
            stored(open_model(model), self.store.folder, Path(self.folder)) if self.has_own_files else model, {}
        )


def open_source(given: Any, feeds: Any, shapes: Any = None) -> Source:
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
    source.shapes = shapes
    # Shapes that do not fit are refused before any work is done.
    source.shapes = shapes if source.asked_sizes else None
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
