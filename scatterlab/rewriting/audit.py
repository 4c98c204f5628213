"""List every scatter in a model with its risks, without any inputs."""

from __future__ import annotations

import html
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

import onnx
import onnx_ir as ir

from scatterlab.dtypes import FLOATS
from scatterlab.errors import RouteError
from scatterlab.graphs.dimensions import is_static
from scatterlab.graphs.editing import inline_functions
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.protos import SCATTER_BUILDERS
from scatterlab.graphs.scatters import attributes_of, combine_of, is_scatter
from scatterlab.graphs.scopes import producer_of, to_proto
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.graphs.weights import sendable
from scatterlab.markup import html_table, shortened, text_table
from scatterlab.providers.forecasts import Forecast, scatter_at
from scatterlab.providers.provider import Provider, kind_of, role_of, settings_of
from scatterlab.resource_limits import describe_bytes
from scatterlab.rewriting.invalid import problems_of
from scatterlab.rewriting.positions import NotFixed, OutOfRange, positions_of
from scatterlab.rewriting.sources import Source, open_source
from scatterlab.rewriting.targets import TargetProvider, TrialRun, target_named, works
from scatterlab.workers import pool

_HEADER = ("node", "operator", "dtype", "reduction", "data", "updates", "positions", "time")
_MIN_HUGE_BYTES = 2**20
_SERVING = ("Transpose", "Expand", "Reshape", "Unsqueeze", "Squeeze", "Concat", "Identity", "Cast")


@dataclass(repr=False)
class AuditRow:
    """One scatter node."""

    node: str
    operator: str
    dtype: str
    reduction: str
    #: The shapes of the data, the indices and the updates. A dynamic size is a text, and an unknown shape is None.
    sizes: dict[str, list[int | str] | None]
    #: "fixed" if they follow from constants and shapes, and otherwise "data".
    positions: str
    #: The branch, loop or function that it lies in, and the line of code that it came from, if that was recorded.
    within: str | None
    source: str | None
    risks: list[str]
    #: What the target does with such a node: a TrialRun if it ran, and otherwise a Forecast.
    target: TrialRun | Forecast | None
    #: With inputs, its share of the run time, together with the nodes that only serve it.
    share: float | None = None
    serving: list[str] = field(default_factory=list)

    def _cells(self) -> tuple[Any, ...]:
        shapes = (self.sizes[name] for name in ("data", "updates"))
        texts = ("?" if shape is None else f"[{'×'.join(map(str, shape))}]" for shape in shapes)
        share = None if self.share is None else f"{self.share:.0%}"
        return self.node, self.operator, self.dtype, self.reduction, *texts, self.positions, share

    def _remarks(self) -> list[str]:
        place = [f"It lies {self.within}."] if self.within else []
        answer = [str(self.target)] if self.target and str(self.target) not in self.risks else []
        return [*place, *([f"It comes from {self.source}."] if self.source else []), *self.risks, *answer]

    def __repr__(self) -> str:
        return (
            f"AuditRow({self.node}: {self.operator}, {len(self.risks)} {'risk' if len(self.risks) == 1 else 'risks'})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `audit` gives: one row for each scatter node."""

    name: str
    rows: list[AuditRow]
    notes: list[str]

    @property
    def summary(self) -> str:
        fixed, risky = sum(row.positions == "fixed" for row in self.rows), sum(bool(row.risks) for row in self.rows)
        count = f"{self.name} has {len(self.rows)} {'scatter' if len(self.rows) == 1 else 'scatters'}"
        return f"{count}: {fixed} with fixed positions, and {risky} with risks." if self.rows else f"{count}."

    def to_json(self) -> str:
        rows = [
            vars(row) | {"target": row.target and vars(row.target) | {"is_forecast": isinstance(row.target, Forecast)}}
            for row in self.rows
        ]
        return json.dumps({"summary": self.summary, "rows": rows, "notes": self.notes}, indent=2)

    def __repr__(self) -> str:
        table = [text_table(_HEADER, [row._cells() for row in self.rows])] if self.rows else []
        remarks = ["\n  ".join([row.node, *row._remarks()]) for row in self.rows if row._remarks()]
        return "\n\n".join([self.summary, *table, *remarks, *self.notes])

    def _repr_html_(self) -> str:
        rows = [(*row._cells(), "\n".join(row._remarks())) for row in self.rows]
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)
        return html_table((*_HEADER, "risks and remarks"), rows, self.summary) + notes


