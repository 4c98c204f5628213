"""An ONNX model with its feeds."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import onnx

from scatterlab.calls.call import Call, changes_a_cell, writes_of
from scatterlab.errors import refuse
from scatterlab.exporters import own
from scatterlab.exporters.exported import Exported, Request
from scatterlab.exporters.lowerings.table import lowest_opset
from scatterlab.graphs import altering
from scatterlab.graphs.feeds import convert_feeds
from scatterlab.graphs.inputs import Feeds, Floats, Sizing, generated, sizings_for, with_integers
from scatterlab.graphs.loading import check_element_types
from scatterlab.graphs.protos import declared_shape, fed_inputs, name_nodes, nodes_in
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scatters import scatters_in
from scatterlab.graphs.scopes import compared_constants
from scatterlab.graphs.upgrade import upgrade
from scatterlab.graphs.variations import provoking_values
from scatterlab.kernels.writes import Lookup
from scatterlab.programs.onnx_models.evaluating import Evaluation, evaluate
from scatterlab.programs.onnx_models.validity import checker_complaint, refused_scatters
from scatterlab.programs.program import SAME_DRAWS, Program

NO_EXPORTER = "An ONNX model is not exported, so exporter and lowering do nothing. sl.rewrite changes its scatters."

_MIN_TRIES, _MAX_NODES_TRIED = 6, 10_000


class OnnxProgram(Program):
    def __init__(self, name: str, model: onnx.ModelProto, feeds: Mapping[str, Any] | None) -> None:
        """The model becomes this Program's own."""
        check_element_types(model, name)
        counts = Counter(node.name for node in model.graph.node if node.name)
        self.untested = [
            f"{count} nodes are named {node}, which ONNX Runtime refuses. What ran is a copy that has them renamed."
            for node, count in counts.most_common(1)
            if count > 1
        ]
        name_nodes(model)
        self.name, self.notes = name, []
        self.given_feeds = {key: each.copy() for key, each in convert_feeds(model, feeds or {}, partial=True).items()}
        #: The inputs that were given no values.
        self.generated = [entry.name for entry in fed_inputs(model) if entry.name not in self.given_feeds]
        bare = Runnable(model, {})
        #: The model with fixed draws, if it takes random numbers. It has no feeds.
        self.steady = altering.with_fixed_draws(bare)
        #: How many inputs to try on a scatter that changes nothing. The evaluator is slow on a large graph.
        self.tries = max(_MIN_TRIES, _MAX_NODES_TRIED // len(model.graph.node or [None]))
        if self.generated:
            names = ", ".join(self.generated)
            self.notes.append(
                f"No values were given for {names}, so they were generated, with valid indices if any fit."
            )
        self.example = self._generate(model) if self.generated else self._evaluate(self.given_feeds)
        self.runnable = Runnable(model, self.example.feeds)
        self.calls, self._nodes = self.example.calls, self.example.nodes
        self._flaws = self._broken_rules(model)
        #: A sentence that says why the evaluator gave no outputs, unless the model is invalid.
        self.unevaluated: str | None = None
        if self.example.obstacle and not self._flaws:
            self.unevaluated = (
                f"ONNX's evaluator cannot run this model ({self.example.obstacle.splitlines()[0][:200]})."
            )
            self.notes.append(self.unevaluated)
            self._find_calls_past_foreign_nodes()
        if self.steady is not bare:
            self.notes.append(SAME_DRAWS)

    @property
    def problems(self) -> list[str]:
        return [*self._flaws, *self.example.problems]

    def _evaluate(self, feeds: Feeds, obstacle: str | None = None) -> Evaluation:
        return evaluate(Runnable(self.steady.proto, feeds), obstacle)

    def _broken_rules(self, model: onnx.ModelProto) -> list[str]:
        complaint, refused = checker_complaint(model), list(refused_scatters(model))
        flaws = [sentence for _, sentence in refused]
        if complaint and not any(words in complaint for words, _ in refused):
            runs_nowhere = self.example.obstacle and not self.example.ran and not self._stand_in()
            (flaws if runs_nowhere else self.notes).append(f"onnx.checker refuses the model: {complaint}")
        current = {node.name for node in scatters_in(self.runnable.ir) if node.op_type != "Scatter"}
        for call, node in zip(self.calls, self._nodes):
            lowest, need = lowest_opset(call)
            if lowest > self.runnable.opset and node in current:
                flaws.append(f"{call.origin}: {need} needs opset {lowest}, but the model has {self.runnable.opset}.")
        return list(dict.fromkeys(flaws))

    def _stand_in(self) -> onnx.ModelProto | None:
        return altering.without_foreign_nodes(self.runnable) if scatters_in(self.runnable.ir) else None

    def _find_calls_past_foreign_nodes(self) -> None:
        """Nothing here can run a plugin's node, but the scatters after it can be judged on generated values."""
        if self.example.ran or (model := self._stand_in()) is None:
            return
        stand_in = OnnxProgram(self.name, model, self.given_feeds)
        if not stand_in.problems and len(stand_in.calls) > len(self.calls):
            self.calls, self._nodes = stand_in.calls, stand_in._nodes
            self.notes.append(
                "The results of the nodes that ONNX does not define were generated, to reach its scatters."
            )

    def _generate(self, model: onnx.ModelProto) -> Evaluation:
        given, sizings = self.given_feeds, sizings_for(model, self.given_feeds)

        def attempt(sizing: Sizing, bound: int, floats: Floats = "whole") -> Evaluation:
            return self._evaluate(generated(model, given, sizing, bound, floats))

        # Zero is a valid index everywhere. The calls that it gives then show how far indices may range.
        first = None
        for sizing in sizings:
            with_zeros = attempt(sizing, 1)
            first = first or with_zeros
            if with_zeros.ran:
                room = min((size for call in with_zeros.calls for size in _indexed_sizes(call)), default=2)
                others = (attempt(sizing, bound) for bound in dict.fromkeys((room, 2)) if bound > 1)
                return self._provoked(next((each for each in others if each.ran and not each.problems), with_zeros))
        assert first is not None
        # Indices may also be cast from floats, and an integer may be a size.
        for feeds in (generated(model, given, sizings[0], 1, "below 1"), *with_integers(first.feeds, given)):
            if (evaluation := self._evaluate(feeds)).ran:
                return evaluation
        unranked = [entry.name for entry in fed_inputs(model) if declared_shape(entry) is None]
        refuse(
            *(f"The model declares no shape for {name}. Give feeds for it." for name in unranked if name not in given)
        )
        self.notes.append("It ran on none of the generated values, so give it real inputs.")
        return first

    def _provoked(self, first: Evaluation) -> Evaluation:
        """Change the generated inputs for as long as that makes more scatters change a cell."""
        best, wanted = first, len(set(first.nodes))
        constants = compared_constants(self.steady.ir)
        for feeds in itertools.islice(provoking_values(first.feeds, constants), self.tries):
            if _count_of_effective(best) >= wanted:
                break
            changed = {name: feeds[name] for name in self.generated if feeds[name] is not first.feeds[name]}
            other = self._evaluate(best.feeds | changed, first.obstacle) if changed else best
            if other.ran and not other.problems and _count_of_effective(other) > _count_of_effective(best):
                best = other
        return best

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


def _count_of_effective(evaluation: Evaluation) -> int:
    return len({node for node, call in zip(evaluation.nodes, evaluation.calls) if changes_a_cell(call)})


def _indexed_sizes(call: Call) -> list[int]:
    if call.problems:
        return []
    target = writes_of(call).target
    return [size for size, part in zip(target.view, target.coordinates) if isinstance(part, Lookup)]
