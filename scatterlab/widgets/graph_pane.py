"""The exported graph in Netron, with where each node ran and what it produced."""

from __future__ import annotations

import copy
import hashlib
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import traitlets

from scatterlab.editor.array_windows import Window, array_view
from scatterlab.errors import ScatterError
from scatterlab.exporters.export import EXPORTER_NAMES, EXPORTERS
from scatterlab.frontend.bundle import bundle
from scatterlab.frontend.netron import netron_package
from scatterlab.graphs.protos import OPSETS
from scatterlab.programs.onnx_models.model_files import bundle_bytes
from scatterlab.providers.provider import PROVIDER_NAMES, Provider, runtime_of
from scatterlab.providers.running import execute_with_values, run
from scatterlab.verdicts.comparison import examiner_for
from scatterlab.verdicts.examiner import Examiner
from scatterlab.widgets.background import Job, message_of
from scatterlab.widgets.pane import Pane, checked
from scatterlab.widgets.routes import CHOICES, ROUTE, HasRoute, checked_choice

_SETTLE_SECONDS = 0.06
# A small graph gives all of its values in one run. A large one might not have the memory.
_MAX_RUN_TOGETHER = 200
_MAX_DRAWN_BYTES = 2**22


@dataclass
class _Side:
    """One export, and its run."""

    exported: Any = None
    digest: str | None = None
    #: The model as Netron gets it.
    drawn: bytes = b""
    run: Any = None
    #: Why there is no export, or no run.
    error: str | None = None
    values: dict[str, Any] = field(default_factory=dict)
    #: The nodes of the Program's open call.
    found: list[str] = field(default_factory=list)


