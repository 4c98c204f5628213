"""Hand back a model whose scatters are gone, or safe."""

from __future__ import annotations

import html
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import inliner

from scatterlab.calls.rules import choice_problem
from scatterlab.errors import ScatterError, refuse
from scatterlab.exporters.downgrade import downgrade
from scatterlab.exporters.editing import is_scatter, scatters_in
from scatterlab.exporters.exporter import OPSETS
from scatterlab.exporters.upgrade import upgrade
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.protos import SCATTER_BUILDERS, graphs_in, name_nodes, opset_of
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.weights import data_files, external_tensors, save_with_data, stored
from scatterlab.markup import html_table
from scatterlab.providers.provider import Provider
from scatterlab.rewriting.checking import check
from scatterlab.rewriting.examples import sizings_for
from scatterlab.rewriting.facts import facts_of
from scatterlab.rewriting.fixed import replace_fixed
from scatterlab.rewriting.safe import make_safe
from scatterlab.rewriting.sources import Source, open_source
from scatterlab.rewriting.targets import target_named
from scatterlab.rewriting.work import Change, Work
from scatterlab.verdicts.report import Report

_MAX_ROUNDS = 3
_MAX_IN_ONE_MESSAGE = 2**31 - 2**26


@dataclass(frozen=True, repr=False)
class Kept:
    """A scatter that a rewrite left in the model."""

    node: str
    operator: str
    reason: str

    def __repr__(self) -> str:
        return f"{self.node} ({self.operator}): {self.reason}"


@dataclass(frozen=True, eq=False, repr=False)
class Rewrite:
    """What `rewrite` gives: a new model, with what was changed, what was kept, and the check against the original."""

    changes: list[Change]
    kept: list[Kept]
    report: Report
    #: The seconds that the model takes on ONNX Runtime's CPU before and after. None if it was not run whole.
    seconds: tuple[float, float] | None
    _source: Source = field(kw_only=True)
    _proto: onnx.ModelProto = field(kw_only=True)

    @cached_property
    def model(self) -> onnx.ModelProto:
        """With its weights, unless they are past what one protobuf message holds. They then stay in their files."""
        source, model = self._source, open_model(self._proto)
        if source.has_own_files and source.weight_bytes >= _MAX_IN_ONE_MESSAGE:
            return model
        return stored(model, None, Path(source.folder))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model. Weights that lay in other files go to one beside it, with ".data" added to its name."""
        path, source = Path(path), self._source
        has_data = source.has_own_files and source.path is not None and any(external_tensors(self._proto))
        originals = {source.path, *data_files(source.model, Path(source.folder))} if source.path else set()
        for written in [path, path.with_name(f"{path.name}.data")] if has_data else [path]:
            if written.exists() and any(each.exists() and written.samefile(each) for each in originals):
                raise ScatterError(f"{written} belongs to the model that was rewritten. Save under another name.")
        if has_data:
            save_with_data(self._proto, Path(source.folder), path)
        else:
            Runnable(self._proto, {}).save(path)

    @property
    def summary(self) -> str:
        replaced = sum(len(change.nodes) for change in self.changes)
        subject = "1 scatter was" if replaced == 1 else f"{replaced} scatters were"
        counts = f"{subject} replaced, and the new model has {len(self.kept) or 'none'}."
        if not self.seconds or not self.changes:
            return counts
        before, after = self.seconds
        return f"{counts} On cpu it takes {after * 1000:.3g} ms, against {before * 1000:.3g} ms before."

    def to_json(self) -> str:
        listed = {"changes": list(map(asdict, self.changes)), "kept": list(map(asdict, self.kept))}
        checked = {"conclusion": self.report.conclusion, "report": json.loads(self.report.to_json())}
        return json.dumps({"summary": self.summary, "seconds": self.seconds} | listed | checked, indent=2)

    def __repr__(self) -> str:
        lines = [f"Changed: {change}" for change in self.changes] + [f"Kept: {each}" for each in self.kept]
        remarks = [*self.report.untested[1:], *self.report.notes]
        return "\n\n".join(
            filter(None, [f"{self.report.summary}\n{self.summary}", "\n".join(lines), "\n".join(remarks)])
        )

    def _repr_html_(self) -> str:
        rows = [(", ".join(change.nodes[:4]) or "the model", change.what, change.reason) for change in self.changes]
        rows += [(each.node, "Kept.", each.reason) for each in self.kept]
        heading = f"<p><b>{html.escape(self.report.summary)}</b><br>{html.escape(self.summary)}</p>"
        return (
            heading
            + html_table(("node", "what", "why"), rows)
            + f"<small>{html.escape(' '.join(self.report.notes))}</small>"
        )


def rewrite(
    model: onnx.ModelProto | Runnable | str | os.PathLike[str],
    target: str | Provider | None = None,
    avoid: Iterable[str] = (),
    opset: int | None = None,
    feeds: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    release: str | None = None,
) -> Rewrite:
    """A new model in which scatters are replaced or made safe, checked against the original.

    With no options, it makes only changes that are faster or safer.

    Args:
        model: An ONNX model, its path, or what `export` gave. It is not changed.
        target: A provider's name. What that provider needs is changed too.
        avoid: The scatter operators that must go, such as ["ScatterND", "ScatterElements"].
        opset: The opset to move to, which may be lower than the model's.
        feeds: Real inputs, as in `load`. They give the sizes at which changes are timed, and are part of the check.
        release: The target's release to go by, as in `audit`.

    Example:
        >>> call = sl.setitem(np.zeros((2, 6), "float32"), np.s_[:, ::2], np.ones((2, 3), "float32"))
        >>> new = sl.rewrite(sl.export(call).model, avoid=["ScatterND", "ScatterElements"])
        >>> new.kept, new.report.conclusion
        ([], 'passes')
    """
    avoided = frozenset([avoid] if isinstance(avoid, str) else avoid)
    refuse(*(choice_problem("An operator in avoid", name, list(SCATTER_BUILDERS)) for name in avoided))
    if opset is not None and (type(opset) is not int or opset not in OPSETS):
        raise ScatterError(f"opset is {opset!r}, but must be a whole number from {OPSETS[0]} to {OPSETS[-1]}.")
    source = open_source(model, feeds)
    work = Work(source, source.model, target_named(target, release), avoided, sizings_for(source.model, source.feeds))
    _prepare(work, opset)
    replace_fixed(work)
    _make_safe(work)
    if opset is not None and opset < opset_of(work.model):
        _move_down(work, opset)
        _make_safe(work)
    kept = [Kept(node.name, node.op_type, _reason(work, node)) for node in scatters_in(work.model)]
    refuse(
        *(
            f"Node {each.node} ({each.operator}) cannot be replaced. {each.reason}"
            for each in kept
            if each.operator in avoided
        )
    )
    report, seconds = check(work)
    if work.changes and report.rows[0].verdict.is_failure:
        raise ScatterError(f"The rewritten model failed its check, so it is not returned. {report.rows[0].detail}")
    return Rewrite(work.changes, kept, report, seconds, _source=source, _proto=work.model)


def _prepare(work: Work, opset: int | None) -> None:
    """Bring the scatters into the graph itself, and into an opset that has today's operators."""
    functions = [each for each in work.model.functions if any(is_scatter(n) for g in graphs_in(each) for n in g.node)]
    if functions:
        work.model = inliner.inline_local_functions(work.model)
        work.changes.append(
            Change((), "Its functions were inlined.", "A scatter's sizes are known only where it is used.")
        )
    current = opset_of(work.model)
    if (opset or 0) > current or (current < OPSETS[0] and any(scatters_in(work.model))):
        work.model = upgrade(work.model, opset or OPSETS[0])
        reason = "That was asked for." if opset else "Scatter is deprecated, and ScatterElements arrived then."
        work.changes.append(Change((), f"It was moved from opset {current} to {opset or OPSETS[0]}.", reason))
    name_nodes(work.model)


