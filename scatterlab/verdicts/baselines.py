"""Another model to judge an ONNX model against: a torch module, or a second ONNX model."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from scatterlab.dtypes import cast, is_float
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import declared_dtype, fed_inputs
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import Store
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.opening import capture, load
from scatterlab.programs.torch_models.torch_program import TorchProgram

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Baseline:
    name: str
    dtypes: list[str]
    #: Gives its value for each of the model's outputs that it has too, by the model's name for that output.
    outputs_for: Callable[[Feeds], dict[str, Any]]


def baseline_for(model: OnnxProgram, given: Any) -> Baseline:
    if isinstance(given, str | os.PathLike):
        path, given = given, load(given)
        refuse(None if isinstance(given, OnnxProgram) else f"The baseline {path} is not an ONNX model.")
    if isinstance(given, OnnxProgram | Runnable):
        return _onnx_baseline(model, given.runnable if isinstance(given, OnnxProgram) else given)
    if isinstance(given, onnx.ModelProto):
        store = Store()
        return _onnx_baseline(model, Runnable(open_model(given, store=store.folder), {}))
    inputs = [entry.name for entry in fed_inputs(model.runnable.proto)]
    if callable(given):
        from scatterlab.calls.eager import to_tensor

        # A model is often converted to 16 bits, and then judged against the module that it came from.
        own = next((each.dtype for each in getattr(given, "parameters", list)() if each.is_floating_point()), None)
        tensors = [to_tensor(model.runnable.feeds[name]) for name in inputs]
        given = capture(given, tuple(each.to(own) if own and each.is_floating_point() else each for each in tensors))
    if not isinstance(given, TorchProgram):
        raise ScatterError(f"baseline must be a torch module or an ONNX model, not a {type(given).__name__}.")
    if len(inputs) != len(given.eager.feeds):
        raise ScatterError(
            f"The model takes {', '.join(inputs)}, but its baseline takes {', '.join(given.eager.feeds)}."
        )
    outputs = [entry.name for entry in model.runnable.proto.graph.output]
    if len(outputs) != len(given.eager.outputs or ()):
        raise ScatterError(
            f"The model has {len(outputs)} outputs, but its baseline gives {len(given.eager.outputs or ())}."
        )
    return _torch_baseline(given, dict(zip(inputs, given.eager.feeds)), outputs)


def source_baseline(model: OnnxProgram, source: TorchProgram, ends: dict[str, str]) -> Baseline:
    """The torch model behind the export that this model was changed from. `ends` gives that export's names."""
    names = {entry.name: source.own_name(ends[entry.name]) for entry in fed_inputs(model.runnable.proto)}
    renamed = {old: new for new, old in ends.items()}
    outputs = [renamed.get(entry.name, "") for entry in onnx.load_from_string(source.step["model"]).graph.output]
    return _torch_baseline(source, names, outputs)


def _torch_baseline(program: TorchProgram, names: dict[str, str], outputs: list[str]) -> Baseline:
    def outputs_for(feeds: Feeds) -> dict[str, Any]:
        own = program.eager.feeds
        given = {ours: cast(feeds[theirs], own[ours].dtype) for theirs, ours in names.items() if ours in own}
        eager = program.run_eagerly(own | given)
        refuse(*(f"{call.origin}: {problem}" for call in eager.calls for problem in call.problems))
        refuse("It draws random numbers." if eager.is_random else None)
        return dict(zip(outputs, eager.outputs or ()))

    return Baseline("torch eager", program.dtypes, outputs_for)


def _onnx_baseline(model: OnnxProgram, runnable: Runnable) -> Baseline:
    other = runnable.proto

    def paired(ours: Any, theirs: Any, kind: str) -> dict[str, str]:
        """By name where the names agree, and otherwise by position."""
        ours, theirs = ([entry.name for entry in side] for side in (ours, theirs))
        refuse(
            None
            if len(ours) == len(theirs)
            else f"The model's {kind} are {', '.join(ours)}, but its baseline's are {', '.join(theirs)}."
        )
        return dict(zip(theirs, theirs if set(ours) == set(theirs) else ours))

    inputs = paired(fed_inputs(model.runnable.proto), fed_inputs(other), "inputs")
    outputs = paired(model.runnable.proto.graph.output, other.graph.output, "outputs")

    def program_for(feeds: Feeds) -> OnnxProgram:
        given = {entry.name: cast(feeds[inputs[entry.name]], declared_dtype(entry)) for entry in fed_inputs(other)}
        return OnnxProgram("baseline", open_model(runnable.proto), given)

    def outputs_for(feeds: Feeds) -> dict[str, Any]:
        program = program_for(feeds)
        refuse(*program.problems, program.unevaluated)
        return dict(zip(outputs.values(), program.outputs or ()))

    return Baseline("the baseline model, on ONNX's evaluator", program_for(model.runnable.feeds).dtypes, outputs_for)


def in_dtype_of(found: Any, expected: Any) -> Any:
    """A conversion may have changed the width of an output, but not whether it holds floats."""
    are_arrays = isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)
    if are_arrays and is_float(found.dtype) and is_float(expected.dtype):
        return cast(expected, found.dtype)
    return expected.astype(found.dtype) if are_arrays and found.dtype.kind == expected.dtype.kind == "i" else expected
