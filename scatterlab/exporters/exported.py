"""What an export is asked for, and what it gives."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call
from scatterlab.errors import ScatterError, refuse
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.protos import declared_shape
from scatterlab.graphs.runnable import Runnable
from scatterlab.markup import html_table

Dynamic = bool | Mapping[str, int | Sequence[int]]


@dataclass(frozen=True)
class Request:
    """The options of one export, as `export` describes them."""

    #: None for an ONNX model, which needs no exporter.
    exporter: str | None
    opset: int
    dynamic: Dynamic = field(default=False, hash=False)
    constants: tuple[str, ...] = ()
    optimize: bool = True
    lowering: str | None = None

    def free_axes(self, ranks: Mapping[str, int]) -> dict[str, list[int]]:
        """For each input, given by its name and its rank, the axes whose sizes are left free."""
        if self.dynamic is True:
            return {name: list(range(rank)) for name, rank in ranks.items()}
        named = self.dynamic or {}
        return {name: [int(axis) % rank for axis in np.ravel(named.get(name, ()))] for name, rank in ranks.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Exported(Runnable):
    """An ONNX model, with `feeds` for the inputs that it kept. `opset` is the one that it really has."""

    request: Request = field(kw_only=True)
    #: The call that was exported. None for a Program.
    call: Call | None = field(default=None, kw_only=True)

    @property
    def exporter(self) -> str | None:
        return self.request.exporter

    def feeds_for(self, call: Call) -> dict[str, np.ndarray]:
        """Feeds that rerun this model on another call, which may differ only in what the export left free."""
        if self.call is None or not isinstance(call, Call):
            raise ScatterError("feeds_for takes a Call, on the export of a Call. Pass feeds to sl.run by name instead.")
        if call.operation != self.call.operation:
            raise ScatterError(f"This is an export of {self.call.operation}, but the call is {call.operation}.")
        ours, theirs = (map_arrays(each.arguments, lambda name, array: name) for each in (self.call, call))
        refuse(
            *(
                f"{name} is {theirs[name]!r}, but the export fixed it at {ours[name]!r}. Export the new call instead."
                for name in ours
                if ours[name] != theirs[name] and repr(ours[name]) != repr(theirs[name])
            )
        )
        arrays, examples = call.arrays, self.call.arrays
        for name in self.request.constants:
            given, baked = arrays[name], examples[name]
            if (given.dtype, given.shape, given.tobytes()) != (baked.dtype, baked.shape, baked.tobytes()):
                raise ScatterError(f"{name} is a constant of this export, but the call has another. Export it anew.")
        if call.operation.startswith("scatter") and "index" in arrays:
            arrays["index"] = _scatter_index(call, examples["index"])
        try:
            return convert_feeds(self.proto, {name: arrays[name] for name in self.feeds})
        except ScatterError as error:
            raise ScatterError(f"{error} An export fixes dtypes and ranks, and sizes unless it is dynamic.") from None

    def __repr__(self) -> str:
        operators = [node.op_type for node in self.proto.graph.node]
        listed = ", ".join(operators) if len(operators) <= 12 else f"{len(operators)} nodes"
        asked = "" if self.opset == self.request.opset else f" although {self.request.opset} was asked for"
        return f"Exported({self.exporter or 'ONNX model'}, opset {self.opset}{asked}: {listed})"

    def _repr_html_(self) -> str:
        graph = self.proto.graph
        inputs = "; ".join(f"{entry.name} {declared_shape(entry)}" for entry in graph.input)
        rows = [(_signature(node), ", ".join(node.output), node.doc_string[:200]) for node in graph.node[:60]]
        return f"<code>{html.escape(repr(self))}</code>" + html_table(
            ("node", "gives", "why"), rows, f"Inputs: {inputs}"
        )


def _signature(node: onnx.NodeProto) -> str:
    simple = {"INT": "i", "INTS": "ints", "FLOAT": "f"}
    settings = [
        f"{entry.name}={entry.s.decode(errors='replace') if entry.s else getattr(entry, simple[kind])}"
        for entry in node.attribute
        if (kind := entry.AttributeType.Name(entry.type)) in simple or entry.s
    ]
    return f"{node.op_type}({', '.join([*node.input, *settings])})"


def _scatter_index(call: Call, example: np.ndarray) -> np.ndarray:
    """An empty index does nothing whatever its rank and dtype, so it can take the example's."""
    index = call.arrays["index"]
    if index.size or (index.ndim, index.dtype) == (example.ndim, example.dtype) or example.ndim == 0:
        return index
    return np.zeros((0,) * example.ndim, example.dtype)
