"""A rewrite that is under way."""

from __future__ import annotations

from dataclasses import dataclass, field

import onnx
import onnx_ir as ir

from scatterlab.graphs.editing import names_in, splice
from scatterlab.graphs.inputs import Sizing, dynamic_axes
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.programs.program import Example
from scatterlab.rewriting.sources import Source
from scatterlab.rewriting.subgraphs import Subgraph
from scatterlab.rewriting.targets import TargetProvider

_SIZES_CHECKED = 3
NOT_EMPTY = "No dynamic axis has size 0."


@dataclass(frozen=True, repr=False)
class Change:
    """One thing that a rewrite did."""

    #: The names of the scatter nodes that it replaced.
    nodes: tuple[str, ...]
    what: str
    reason: str

    def __repr__(self) -> str:
        listed = ", ".join(self.nodes[:4]) + (f" and {len(self.nodes) - 4} more" if len(self.nodes) > 4 else "")
        return f"{listed or 'The model'}: {self.what} {self.reason}"


@dataclass
class Work:
    source: Source
    model: ir.Model
    target: TargetProvider | None
    avoid: frozenset[str]
    #: The sizes at which changes are timed and checked.
    sizings: list[Sizing]
    #: Whether it relies on what the model only claims of its shapes.
    trusts_claims: bool = False
    #: What must hold of the inputs for the changes to be right.
    assumptions: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    #: Why each scatter was left as it is, by its name.
    reasons: dict[str, str] = field(default_factory=dict)
    #: Why the check of some change on its own could not have failed.
    untested: list[str] = field(default_factory=list)
    #: The scatters that went without such a check, each with a model that still has it.
    unchecked: dict[str, onnx.ModelProto] = field(default_factory=dict)

    @property
    def opset(self) -> int:
        return self.model.opset_imports.get("", 0)


class Round:
    """One look at the model. Its changes are made together at the end, so that what was inferred holds until then."""

    def __init__(self, work: Work) -> None:
        self.work, self.taken = work, names_in(work.model)
        self.inference = ShapeInference(work.model, trusts_claims=work.trusts_claims)
        self._sized: dict[Sizing, ShapeInference] = {}
        self._planned: list[onnx.GraphProto] = []

    def at(self, sizing: Sizing) -> ShapeInference:
        """With a number for each symbolic dimension."""
        if sizing not in self._sized:
            self._sized[sizing] = ShapeInference(self.work.model, sizing.sizes, sizing.otherwise)
        return self._sized[sizing]

    def examples_for(self, subgraph: Subgraph) -> list[Example]:
        count = _SIZES_CHECKED if dynamic_axes(self.work.source.model) else 1
        return subgraph.examples(map(self.at, self.work.sizings), count)

    def plan_if_right(self, subgraph: Subgraph, examples: list[Example], new: onnx.GraphProto, change: Change) -> bool:
        if not examples or not (judgement := subgraph.check(new, examples)).is_right:
            return False
        if NOT_EMPTY not in self.work.assumptions and not subgraph.is_right_when_empty(new, examples[0]):
            # Only the user's own inputs can show that sizes of 0 are not what the model is for.
            if not (self.work.source.feeds and all(array.size for array in self.work.source.feeds.values())):
                return False
            self.work.assumptions.append(NOT_EMPTY)
        self._planned.append(new)
        self.work.changes.append(change)
        self.work.untested += judgement.untested
        return True

    def finish(self) -> bool:
        """Make the changes, and say whether there were any."""
        if self._planned:
            splice(self.work.model, self._planned)
        return bool(self._planned)
