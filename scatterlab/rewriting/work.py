"""A rewrite that is under way."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import onnx

from scatterlab.exporters.editing import names_in, splice, tidied
from scatterlab.graphs.protos import graphs_in, name_nodes
from scatterlab.rewriting.examples import Sizing, free_axes
from scatterlab.rewriting.facts import Facts, facts_of
from scatterlab.rewriting.pieces import Piece, usable_pieces
from scatterlab.rewriting.sources import Source
from scatterlab.rewriting.targets import Target

_SIZES_CHECKED = 3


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
    model: onnx.ModelProto
    target: Target | None
    avoid: frozenset[str]
    #: The sizes at which changes are timed and checked.
    sizings: list[Sizing]
    changes: list[Change] = field(default_factory=list)
    #: Why each scatter was left as it is, by its name.
    reasons: dict[str, str] = field(default_factory=dict)
    #: Each change as it was checked alone: a piece of the original, and the nodes that stand for it.
    checked: list[tuple[Piece, onnx.GraphProto]] = field(default_factory=list)


class Round:
    """One look at the model. Its changes are made together at the end, so that its facts hold until then."""

    def __init__(self, work: Work) -> None:
        self.work, self.taken = work, names_in(work.model)
        self.graphs = facts_of(work.model, work.source.folder)
        self._sized: dict[Sizing, list[Facts]] = {}
        self._planned: list[tuple[onnx.GraphProto, onnx.GraphProto]] = []

    def at(self, sizing: Sizing, facts: Facts) -> Facts:
        """The same graph's facts, with a number for each free size."""
        if sizing not in self._sized:
            self._sized[sizing] = facts_of(self.work.model, self.work.source.folder, sizing.sizes, sizing.otherwise)
        return self._sized[sizing][self.graphs.index(facts)]

    def pieces(self, facts: Facts, make: Callable[[Facts, int], Piece]) -> list[Piece]:
        sized = (self.at(sizing, facts) for sizing in self.work.sizings)
        return usable_pieces(make, sized, _SIZES_CHECKED if free_axes(self.work.model) else 1)

    def plan(self, pieces: list[Piece], new: onnx.GraphProto, change: Change) -> None:
        self._planned.append((pieces[0].facts.graph, new))
        self.work.checked += [(piece, new) for piece in pieces]
        self.work.changes.append(change)

    def finish(self) -> bool:
        """Make the changes, and say whether there were any."""
        if self._planned:
            # The facts read this model's nodes, and are used again for the last check, so a copy is changed.
            model = onnx.ModelProto.FromString(self.work.model.SerializeToString())
            twins = list(zip(graphs_in(self.work.model.graph), graphs_in(model.graph)))
            for graph, new in self._planned:
                splice(next(twin for old, twin in twins if old is graph), new)
            self.work.model = tidied(model)
            name_nodes(self.work.model)
        return bool(self._planned)