class GraphPane(Pane, HasRoute):
    """The subject's export, drawn by Netron."""

    _esm = bundle("graph.js")
    _inputs = ("subject", "call_number", "step", "beside", "rewritten", "provider", "_withheld", *CHOICES)

    #: A second export to show beside the first, as what differs: `{"exporter": "dynamo"}`.
    beside: Any = traitlets.Dict(default_value=None, allow_none=True)

    #: A rewrite of an ONNX subject, as a Program. It is shown beside the subject, in place of `beside`.
    rewritten: Any = traitlets.Any(None)

    #: A row of a report. Where it is for this call and this route, its export and its run are the ones shown.
    row: Any = traitlets.Any(None)

    @traitlets.validate("beside")
    def _check_beside(self, proposal: Any) -> Any:
        for name, value in (proposal.value or {}).items():
            checked_choice(checked("A key of beside", name, CHOICES), value)
        return proposal.value

    def _prepare(self) -> None:
        self._work = self._background(lambda message: self._show(sides=[{"error": message}], node=None, stale=False))
        self._inspection = self._background(lambda message: self._show_node(error=message))
        self._sides: list[_Side] = []
        self._made: tuple[Any, ...] = ()
        self._node: tuple[int, str] | None = None
        self._windows: dict[str, Window] = {}
        self._shown = {"sides": [], "node": None}

    def _routes(self) -> list[dict[str, Any]]:
        first = {name: getattr(self, name) for name in CHOICES}
        if not examiner_for(self.subject, self.step).has_exporter:
            first = {"exporter": None, "opset": self.opset}
            if self.rewritten is not None:
                return [first, first | {"opset": self.rewritten.runnable.opset}]
            return [first] if self.beside is None else [first, first | {"opset": self.beside.get("opset", self.opset)}]
        return [first] if self.beside is None else [first, first | self.beside]

    def _refresh(self) -> None:
        examiner = examiner_for(self.subject, self.step)
        number, routes, provider = self.call_number, self._routes(), self.provider
        self._inspection.cancel()
        # A name with a release is in a menu only while it is chosen.
        exporters = list(
            dict.fromkeys([*EXPORTER_NAMES, *(route["exporter"] for route in routes if route["exporter"])])
        )
        providers = list(dict.fromkeys([*PROVIDER_NAMES, provider]))
        self._show(
            choices=CHOICES | {"exporter": exporters, "opset": OPSETS, "provider": providers},
            routes=routes,
            rewritten=self.rewritten is not None,
            provider=provider,
            lowerings=[name for name in EXPORTER_NAMES if examiner.has_lowerings and EXPORTERS[name].lower],
            lowest=examiner.lowest_opset,
            stale=True,
        )
        if self._seen:
            self._work.start(lambda job: self._make(job, examiner, number, routes, provider))

    def _make(self, job: Job, examiner: Examiner, number: int, routes: list[dict[str, Any]], provider: str) -> None:
        # The verdict goes first.
        job.pause(_SETTLE_SECONDS)
        subjects = examiner.subject, self.rewritten or examiner.subject
        made = [(subject, route, provider) for subject, route in zip(subjects, routes)]
        sides = [self._side_for(key) for key in made]
        numbers = examiner.step.numbers if examiner.step else range(len(examiner.calls))
        for side, subject in zip(sides, subjects):
            is_here = side.exported is not None and subject is examiner.subject and number in numbers
            side.found = list(examiner.subject.nodes_of(numbers.index(number), side.exported)) if is_here else []
        job.publish(self._adopt, tuple(made), sides)

    def _side_for(self, key: tuple[Any, ...]) -> _Side:
        """A side that failed is made again, since its release may have been installed by now."""
        kept = self._sides[self._made.index(key)] if key in self._made else None
        subject, route, provider = key
        if kept is None or (kept.error and "@" in f"{route['exporter']} {provider}"):
            return _export_and_run(subject, route, provider, self.row)
        return kept

    def _adopt(self, made: tuple[Any, ...], sides: list[_Side]) -> None:
        self._made, self._sides = made, sides
        operators = [Counter(map(_kind, _nodes(side))) for side in sides]
        with self._holding_state():
            self._show(sides=[_described(side, other) for side, other in zip(sides, operators[::-1])], stale=False)
            self._on_node(*self._node or (0, None))

    def _on_route(self, side: int, name: str, value: Any) -> None:
        if side and name != "provider":
            self.beside = {key: old for key, old in self._routes()[-1].items() if old is not None} | {name: value}
        else:
            setattr(self, checked("name", name, ROUTE), value)

    def _on_beside(self, shown: bool) -> None:
        if not shown:
            self.beside = self.rewritten = None
        elif not examiner_for(self.subject, self.step).is_torch:
            self.beside = {"opset": 18 if self.opset < 18 else min(self.opset + 1, OPSETS[-1])}
        else:
            self.beside = {"exporter": EXPORTER_NAMES[0 if self.exporter == EXPORTER_NAMES[1] else 1]}

    def _on_netron(self) -> bytes:
        return netron_package()

    def _on_model(self, digest: str, whole: bool = False) -> bytes:
        side = self._side_with(digest)
        return bytes(side.exported.model_bytes) if whole else side.drawn

    def _on_bundle(self, digest: str) -> bytes:
        exported = self._side_with(digest).exported
        return bundle_bytes(exported.model_bytes, exported.feeds)

    def _side_with(self, digest: str) -> _Side:
        for side in self._sides:
            if side.digest == digest:
                return side
        raise ScatterError("A newer export has replaced this one.")

    def _on_node(self, side: int, name: str | None) -> None:
        self._inspection.cancel()
        if side >= len(self._sides) or name not in (node.name for node in _nodes(self._sides[side])):
            self._node = None
            self._show(node=None)
            return
        if self._node != (side, name):
            self._node, self._windows = (side, str(name)), {}
        chosen, provider = self._sides[side], Provider(self._made[side][2])
        self._show_node()
        nodes = _nodes(chosen)
        nodes = nodes if len(nodes) <= _MAX_RUN_TOGETHER else [node for node in nodes if node.name == name]
        wanted = [output for node in nodes for output in node.output if output and output not in chosen.values]

        def inspect(job: Job) -> None:
            chosen.values |= execute_with_values(chosen.exported, provider, wanted).values
            job.publish(self._show_node)

        if wanted and chosen.run is not None:
            self._inspection.start(inspect)

    def _on_look(self, name: str, row: int, column: int, zoom: int) -> None:
        self._windows[name] = Window(max(row, 0), max(column, 0), max(zoom, 0))
        self._show_node()

    def _show_node(self, error: str | None = None) -> None:
        if self._node is None:
            return
        side = self._sides[self._node[0]]
        node = next(node for node in _nodes(side) if node.name == self._node[1])
        values = None
        if all(name in side.values for name in node.output if name):
            arrays = {name: side.values.get(name) for name in node.output}
            values = [
                array_view(name, array, self._windows.get(name), "source")
                for name, array in arrays.items()
                if isinstance(array, np.ndarray) and array.dtype.kind not in "OUSc"
            ]
        described = {"side": self._node[0], "name": node.name, "operator": node.op_type, "why": _why(node)}
        self._show(node=described | {"inputs": list(node.input), "values": values, "error": error or side.error})


