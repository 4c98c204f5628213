"""Export a Call or a Program with any of the three exporters."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.call import Call, definition_of, writes_of
from scatterlab.calls.rules import axis_of, choice_problem
from scatterlab.calls.storage import call_to_json
from scatterlab.errors import RouteError, ScatterError, UnavailableError, UnsupportedError, refuse
from scatterlab.exporters import dynamo, own, torchscript
from scatterlab.exporters.exported import Dynamic, Exported, Request
from scatterlab.exporters.exporter import Exporter
from scatterlab.exporters.naming import is_for_torch_before, need_of_exporter, plain_name, releases_in
from scatterlab.graphs.protos import name_nodes
from scatterlab.releases.environments import Environment, Need, environment_for
from scatterlab.workers import pool
from scatterlab.workers.waiting import waiting_for
from scatterlab.workers.worker import Role

EXPORTERS = {each.name: each for each in (own.EXPORTER, dynamo.EXPORTER, torchscript.EXPORTER, own.TABLE)}
EXPORTER_NAMES = tuple(name for name, exporter in EXPORTERS.items() if exporter.listed)
TORCH_WORKER = Role("scatterlab.exporters.torch_export", slow=True)


def exporter_named(name: str | None) -> Exporter:
    return EXPORTERS[plain_name(str(name))]


def exporter_problem(name: Any) -> str | None:
    """What is wrong with a name that a user gave, if anything."""
    if problem := choice_problem("exporter", plain_name(name) if isinstance(name, str) else name, EXPORTER_NAMES):
        return problem
    exporter, named = exporter_named(name), [release.package for release in releases_in(name)]
    if not set(named) <= set(exporter.packages) or len(set(named)) < len(named):
        forms = "dynamo@2.6, dynamo@2.6+onnxscript@0.2, dynamo+onnxscript@0.6 or torchscript@2.1"
        return f"The exporter {name!r} names a release that {exporter.name} does not take. Write it as in {forms}."
    return None


def checked_need(name: str | None) -> Need | None:
    """What an environment must hold for this exporter. Nothing is installed for one that its release lacks."""
    if name and is_for_torch_before(name, oldest := exporter_named(name).oldest_torch):
        raise UnavailableError(f"{name} cannot run: torch.onnx.export has had this exporter only since torch {oldest}.")
    return need_of_exporter(name)


def require_exporter(name: str | None) -> None:
    """Raises if this exporter's releases do not work together, which is no fault of the subject or of either."""
    if (need := checked_need(name)) and (cause := _why_nothing_exports(str(name), environment_for(need))):
        raise UnavailableError(
            f"{name} cannot export even a Linear layer, so its releases do not suit each other. {cause}"
        )


@functools.lru_cache(maxsize=256)
def _why_nothing_exports(name: str, environment: Environment) -> str | None:
    try:
        pool.call(environment.hosting(TORCH_WORKER), "export_trial", {"exporter": name})
    except RouteError as error:
        return str(error)
    return None


class Exportable(abc.ABC):
    """A subject other than a Call."""

    @abc.abstractmethod
    def _export(self, request: Request) -> Exported: ...


def export(
    subject: Call | Exportable,
    *,
    exporter: str = "scatterlab",
    opset: int = 18,
    dynamic: Dynamic = False,
    constants: Iterable[str] = (),
    optimize: bool = True,
    lowering: str | None = None,
) -> Exported:
    """Export a Call or a Program to ONNX.

    Args:
        subject: What to export.
        exporter: "scatterlab" for our own lowering, or "dynamo" or "torchscript" for torch's exporters, unpatched.
            Those two may name a release of torch, which is installed on first use, as in "dynamo@2.6".
        opset: The version of ONNX's operators to use.
        dynamic: True frees every size, except an axis that broadcasts in the example. `{input: axes}` frees only those.
        constants: The arrays to fix in the graph. The others become its inputs.
        optimize: Whether torch's exporters run their optimizers.
        lowering: How our exporter writes index_put and setitem: "elements" uses flat offsets with ScatterElements,
            and "nd" uses Transpose with ScatterND.

    Example:
        >>> sl.export(sl.scatter_add([0.0, 0.0], 0, [1], [5, 6]))
        Exported(scatterlab, opset 18: Slice, ScatterElements)
    """
    request = Request(exporter, opset, dynamic, names_in(constants), optimize, lowering)
    return export_checked(subject, checked_request(subject, request))