def audit(
    model: onnx.ModelProto | str | os.PathLike[str],
    target: str | Provider | None = None,
    feeds: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    release: str | None = None,
) -> Audit:
    """List every scatter node of an ONNX model, in branches, loops and functions too, with its risks.

    Args:
        model: An ONNX model or its path.
        target: A provider's name. One that runs here is tried, and for any other there is a forecast.
        feeds: The model's inputs, as in `load`. With them, each row also has its share of the run time.
        release: A release of ONNX Runtime to forecast for, such as "1.17". For "tensorrt", one of TensorRT.

    Example:
        >>> call = sl.scatter_nd([0.0, 0.0], [[1], [1]], [2, 3], "add")
        >>> sl.audit(sl.export(call, opset=16).model, target="cuda", release="1.17").rows[0].target.outcome
        'falls back'
    """
    source, asked = open_source(model, feeds), target_named(target, release)
    inline_functions(graph := source.editable())
    inference, places, notes = ShapeInference(graph), dict(_places(graph.graph, "")), []
    rows = [_row(inference, node, place or None, asked) for node, place in places.items() if is_scatter(node)]
    if source.feeds and rows:
        try:
            _add_shares(rows, inference, source, asked)
        except RouteError as error:
            notes.append(f"The model was not timed. {error}")
    return Audit(source.name, rows, notes)


def _places(graph: ir.Graph, path: str) -> Iterator[tuple[ir.Node, str]]:
    """Each node, with the function and the subgraphs that it lies in."""
    for node in graph:
        function = f"in the function {node.meta['function']}" if "function" in node.meta else ""
        yield node, f"{function} {path}".strip()
        for name, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                yield from _places(attribute.as_graph(), f"{path} in {name} of {node.name}".strip())


def _row(inference: ShapeInference, node: ir.Node, within: str | None, target: TargetProvider | None) -> AuditRow:
    scatter = scatter_at(inference, node)
    roles = ("data", "updates", "indices") if node.op_type == "TensorScatter" else ("data", "indices", "updates")
    values = dict(zip(roles, [*node.inputs, None, None, None]))
    sizes = {role: inference.onnx_shape(value) for role, value in values.items()}
    is_fixed = values["indices"] is None or values["indices"] in inference.fixed
    problems = [f"It is invalid: {problem}" for problem in problems_of(inference, node)]
    answer = target.answer(scatter, takes_any_index=not is_fixed) if target and not problems else None
    risks = problems or _risks(inference, node, is_fixed, target)
    risks += [str(answer)] if answer and not works(answer) else []
    reduction, positions = scatter.reduction or "none", "fixed" if is_fixed else "data"
    return AuditRow(
        str(node.name),
        node.op_type,
        scatter.dtype,
        reduction,
        sizes,
        positions,
        within,
        _source_line(node),
        risks,
        answer,
    )


def _risks(inference: ShapeInference, node: ir.Node, is_fixed: bool, target: TargetProvider | None) -> list[str]:
    if node.op_type == "TensorScatter":
        is_linear = attributes_of(node).get("mode", "linear") == "linear"
        return ["Its positions come from data, and may be out of range."] if is_linear and not is_fixed else []
    combine, risks = combine_of(node), []
    has_duplicates: bool | None = None
    try:
        has_duplicates = positions_of(inference, node).has_duplicates(inference.shapes[node.inputs[0]])
    except OutOfRange as error:
        return [f"An index is out of range: {error}."]
    except NotFixed:
        if not is_fixed:
            risks.append("Its indices come from data and may be out of range, which runtimes refuse, clamp or ignore.")
        has_duplicates = False if _cannot_repeat(inference, node) else None
    if combine == "replace" and has_duplicates is not False:
        opening = "It has duplicate indices" if has_duplicates else "It may get duplicate indices"
        risks.append(f"{opening}, and which of the writes to one cell wins is undefined.")
    provider = target.provider if target else Provider("cpu")
    if combine != "replace" and has_duplicates is not False and node.op_type in kind_of(provider).races_in:
        risks.append(f"It has a known race: on {provider.name}, threads that reduce into one cell lose updates.")
    if combine in ("max", "min") and str(inference.dtypes.get(node.inputs[0])) in FLOATS:
        risks.append(
            f"A NaN may be dropped: ONNX leaves it open under {combine}, and runtimes lose it where torch keeps it."
        )
    shape: Any = inference.shapes.get(node.inputs[1])
    if is_fixed and shape is not None and is_static(shape) and (size := 8 * math.prod(shape)) >= _MIN_HUGE_BYTES:
        risks.append(f"It has a huge constant index, of {describe_bytes(size)}.")
    return risks