def _make_safe(work: Work) -> None:
    """One replacement may need another, as when TensorScatter becomes a ScatterElements that is to be avoided."""
    for _ in range(_MAX_ROUNDS):
        if not make_safe(work):
            return


def _move_down(work: Work, opset: int) -> None:
    model = onnx.ModelProto.FromString(work.model.SerializeToString())
    # Our own rules know ranks that ONNX's do not.
    for facts in facts_of(model, work.source.folder):
        known = {entry.name for entry in (*facts.graph.value_info, *facts.graph.input, *facts.graph.output)}
        for name in {name for node in filter(is_scatter, facts.graph.node) for name in node.input} - known:
            if name in facts.shapes and name in facts.dtypes and name not in facts.constants:
                shape = [size if isinstance(size, int) else None for size in facts.shapes[name]]
                kind = onnx.helper.np_dtype_to_tensor_dtype(facts.dtypes[name])
                facts.graph.value_info.append(onnx.helper.make_tensor_value_info(name, kind, shape))
    before, current = {node.name for node in scatters_in(model)}, opset_of(model)
    work.model = downgrade(model, opset)
    name_nodes(work.model)
    lowered = tuple(sorted(before - {node.name for node in scatters_in(work.model)}))
    work.changes.append(Change((), f"It was moved from opset {current} to {opset}.", "That was asked for."))
    if lowered:
        what = "Replaced by a sort, a loop and a scatter that only replaces."
        work.changes.append(Change(lowered, what, f"Opset {opset} has no such reduction."))


def _reason(work: Work, node: onnx.NodeProto) -> str:
    reason = work.reasons.get(node.name, "it stands for a scatter whose positions come from data")
    return f"{reason[0].upper()}{reason[1:]}."
