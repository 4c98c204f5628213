"""A model with its feeds, in the two forms that are needed: onnx-ir for us, and protobuf for a worker."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx

from scatterlab.errors import UnsupportedError
from scatterlab.files import write_file
from scatterlab.graphs.loading import external_bytes
from scatterlab.graphs.protos import opset_of
from scatterlab.graphs.weights import Store, save_with_data, store_of, with_weights

if TYPE_CHECKING:
    import onnx_ir


@dataclass(frozen=True, eq=False, repr=False)
class Runnable:
    """A model whose nodes all have names, and the feeds to run it on."""

    #: What a worker is sent. A large model's weights are external data, which lies in a Store.
    proto: onnx.ModelProto
    feeds: dict[str, np.ndarray]
    #: Holding the store keeps its files.
    store: Store | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "store", store_of(self.proto))

    @cached_property
    def ir(self) -> onnx_ir.Model:
        """The graph to read. To change it, take `editable()`."""
        return self.editable()

    def editable(self) -> onnx_ir.Model:
        # onnx-ir takes half a second to load, and a Call's export is run without it.
        from scatterlab.graphs.scopes import to_ir

        return to_ir(self.proto, self.store.folder if self.store else "")

    @cached_property
    def model(self) -> onnx.ModelProto:
        """The whole model, with its weights in memory."""
        return with_weights(self.proto)

    @property
    def skeleton(self) -> onnx.ModelProto:
        """The name under which an earlier manual showed `proto`."""
        return self.proto

    @property
    def fits_one_file(self) -> bool:
        stored_bytes = sum(external_bytes(self.proto, self.store.folder)) if self.store else 0
        return not self.store or stored_bytes + self.proto.ByteSize() < onnx.checker.MAXIMUM_PROTOBUF

    @property
    def model_bytes(self) -> bytes:
        if not self.fits_one_file:
            raise UnsupportedError("This needs the model as one piece, and ONNX allows that only up to 2 GiB.")
        return (self.model if "model" in vars(self) else with_weights(self.proto)).SerializeToString()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. Past ONNX's limit of 2 GiB, its weights go into a second file, `path` + ".data"."""
        if self.store and not self.fits_one_file:
            save_with_data(self.proto, self.store.folder, Path(path))
        else:
            write_file(path, self.model_bytes)

    @cached_property
    def opset(self) -> int:
        return opset_of(self.proto)
