"""A torch model with its arguments: a live one, or one from a script. A worker holds it."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from scatterlab.calls.arguments import array_from_list, from_tensor, is_tensor
from scatterlab.calls.storage import call_from_json
from scatterlab.errors import ScatterError, error_for, refuse
from scatterlab.exporters.export import checked_need, exporter_named
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.naming import plain_name
from scatterlab.graphs.protos import SCATTER_BUILDERS, declared_dtype, name_nodes
from scatterlab.graphs.weights import Store
from scatterlab.programs.messages import Ask, EagerReply, Pins, Record, StepReply
from scatterlab.programs.program import SAME_DRAWS, Example, Program
from scatterlab.programs.scripts.script_program import Step
from scatterlab.releases.environments import Need


class Eager(Example):
    """What one eager run gave. EagerReply says what each part is."""

    def __init__(self, reply: EagerReply) -> None:
        calls = [call_from_json(record["call"], record["origin"]) for record in reply["records"]]
        super().__init__(reply["feeds"], reply["outputs"], calls)
        self.upstream, self.records, self.is_random = reply["upstream"], reply["records"], reply["is_random"]
        self.choices, self.has_ties, self.lost = reply["choices"], reply["has_ties"], reply["lost"]
        self.draws, self.compared, self.output_count = reply["draws"], reply["compared"], len(self.outputs or ())
        #: The number of each call by its key, which holds from run to run: its site, and how often that has run.
        self.numbers: dict[tuple[str, int], int] = {}
        times = Counter[str]()
        for number, record in enumerate(self.records):
            times[record["site"]] += 1
            self.numbers[record["site"], times[record["site"]]] = number
            # The Call has its own copy of the arrays.
            record["call"] = {}

    def with_outputs(self, outputs: list[Any] | None) -> Eager:
        other = copy.copy(self)
        other.outputs = outputs
        return other


class TorchProgram(Program):
    def __init__(self, name: str, ask: Ask, reply: EagerReply, store: Store, step: StepReply | None = None) -> None:
        """`store` keeps the weights of a large model and of its exports. `step` is what a script did with the model."""
        self._store = store
        self.name, self.ask, self.step = name, ask, step or StepReply()
        self.eager, self.dtypes, self.free_axes = Eager(reply), reply["dtypes"], reply["free_axes"]
        self.calls, self.notes, self.numbers = self.eager.calls, reply["notes"], reply["numbers"]
        self.untested = reply["untested"]
        if self.eager.draws and not self.eager.is_random:
            self.notes.append(SAME_DRAWS)
        #: The script's own code, and whether it asked for CUDA and ran on the CPU.
        self.code, self.on_cpu = "", False
        #: Runs the same code under other releases, and gives its Program there, with its step if it is a script's.
        self.moved_to: Callable[[Need], tuple[TorchProgram, Step | None]]
        #: The releases that it was run under, if those are not ours.
        self.need: Need | None = None

    def request_for(self, exporter: str, opset: int) -> Request:
        """An optimizer that the script switched off stays off."""
        return Request(
            exporter, opset, optimize=exporter_named(exporter).optimizer_switch not in self.step.get("switched_off", ())
        )

    @property
    def own_requests(self) -> list[Request]:
        """The export that the script asked for, and then the one that it got, if that has another opset."""
        if "exporters" not in self.step:
            return []
        opsets = [self.step["opset"], *([self.step["given_opset"]] if "given_opset" in self.step else [])]
        return [self.request_for(self.step["exporters"][-1], opset) for opset in dict.fromkeys(opsets)]

    def run_eagerly(self, feeds: Mapping[str, np.ndarray], pins: Pins | None = None) -> Eager:
        return Eager(self.ask("record", {"feeds": feeds, "pins": pins}))

    def expect(self, feeds: Mapping[str, np.ndarray]) -> Eager:
        """Raises if torch refuses these inputs."""
        eager = self.run_eagerly(feeds)
        refuse(*(problem for call in eager.calls for problem in call.problems))
        return eager

    def as_in_an_export(self, questions: list[str]) -> TorchProgram:
        """The same model, but told in each eager run that it is being exported."""

        def ask(method: str, arguments: dict[str, Any]) -> Any:
            return self.ask("as_in_an_export", {"questions": questions, "method": method, "arguments": arguments})

        other = TorchProgram(self.name, ask, ask("record", {}), self._store, self.step)
        other.need = self.need
        return other

    def feeds_from(self, given: Any) -> dict[str, np.ndarray]:
        """Other inputs, given in order or by name. Those that are left out keep the example's values."""
        feeds = self.eager.feeds
        if not isinstance(given, Mapping):
            values = list(given) if isinstance(given, tuple | list) else [given]
            arrays = [value for value in values if is_tensor(value) or isinstance(value, np.ndarray | list)]
            refuse(
                None
                if len(arrays) == len(feeds)
                else f"An example has {len(arrays)} tensors, but the model takes {', '.join(feeds)}."
            )
            given = dict(zip(feeds, arrays))
        refuse(
            *(
                f"The model has no input {name!r}. Its inputs are {', '.join(feeds)}."
                for name in given
                if name not in feeds
            )
        )
        arrays_by_name = {name: from_tensor(value) if is_tensor(value) else value for name, value in given.items()}
        return feeds | {
            name: value if isinstance(value, np.ndarray) else array_from_list(name, value, "source", feeds[name].dtype)
            for name, value in arrays_by_name.items()
        }

    def own_name(self, graph_input: str) -> str:
        """Our name for an input of the graph that the script's own export gave."""
        return self.step.get("input_names", {}).get(graph_input, graph_input)

    def feeds_for(self, model: onnx.ModelProto, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        given = {**self.numbers, **feeds}
        kept = (entry for entry in model.graph.input if self.own_name(entry.name) in given)
        return {entry.name: np.asarray(given[self.own_name(entry.name)], declared_dtype(entry)) for entry in kept}

    def _export(self, request: Request, probed: bool = False, deep: bool = False) -> Exported:
        feeds = self.eager.feeds
        named = request.dynamic if not isinstance(request.dynamic, bool) else {}
        refuse(
            "A Program's code decides what is constant, so it takes no constants." if request.constants else None,
            *(f"dynamic names {name!r}, but the inputs are {', '.join(feeds)}." for name in named if name not in feeds),
        )
        if request.exporter is None:
            raise ScatterError("A torch Program needs an exporter.")
        if need := checked_need(request.exporter):
            moved = self if need == self.need else self.moved_to(need)[0]
            plain = replace(request, exporter=plain_name(request.exporter))
            return replace(moved._export(plain, probed, deep), request=request)
        exporter = exporter_named(request.exporter)
        if exporter.lower and request.opset < exporter.lowest_opset:
            # These are slow to load, and seldom needed.
            from scatterlab.exporters.older_forms import older_form
            from scatterlab.graphs.downgrade import downgrade
            from scatterlab.graphs.scopes import to_proto

            # torch builds no older graph from a translation table, so we move its graph down afterwards.
            graph = self._export(replace(request, opset=exporter.lowest_opset), probed, deep).editable()
            downgrade(graph, request.opset, older_form)
            model = to_proto(graph)
            name_nodes(model)
            return Exported(model, self.feeds_for(model, feeds), request=request)
        is_own = not probed and request in self.own_requests
        if is_own and "failed" in self.step:
            raise error_for(**self.step["failed"])
        if is_own and "input_names" in self.step:
            model = onnx.load_from_string(self.step["model"])
        else:
            model = onnx.load_from_string(
                self.ask("export", {"request": vars(request), "probed": probed, "deep": deep})
            )
        name_nodes(model)
        return Exported(model, self.feeds_for(model, feeds), request=request)

    def nodes_of(self, number: int, exported: Exported) -> list[str]:
        def line_of(record: Record) -> str:
            return f'{os.path.basename(record["file"])}", line {record["line"]},'

        nodes, records = exported.proto.graph.node, self.eager.records
        peers = [other for other, record in enumerate(records) if line_of(record) == line_of(records[number])]
        # The dynamo exporter notes each node's source lines. Failing that, scatter nodes keep the order of the calls.
        found = [
            node for node in nodes if any(line_of(records[number]) in entry.value for entry in node.metadata_props)
        ]
        if not found:
            found, peers = [node for node in nodes if node.op_type in SCATTER_BUILDERS], list(range(len(records)))
        share, uneven = divmod(len(found), len(peers))
        start = peers.index(number) * share
        return [node.name for node in (found if uneven else found[start : start + share])]
