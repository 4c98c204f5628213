"""Export a Call or a Program with any of the three exporters."""

from __future__ import annotations

import abc
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, definition_of, writes_of
from scatterlab.calls.rules import axis_of, choice_problem
from scatterlab.calls.storage import call_to_json
from scatterlab.errors import RouteError, ScatterError, UnsupportedError, refuse
from scatterlab.exporters.exported import Dynamic, Exported, Request
from scatterlab.exporters.graph import Graph
from scatterlab.exporters.lowerings.table import LOWERINGS, WITH_CHOICE, lowest_opset, single_node
from scatterlab.exporters.protobuf import build_model
from scatterlab.providers.models import name_nodes
from scatterlab.workers import pool
from scatterlab.workers.worker import Role

EXPORTERS = ("scatterlab", "dynamo", "torchscript")
OPSETS = tuple(range(11, onnx.defs.onnx_opset_version() + 1))
TORCH_WORKER = Role("scatterlab.exporters.torch_worker", slow=True)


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
    """Export to ONNX with "scatterlab", "dynamo" or "torchscript". The last two are torch's own, unpatched.

    Arrays are graph inputs unless named in `constants`. `dynamic=True` fixes the ranks and frees every size, except an
    axis that broadcasts in the example, and `{input: axes}` frees only those. `optimize` switches the optimizer of
    torch's exporters. For our index_put and setitem, `lowering` is "elements" (flat offsets with ScatterElements) or
    "nd" (Transpose with ScatterND).
    """
    names = (constants,) if isinstance(constants, str) else tuple(constants)
    return carry_out(subject, checked_request(subject, Request(exporter, opset, dynamic, names, optimize, lowering)))


def checked_request(subject: Any, request: Request) -> Request:
    if not isinstance(subject, Call | Exportable):
        raise ScatterError(f"Expected a Call or a Program, but got a {type(subject).__name__}.")
    if not isinstance(request.opset, int | np.integer):
        raise ScatterError(f"opset is {request.opset!r}, but must be a whole number such as 18.")
    refuse(
        choice_problem("exporter", request.exporter, EXPORTERS)
        if request.exporter or isinstance(subject, Call)
        else None,
        choice_problem("lowering", request.lowering, (None, "elements", "nd")),
    )
    dynamic, constants = request.dynamic, request.constants
    if isinstance(subject, Call):
        constants = tuple(name for given in constants for name in _arrays_named(subject, "constants", given))
        dynamic = dynamic and _free_axes(subject, dynamic, constants)
    return Request(request.exporter, int(request.opset), dynamic, constants, request.optimize, request.lowering)


def carry_out(subject: Call | Exportable, request: Request) -> Exported:
    """Export on a request that has been checked."""
    if not isinstance(subject, Call):
        return subject._export(request)
    if request.exporter == "scatterlab":
        model = _lower(subject, request)
    elif node := definition_of(subject).node:
        raise UnsupportedError(f'torch has no {node} to export. Use exporter="scatterlab", which gives that one node.')
    else:
        arguments = {"call": call_to_json(subject, binary=True), "request": vars(request)}
        model = onnx.load_from_string(pool.call(TORCH_WORKER, "export_call", arguments))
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


def _lower(call: Call, request: Request) -> onnx.ModelProto:
    lowest, need = lowest_opset(call)
    if request.opset < lowest:
        raise UnsupportedError(f"Opset {request.opset} has no {need}. The lowest opset that works is {lowest}.")
    if request.opset > OPSETS[-1]:
        raise UnsupportedError(
            f"Opset {request.opset} is past the newest that onnx {onnx.__version__} knows, {OPSETS[-1]}."
        )
    graph, inputs = Graph(request.opset), []
    free: Any = request.dynamic or {}

    def declare(name: str, array: np.ndarray) -> Any:
        if name in request.constants:
            return graph.constant(array, name)
        shape = [None if axis in free.get(name, ()) else size for axis, size in enumerate(array.shape)]
        inputs.append(graph.input(name, array.dtype, shape))
        return inputs[-1]

    arguments = map_arrays(call.arguments, declare)
    if call.operation in WITH_CHOICE:
        arguments["lowering"] = request.lowering
    try:
        node = definition_of(call).node
        result = single_node(graph, node, arguments) if node else LOWERINGS[call.operation](graph, **arguments)
    except Exception:
        if not call.problems:
            raise
        raise RouteError("No graph can express this call.", *call.problems) from None
    return build_model(call.operation, inputs, result, request.opset)