def names_in(constants: Iterable[str]) -> tuple[str, ...]:
    return (constants,) if isinstance(constants, str) else tuple(constants)


def checked_request(subject: Any, request: Request) -> Request:
    if not isinstance(subject, Call | Exportable):
        raise ScatterError(f"Expected a Call or a Program, but got a {type(subject).__name__}.")
    if not isinstance(request.opset, int | np.integer):
        raise ScatterError(f"opset is {request.opset!r}, but must be a whole number such as 18.")
    refuse(
        exporter_problem(request.exporter) if request.exporter or isinstance(subject, Call) else None,
        choice_problem("lowering", request.lowering, (None, "elements", "nd")),
    )
    dynamic, constants = request.dynamic, request.constants
    if isinstance(subject, Call):
        constants = tuple(name for given in constants for name in _arrays_named(subject, "constants", given))
        dynamic = dynamic and _free_axes(subject, dynamic, constants)
    return Request(request.exporter, int(request.opset), dynamic, constants, request.optimize, request.lowering)


@waiting_for("exporting")
def export_checked(subject: Call | Exportable, request: Request) -> Exported:
    """Export on a request that has been checked."""
    if not isinstance(subject, Call):
        return subject._export(request)
    if lower := exporter_named(request.exporter).lower:
        model = lower(subject, request)
    elif node := definition_of(subject).node:
        raise UnsupportedError(f'torch has no {node} to export. Use exporter="scatterlab", which gives that one node.')
    else:
        arguments = {"call": call_to_json(subject, binary=True), "request": vars(request)}
        need = checked_need(request.exporter)
        role = environment_for(need).hosting(TORCH_WORKER) if need else TORCH_WORKER
        model = onnx.load_from_string(pool.call(role, "export_call", arguments))
        name_nodes(model)
    arrays = subject.arrays
    feeds = {entry.name: arrays[entry.name] for entry in model.graph.input if entry.name in arrays}
    return Exported(model, feeds, request=request, call=subject)


def _arrays_named(call: Call, option: str, given: str) -> list[str]:
    """A tuple's name stands for all of its members."""
    names = [name for name in call.arrays if given in (name, name.rpartition("_")[0] if name[-1].isdigit() else name)]
    if not names and given not in call.arguments:
        raise ScatterError(f"{option} names {given!r}, but the arrays of this call are {', '.join(call.arrays)}.")
    return names


def _free_axes(call: Call, dynamic: Dynamic, constants: tuple[str, ...]) -> dict[str, list[int]]:
    arrays = call.arrays
    if isinstance(dynamic, Mapping):
        free: dict[str, list[int]] = {}
        for given, axes in dynamic.items():
            for name in _arrays_named(call, "dynamic", given):
                refuse(f"{name} is a constant, so its sizes cannot be dynamic." if name in constants else None)
                listed = map(operator.index, axes) if isinstance(axes, Iterable) else [operator.index(axes)]
                free[name] = [axis_of(f"An axis in dynamic[{given!r}]", a, arrays[name].ndim, name) for a in listed]
        return free
    stretched = {} if call.problems else writes_of(call).broadcasts

    def broadcasts(name: str, axis: int) -> bool:
        shape, target = arrays[name].shape, stretched.get(name)
        from_end = len(shape) - axis
        return target is not None and shape[axis] == 1 and (from_end > len(target) or target[-from_end] != 1)

    inputs = [name for name in arrays if name not in constants]
    return {name: [axis for axis in range(arrays[name].ndim) if not broadcasts(name, axis)] for name in inputs}
