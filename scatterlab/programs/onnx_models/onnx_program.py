"""An ONNX model with its feeds."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from scatterlab.calls.call import Call, writes_of
from scatterlab.calls.storage import call_from_json
from scatterlab.dtypes import cast
from scatterlab.errors import RouteError, ScatterError
from scatterlab.exporters import own
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.exporters.upgrade import upgrade
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.loading import check_element_types, open_model
from scatterlab.graphs.protos import (
    SCATTER_BUILDERS,
    call_from_node,
    declared_dtype,
    declared_shape,
    fed_inputs,
    graphs_in,
    name_nodes,
    nodes_in,
)
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import sendable
from scatterlab.kernels.writes import Lookup
from scatterlab.programs.program import Program
from scatterlab.programs.torch_models.widening import widened_model
from scatterlab.providers import running
from scatterlab.providers.provider import Provider
from scatterlab.resource_limits import check_array
from scatterlab.workers import pool
from scatterlab.workers.waiting import waiting_for

if TYPE_CHECKING:
    from scatterlab.providers.runtimes.baseline import Recording

NO_EXPORTER = "An ONNX model is not exported, so exporter and lowering do nothing. sl.rewrite changes its scatters."

#: Sizes to try, in turn, for the axes that a model leaves open.
_OPEN_SIZES = (3, 2, 1)
_BASELINE = pool.Role("scatterlab.providers.runtimes.baseline")


class OnnxProgram(Program):
    runnable: Runnable
    #: The baseline's. None where there is none to judge against.
    outputs: list[Any] | None
    #: Why the evaluator could not run the model, apart from an invalid scatter.
    _obstacle: Any
    _flaws: list[str]
    #: The node of each call.
    _nodes: list[str]

    def __init__(self, name: str, model: onnx.ModelProto, feeds: Mapping[str, Any] | None) -> None:
        """The model becomes this Program's own."""
        self.name, self.notes, self._flaws = name, [], []
        self.untested: list[str] = []
        #: A sentence that says why the evaluator gave no outputs, unless the model is invalid.
        self.unevaluated: str | None = None
        check_element_types(model, name)
        name_nodes(model)
        given = {key: array.copy() for key, array in convert_feeds(model, feeds or {}, partial=True).items()}
        self.given_feeds = dict(given)
        missing = [entry for entry in fed_inputs(model) if entry.name not in given]
        if missing:
            self._generate(model, given, missing)
            names = ", ".join(entry.name for entry in missing)
            self.notes.append(
                f"No values were given for {names}, so they were generated, with valid indices if any fit."
            )
        else:
            self._evaluate(Runnable(model, given))
        self._check(model)
        if self._obstacle and not self._flaws:
            self._observe_on_runtime()
        elif self.outputs and any(map(is_random, nodes_in(model))):
            self.notes.append("The model may draw random numbers. Each node is judged on the numbers that were drawn.")
        scatters = {node.name: node for node in nodes_in(model)}
        for call, node in zip(self.calls, self._nodes):
            lowest, need = lowest_opset(call)
            if lowest > self.runnable.opset and node in scatters and scatters[node].op_type != "Scatter":
                self._flaws.append(
                    f"{call.origin}: {need} needs opset {lowest}, but the model has {self.runnable.opset}."
                )

    @property
    def problems(self) -> list[str]:
        return [*dict.fromkeys(self._flaws), *filter(None, [self._bad_read]), *super().problems]

    @property
    def dtypes(self) -> list[str]:
        """Every dtype that the model computes in, as far as its graph says."""
        graphs = list(graphs_in(self.runnable.proto.graph))
        nodes = nodes_in(self.runnable.proto)
        codes = {entry.type.tensor_type.elem_type for graph in graphs for entry in (*graph.input, *graph.output)}
        codes |= {tensor.data_type for graph in graphs for tensor in graph.initializer}
        codes |= {entry.i if entry.name == "to" else entry.t.data_type for node in nodes for entry in node.attribute}
        return [onnx.helper.tensor_dtype_to_np_dtype(code).name for code in codes & onnx.helper.get_all_tensor_dtypes()]

    @functools.cached_property
    def widened_outputs(self) -> list[Any]:
        return _record(widened_model(self.runnable))["outputs"] or []

    def unrun_scatters(self, others: Sequence[OnnxProgram]) -> list[str]:
        """A sentence for each scatter node that neither these inputs nor the others reach."""
        if self.outputs is None:
            return []
        ran, model = {node for each in (self, *others) for node in each._nodes}, self.runnable.proto
        called = {node.op_type for node in nodes_in(model)}
        roots = [model.graph, *(function for function in model.functions if function.name in called)]
        nodes = [node for root in roots for graph in graphs_in(root) for node in graph.node]
        unrun = [node.name for node in nodes if node.op_type in SCATTER_BUILDERS and node.name not in ran]
        return [f"The scatter at node {name} never ran on these inputs.{self._if_it_ran(name)}" for name in unrun[:8]]

    def _if_it_ran(self, name: str) -> str:
        """Take every branch that leads to this node, and say what rule it would then break."""
        model = open_model(self.runnable.proto)
        for node in list(nodes_in(model))[::-1]:
            branches = [entry.g for entry in node.attribute] if node.op_type == "If" else []
            for branch, other in zip(branches, branches[::-1]):
                if any(each.name == name for graph in graphs_in(branch) for each in graph.node):
                    other.CopyFrom(branch)
                    break
        for other_name, call in _record(Runnable(model, self.runnable.feeds))["calls"]:
            if other_name == name and (problems := call_from_json(call).problems):
                return f" If its branch is taken, it is invalid: {problems[0].splitlines()[0]}"
        return ""

    def _check(self, model: onnx.ModelProto) -> None:
        """Runtimes forgive much that the checker refuses, so that counts only for a scatter, or if nothing runs."""
        try:
            with sendable(model) as sent:
                onnx.checker.check_model(sent)
        except onnx.checker.ValidationError as error:
            complaint = f"onnx.checker refuses the model: {str(error).splitlines()[0]}"
            (self._flaws if self._obstacle and not _runs(self.runnable) else self.notes).append(complaint)
        context = onnx.checker.C.CheckerContext()
        context.ir_version, context.opset_imports = model.ir_version, {"": self.runnable.opset}
        for node in nodes_in(model):
            try:
                if node.op_type in SCATTER_BUILDERS and not (
                    node.domain or any(a.ref_attr_name for a in node.attribute)
                ):
                    onnx.checker.check_node(node, context)
            except onnx.checker.ValidationError as error:
                refusal = str(error).splitlines()[0]
                self.notes[:] = [note for note in self.notes if refusal not in note]
                self._flaws.append(
                    f"node {node.name}: onnx.checker refuses it: {refusal}.{_arrival(node, self.runnable.opset)}"
                )

    def _evaluate(self, runnable: Runnable) -> bool:
        """Take the baseline outputs and the calls from ONNX's evaluator, and say whether all went well."""
        reply = _record(runnable)
        self._bad_read = reply["flaw"]
        self.runnable, self.outputs, self._obstacle = runnable, reply["outputs"], reply["problem"]
        self._nodes = [node for node, _ in reply["calls"]]
        self.calls = [call_from_json(call, f"node {node}") for node, call in reply["calls"]]
        return self.outputs is not None

    def _observe_on_runtime(self) -> None:
        """Find the calls of a model that the evaluator cannot run, such as one with a runtime's own operators."""
        cause = self._obstacle.splitlines()[0][:200]
        self.unevaluated = f"ONNX's evaluator cannot run this model ({cause})."
        self.notes.append(self.unevaluated)
        nodes = scatter_nodes(self.runnable.proto)
        try:
            names = [name for node in nodes for name in node.input if name]
            values = running.execute_with_values(self.runnable, Provider("cpu"), names).values
        except ScatterError:
            return
        self._nodes, self.calls = [], []
        for node in nodes:
            with contextlib.suppress(ScatterError):
                call = call_from_node(node, [values.get(name) for name in node.input])
                self.calls.append(Call(call.operation, call.arguments, check=False, origin=f"node {node.name}"))
                self._nodes.append(node.name)

    def _generate(self, model: onnx.ModelProto, given: dict[str, np.ndarray], missing: list[Any]) -> None:
        known = {
            symbol: size
            for entry in model.graph.input
            if entry.name in given
            for symbol, size in zip(declared_shape(entry) or (), given[entry.name].shape)
            if isinstance(symbol, str) and symbol != "?"
        }

        def attempt(open_size: int, bound: int, lowest: int = 0, others: int = 10) -> bool:
            generator, feeds = np.random.default_rng(0), dict(given)
            for entry in missing:
                declared, dtype = declared_shape(entry), declared_dtype(entry)
                shape = [size if isinstance(size, int) else known.get(size, open_size) for size in declared or ()]
                check_array(entry.name, shape, 8)
                highest = lowest + 2 if dtype.kind == "b" else bound if dtype in (np.int32, np.int64) else others
                feeds[entry.name] = cast(np.asarray(generator.integers(lowest, highest, shape)), dtype)
            return self._evaluate(Runnable(model, feeds))

        # Zero is a valid index everywhere. The calls that it gives then show how far indices may range.
        for open_size in _OPEN_SIZES:
            if attempt(open_size, 1):
                sizes = [size for call in self.calls for size in _indexed_sizes(call)]
                for bound in (max(min(sizes, default=2), 1), 2, 1):
                    if attempt(open_size, bound):
                        break
                return
        # Indices may also be cast from floats, and an integer may be a size.
        if not any(attempt(_OPEN_SIZES[0], *plain) for plain in ((1, 0, 1), (4, 3, 4), (2, 1, 2), (3, 2, 3))):
            attempt(_OPEN_SIZES[0], 1)
            self.notes.append("ONNX's evaluator ran it on none of the generated values, so give it real inputs.")

    def _export(self, request: Request) -> Exported:
        model = self.runnable.proto
        if request.lowering or request.exporter not in (None, own.EXPORTER.name):
            warnings.warn(NO_EXPORTER, stacklevel=5)
        if request.opset != self.runnable.opset:
            model = upgrade(model, request.opset)
            name_nodes(model)
        return Exported(model, self.runnable.feeds, request=Request(None, request.opset))

    def nodes_of(self, number: int, exported: Exported) -> list[str]:
        return [node.name for node in nodes_in(exported.proto) if node.name == self._nodes[number]]


