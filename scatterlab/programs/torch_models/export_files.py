"""Take what torch exported, without ever holding a second copy of a large model's weights."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx

from scatterlab.graphs.loading import open_model
from scatterlab.graphs.weights import LEAST_STORED_ELEMENTS, stored, writing_to


@contextlib.contextmanager
def scratch_file(store: Path) -> Iterator[Path]:
    """A path for a model. Whatever is written there or beside it is deleted afterwards."""
    with writing_to(store):
        scratch = tempfile.TemporaryDirectory(dir=store)
    with scratch as folder:
        yield Path(folder, "model.onnx")


def exported_proto(program: Any, file: io.BytesIO | str | os.PathLike[str], store: Path) -> onnx.ModelProto:
    """`program` is what torch.onnx.export returned. The TorchScript exporter returns None, and fills `file`."""
    if program is None:
        if isinstance(file, io.BytesIO):
            return stored(onnx.load_from_string(file.getvalue()), store)
        return open_model(file, store=store)
    if _stored_elements(program) < LEAST_STORED_ELEMENTS:
        return stored(program.model_proto, store)
    with scratch_file(store) as path:
        with writing_to(store):
            program.save(path, external_data=True)
        return open_model(path, store=store)


def _stored_elements(program: Any) -> int:
    # Before torch 2.5 a program is only its model_proto.
    initializers = program.model.graph.initializers.values() if hasattr(program, "model") else ()
    return sum(value.const_value.size for value in initializers if value.const_value is not None)
