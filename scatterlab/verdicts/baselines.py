"""The user's own reference for an ONNX model: a torch module, another ONNX model, or saved outputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.call import Call
from scatterlab.dtypes import cast, is_float
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.altering import with_fixed_draws
from scatterlab.graphs.draws import distribution_of, random_nodes
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Feeds
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import declared_dtype, declared_shape, fed_inputs, name_nodes
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import is_scatter
from scatterlab.graphs.scopes import compared_constants, dtypes_in, nodes_that_run
from scatterlab.graphs.weights import Store
from scatterlab.programs.onnx_models.evaluating import altered_outputs, evaluate
from scatterlab.programs.onnx_models.model_files import holds_arrays, read_model, read_outputs
from scatterlab.programs.onnx_models.onnx_program import OnnxProgram
from scatterlab.programs.opening import capture, is_data, load
from scatterlab.programs.program import Alteration
from scatterlab.programs.torch_models.torch_program import TorchProgram

#: By the model's names for its outputs. One that the baseline lacks is judged against ONNX's evaluator.
Answers = dict[str, Any]


@dataclass(frozen=True)
class BaselineRun:
    outputs: Answers
    #: The calls of each of the baseline's `scatters`.
    calls: dict[str, list[Call]] = field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    name: str
    #: Raises if it has no answer for these inputs.
    run: Callable[[Feeds], BaselineRun]
    #: The same with an alteration, or None if it cannot be altered.
    altered: Callable[[Feeds, Alteration], Answers | None] | None = None
    #: The dtypes that it computes in, and the distribution of each of its random draws.
    dtypes: Sequence[str] = ()
    draws: Sequence[str] = ()
    #: The numbers that it compares values with.
    compared: Sequence[float] = ()
    #: The labels of the scatters that it has and the model lacks. A pass must have seen each of them write.
    scatters: Sequence[str] = ()
    notes: Sequence[str] = ()


def baseline_for(model: OnnxProgram, given: Any, examples: list[Feeds]) -> Baseline:
    """`examples` are the inputs that the user gave, to which saved outputs belong in turn."""
    if isinstance(given, Mapping | list | tuple) or (
        isinstance(given, str | os.PathLike) and holds_arrays(Path(given))
    ):
        return _saved_baseline(model, given if isinstance(given, list | tuple) else [given], examples)
    name, store = "the baseline model", Store()
    if isinstance(given, str | os.PathLike):
        path, name = Path(given), Path(given).name
        refuse(None if is_data(path) else f"The baseline {name} is neither an ONNX model nor saved outputs.")
        given = load(path) if path.suffix.lower() == ".zip" else Runnable(read_model(path, store.folder), {})
    if isinstance(given, onnx.ModelProto):
        given = Runnable(open_model(given, store=store.folder), {})
    if isinstance(given, OnnxProgram | Runnable):
        return _onnx_baseline(model, given.runnable if isinstance(given, OnnxProgram) else given, name)
    inputs = [entry.name for entry in fed_inputs(model.runnable.proto)]
    if isinstance(given, type):
        raise ScatterError(f"baseline is the class {given.__name__}. Give an instance of it.")
    if callable(given):
        from scatterlab.calls.eager import to_tensor

        # A model is often converted to 16 bits, and then judged against the module that it came from.
        own = next((each.dtype for each in getattr(given, "parameters", list)() if each.is_floating_point()), None)
        tensors = [to_tensor(model.runnable.feeds[name]) for name in inputs]
        given = capture(given, tuple(each.to(own) if own and each.is_floating_point() else each for each in tensors))
    if not isinstance(given, TorchProgram):
        kinds = "a torch module, an ONNX model or saved outputs"
        raise ScatterError(f"baseline must be {kinds}, not a {type(given).__name__}.")
    if len(inputs) != len(given.eager.feeds):
        raise ScatterError(
            f"The model takes {', '.join(inputs)}, but its baseline takes {', '.join(given.eager.feeds)}."
        )
    outputs = [entry.name for entry in model.runnable.proto.graph.output]
    if len(outputs) != given.eager.output_count:
        raise ScatterError(f"The model has {len(outputs)} outputs, but its baseline gives {given.eager.output_count}.")
    refuse(None if len(set(outputs)) == len(outputs) else "The model lists an output twice, so it cannot be paired.")
    return _torch_baseline(given, dict(zip(inputs, given.eager.feeds)), outputs)


def source_baseline(model: OnnxProgram, source: TorchProgram, ends: dict[str, str]) -> Baseline:
    """The torch model behind the export that this model was changed from. `ends` gives that export's names."""
    names = {entry.name: source.own_name(ends[entry.name]) for entry in fed_inputs(model.runnable.proto)}
    renamed = {old: new for new, old in ends.items()}
    outputs = [renamed.get(entry.name, "") for entry in onnx.load_from_string(source.step["model"]).graph.output]
    return _torch_baseline(source, names, outputs)


def _torch_baseline(program: TorchProgram, names: dict[str, str], outputs: list[str]) -> Baseline:
    own = program.eager.feeds

    def given(feeds: Feeds) -> Feeds:
        return own | {ours: cast(feeds[theirs], own[ours].dtype) for theirs, ours in names.items() if ours in own}

    def run(feeds: Feeds) -> BaselineRun:
        eager = program.expect(given(feeds))
        refuse("It draws random numbers that cannot be given to both sides." if eager.is_random else None)
        return BaselineRun(dict(zip(outputs, eager.outputs or ())))

    def altered(feeds: Feeds, alteration: Alteration) -> Answers:
        return dict(zip(outputs, program.ask("rerun", {"feeds": given(feeds), "alteration": alteration})))

    return Baseline("torch eager", run, altered, program.dtypes, program.eager.draws, program.eager.compared)