def _export_and_run(subject: Any, choices: dict[str, Any], provider: str, row: Any) -> _Side:
    side, examiner = _Side(), examiner_for(subject)
    try:
        # The graph is drawn even for a provider that has no use for it.
        request = examiner.route(**choices, provider="cpu").request
        is_judged = row and row.exported and (row._about.key, row.route.request) == (examiner.about.key, request)
        side.exported = row.exported if is_judged else examiner.export(request)
        side.drawn = _without_weights(side.exported)
        side.digest = hashlib.sha256(side.exported.proto.SerializeToString()).hexdigest()[:16]
        if runtime_of(Provider(provider)).takes_calls:
            side.error = f"{provider} runs the call itself, so this graph did not run."
        elif is_judged and row.run and row.settings.label == provider:
            side.run = row.run
        else:
            side.run = run(side.exported, provider=provider)
    except Exception as error:
        side.error = message_of(error)[:2000]
    return side


def _without_weights(exported: Any) -> bytes:
    model = copy.deepcopy(exported.proto)
    if model.ByteSize() <= _MAX_DRAWN_BYTES and not exported.store:
        return bytes(model.SerializeToString())
    constants = (entry.t for node in model.graph.node for entry in node.attribute if entry.HasField("t"))
    for tensor in (*model.graph.initializer, *constants):
        if tensor.ByteSize() > 2**14 or tensor.external_data:
            tensor.CopyFrom(type(tensor)(name=tensor.name, dims=tensor.dims, data_type=tensor.data_type))
    return bytes(model.SerializeToString())


def _nodes(side: _Side) -> Any:
    return () if side.exported is None else side.exported.proto.graph.node


def _kind(node: Any) -> tuple[str, bytes]:
    """Two scatters with different reductions are different operators."""
    return node.op_type, next((entry.s for entry in node.attribute if entry.name == "reduction"), b"none")


def _described(side: _Side, beside: Counter[tuple[str, bytes]]) -> dict[str, Any]:
    """`beside` counts the operators of the other export. Nodes beyond those counts are marked as differing."""
    placement, left = side.run.placement if side.run else {}, beside.copy()
    nodes = []
    for node in _nodes(side):
        left[_kind(node)] -= 1
        nodes.append([node.name, node.op_type, placement.get(node.name), bool(beside) and left[_kind(node)] < 0])
    opset = side.exported and side.exported.opset
    return {"digest": side.digest, "opset": opset, "nodes": nodes, "error": side.error, "found": side.found}


def _why(node: Any) -> str:
    """Our exporter says why. torch's say which line and which ATen operator a node came from."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    if traced := notes.get("pkg.torch.onnx.fx_node"):
        operator = traced.partition("target=")[2].partition("]")[0].removeprefix("torch.ops.")
        return f"torch's exporter made this node for {operator or traced}."
    return str(node.doc_string.strip().split("\n")[0]) or "Its exporter did not record why this node is here."