def _cannot_repeat(inference: ShapeInference, node: ir.Node) -> bool:
    """Whether there is one write for each line of cells, or the index lists the true cells of a mask."""
    shape, index = inference.shapes.get(node.inputs[1]), node.inputs[1]
    if shape and node.op_type != "ScatterND":
        return shape[attributes_of(node).get("axis", 0)] == 1
    while producer := producer_of(index, "Transpose", "Identity"):
        index = producer.inputs[0]
    is_mask = producer_of(index, "NonZero") is not None
    return is_mask or (shape is not None and all(size == 1 for size in shape[:-1]))


def _source_line(node: ir.Node) -> str | None:
    """The dynamo exporter records a traceback in a node's metadata, and the TorchScript one in its doc string."""
    trace = next((text for key, text in node.metadata_props.items() if key.endswith("stack_trace")), "")
    frames = re.findall(r'File "(.*?)", line (\d+).*\n\s*(.*)', trace)[::-1]
    frames += [(file, line, "") for file, line in re.findall(r"(?m)^(.*\.py)\((\d+)\): ", node.doc_string or "")]
    for file, line, code in frames:
        if not re.search(r"[/\\]torch[/\\]", file):
            return f"{PureWindowsPath(file).name}, line {line}" + (
                f" ({shortened(code.strip())})" if code.strip() else ""
            )
    return None


def _add_shares(rows: list[AuditRow], inference: ShapeInference, source: Source, target: TargetProvider | None) -> None:
    if not source.has_weights:
        raise RouteError("The folder of its external weights is not known.")
    is_profiled = target and target.runs_here and role_of(target.provider).module == role_of(Provider("cpu")).module
    provider = target.provider if target and is_profiled else Provider("cpu")
    request = {"feeds": convert_feeds(source.model, source.feeds), "settings": settings_of(provider), "repeats": 5}
    with sendable(source.for_running(to_proto(inference.model)).proto) as model:
        seconds = pool.call(role_of(provider), "profile", request | {"model": model})
    served, total = _served(inference), sum(seconds.values())
    for row in rows:
        row.serving = [name for name, scatters in served.items() if row.node in scatters and name != row.node]
        own = seconds.get(row.node, 0) + sum(seconds.get(name, 0) / len(served[name]) for name in row.serving)
        row.share = own / total if total else 0.0


def _served(inference: ShapeInference) -> dict[str, set[str]]:
    """For each node that only builds an index or moves axes about for scatters, those scatters."""
    graph = inference.model.graph
    served = {node: {str(node.name)} for node in graph if is_scatter(node)}
    for node in graph:
        if node.op_type == "Transpose" and (scatter := producer_of(node.inputs[0], *SCATTER_BUILDERS)):
            served[node] = {str(scatter.name)}
    for node in reversed(graph):
        readers, is_output = node.successors(), any(value.is_graph_output() for value in node.outputs)
        is_plumbing = node.op_type in _SERVING or str(inference.dtypes.get(node.outputs[0])) in ("int64", "bool")
        if node not in served and is_plumbing and readers and not is_output and all(each in served for each in readers):
            served[node] = set().union(*(served[reader] for reader in readers))
    return {str(node.name): scatters for node, scatters in served.items()}