def _paired(our_entries: Any, their_entries: Any, kind: str) -> dict[str, str]:
    """The model's name for each of the baseline's. They go by name where all names agree, and otherwise by position."""
    ours, theirs = (list(dict.fromkeys(entry.name for entry in side)) for side in (our_entries, their_entries))
    if set(ours) == set(theirs):
        return dict(zip(theirs, theirs))
    if len(ours) != len(theirs) or any(mine != other and mine in theirs for mine, other in zip(ours, theirs)):
        raise ScatterError(
            f"The model's {kind} are {', '.join(ours)}, but its baseline's are {', '.join(theirs)}. "
            "They can be paired neither by name nor by position."
        )
    return dict(zip(theirs, ours))


def _fixed_axes(ours: onnx.ModelProto, theirs: onnx.ModelProto, inputs: dict[str, str]) -> list[str]:
    shapes = {entry.name: declared_shape(entry) or [] for entry in fed_inputs(ours)}
    return [
        f"The baseline takes any size on axis {axis} of {inputs[entry.name]}, but the model takes only {size}."
        for entry in fed_inputs(theirs)
        for axis, (size, other) in enumerate(zip(shapes[inputs[entry.name]], declared_shape(entry) or []))
        if isinstance(size, int) and isinstance(other, str)
    ]


def _onnx_baseline(model: OnnxProgram, runnable: Runnable, name: str) -> Baseline:
    proto, ours = open_model(runnable.proto), model.runnable.proto
    name_nodes(proto)
    inputs = _paired(fed_inputs(ours), fed_inputs(proto), "inputs")
    our_names = _paired(ours.graph.output, proto.graph.output, "outputs")
    outputs = [our_names[entry.name] for entry in proto.graph.output]
    original, order = Runnable(proto, {}), [node.outputs[0].name for node in random_nodes(model.runnable.ir)]
    steady, drawing = with_fixed_draws(original, order), random_nodes(original.ir)
    draws = list(map(distribution_of, drawing))
    if len(set(draws)) < len(draws) and {node.outputs[0].name for node in drawing} != set(order):
        # Nothing tells which of its random nodes stands for which of the model's.
        draws = ["unpaired"]
    shared = {node.name for node in nodes_that_run(model.steady.ir) if is_scatter(node)}
    own = (node.name for node in nodes_that_run(steady.ir) if is_scatter(node) and node.name not in shared)
    labels = {node: f"node {node} of the baseline" for node in own}

    def on(feeds: Feeds) -> Runnable:
        # An input that has a default is given the user's value on both sides.
        names = {entry.name: entry.name for entry in proto.graph.input if entry.name in feeds} | inputs
        given = {}
        for entry in (entry for entry in proto.graph.input if entry.name in names):
            array, dtype = feeds[names[entry.name]], declared_dtype(entry)
            given[entry.name] = array if is_float(array.dtype) and not is_float(dtype) else cast(array, dtype)
        try:
            return Runnable(steady.proto, convert_feeds(proto, given))
        except ScatterError as error:
            raise ScatterError(f"The baseline does not take the model's inputs. {error}") from None

    first = evaluate(on(model.runnable.feeds))
    obstacle = first.obstacle if first.ran else None

    def run(feeds: Feeds) -> BaselineRun:
        evaluation = first if feeds is model.runnable.feeds else evaluate(on(feeds), obstacle)
        refuse(*evaluation.problems)
        refuse(None if evaluation.ran else f"{name} does not run. {evaluation.obstacle}")
        made = list(zip(evaluation.nodes, evaluation.calls))
        calls = {label: [call for node, call in made if node == own] for own, label in labels.items()}
        return BaselineRun(dict(zip(outputs, evaluation.outputs or evaluation.runtime_outputs or ())), calls)

    def altered(feeds: Feeds, alteration: Alteration) -> Answers | None:
        return None if obstacle else dict(zip(outputs, altered_outputs(on(feeds), alteration) or ()))

    place = "ONNX Runtime's CPU" if obstacle else "ONNX's evaluator"
    return Baseline(
        f"{name}, on {place}",
        run,
        altered,
        dtypes_in(original.ir),
        draws,
        compared_constants(original.ir),
        list(labels.values()),
        _fixed_axes(ours, proto, inputs),
    )


def _saved_baseline(model: OnnxProgram, saved: Sequence[Any], examples: list[Feeds]) -> Baseline:
    proto = model.runnable.proto
    refuse(
        f"Saved outputs need the inputs that gave them, but there are none for {', '.join(model.generated)}."
        if model.generated
        else None,
        None
        if len(saved) == len(examples)
        else f"Give one set of saved outputs for each set of inputs. There are {len(saved)} and {len(examples)}.",
    )
    answers = [read_outputs(proto, each) for each in saved]

    def run(feeds: Feeds) -> BaselineRun:
        """They say nothing of other inputs."""
        return BaselineRun(next((answer for given, answer in zip(examples, answers) if feeds is given), {}))

    files = [Path(each).name for each in saved if isinstance(each, str | os.PathLike)]
    name = f"the outputs in {' and '.join(dict.fromkeys(files))}" if files else "the saved outputs"
    return Baseline(name, run, dtypes=[np.asarray(each).dtype.name for each in answers[0].values()])
