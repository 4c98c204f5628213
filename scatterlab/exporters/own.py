"""Our own exporter. It lowers a Call directly, and reaches other code as a translation table for torch's exporter."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, definition_of
from scatterlab.errors import RouteError, UnsupportedError
from scatterlab.exporters import dynamo
from scatterlab.exporters.exported import Request
from scatterlab.exporters.graph import Graph
from scatterlab.exporters.lowerings.table import LOWERINGS, WITH_CHOICE, lowest_opset, single_node
from scatterlab.exporters.protobuf import build_model
from scatterlab.graphs.protos import OPSETS


def lower(call: Call, request: Request) -> onnx.ModelProto:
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


def _options(request: Request, free: dict[str, list[int]], any_size: Any) -> dict[str, Any]:
    from scatterlab.exporters.translation import translation_table

    table = translation_table(request.opset)
    return dynamo.EXPORTER.options(request, free, any_size) | {"custom_translation_table": table}


#: The dynamo exporter with our table, even for a Call. This is the workaround that we advise, so it is what we try.
TABLE = replace(
    dynamo.EXPORTER,
    name="table",
    tracker="scatterlab",
    options=_options,
    advice="Use scatterlab's lowerings: dynamo=True, opset_version={opset}, "
    "custom_translation_table=scatterlab.translation_table({opset}).",
    is_ours=True,
    listed=False,
    packages=(),
    oldest_torch="0",
)
EXPORTER = replace(TABLE, name="scatterlab", lower=lower, advice=None, slowness=0, listed=True)