def scatter_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    """Those of the main graph, whose inputs and outputs a runtime can be asked for."""
    return [node for node in model.graph.node if node.op_type in SCATTER_BUILDERS and not node.domain]


def is_random(node: onnx.NodeProto) -> bool:
    """Dropout draws numbers only in training mode, which is its third input."""
    return node.op_type.startswith(("Random", "Bernoulli", "Multinomial")) or (
        node.op_type == "Dropout" and len(node.input) > 2
    )


def _record(runnable: Runnable) -> Recording:
    try:
        with waiting_for("running ONNX's evaluator"), sendable(runnable.proto) as model:
            return pool.call(_BASELINE, "record", {"model": model, "feeds": runnable.feeds})
    except RouteError as error:
        return {"outputs": None, "calls": [], "problem": str(error), "flaw": None}


def _arrival(node: onnx.NodeProto, opset: int) -> str:
    """In which later opset this operator first has all of the node's attributes."""
    schemas = (each for each in onnx.defs.get_all_schemas_with_history() if each.name == node.op_type)
    names = [entry.name for entry in node.attribute]
    first = min((each.since_version for each in schemas if all(name in each.attributes for name in names)), default=0)
    return f" It needs opset {first}, but the model has {opset}." if first > opset else ""


def _runs(runnable: Runnable) -> bool:
    try:
        running.execute(runnable, Provider("cpu"))
    except RouteError:
        return False
    return True


def _indexed_sizes(call: Call) -> list[int]:
    target = writes_of(call).target
    return [size for size, part in zip(target.view, target.coordinates) if isinstance(part, Lookup)]
