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

from scatterlab.api.report import Report
from scatterlab.errors import ScatterError
from scatterlab.graphs.loading import open_model
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scopes import to_proto
from scatterlab.graphs.weights import data_files, external_tensors, save_with_data, stored
from scatterlab.markup import html_table
from scatterlab.providers.provider import Provider
from scatterlab.rewriting.rewriter import Kept, Options, checked_options, rewritten
from scatterlab.rewriting.sources import Source, open_source
from scatterlab.rewriting.targets import target_named
from scatterlab.rewriting.work import Change, listed

_MAX_IN_ONE_MESSAGE = 2**31 - 2**26


@dataclass(frozen=True, eq=False, repr=False)
class Rewrite:
    """What `rewrite` gives: a new model, with what was changed, what was kept, and the check against the original."""

    changes: list[Change]
    kept: list[Kept]
    report: Report
    #: The seconds that the model takes on ONNX Runtime's CPU before and after. None if it was not run whole.
    seconds: tuple[float, float] | None
    #: What must hold of the inputs for the new model to be right. It is empty if that is so for all of them.
    assumptions: list[str] = field(default_factory=list)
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
        added = {name for change in self.changes for name in change.added}
        replaced = sum(name not in added for change in self.changes for name in change.nodes)
        subject = "1 scatter was" if replaced == 1 else f"{replaced} scatters were"
        counts = f"{subject} replaced, and the new model has {len(self.kept) or 'none'}."
        counts += "".join(f" It assumes that {each[0].lower()}{each[1:]}" for each in self.assumptions)
        if not self.seconds or not self.changes:
            return counts
        before, after = self.seconds
        return f"{counts} On cpu it takes {after * 1000:.3g} ms, against {before * 1000:.3g} ms before."

    def to_json(self) -> str:
        lists = {"changes": list(map(asdict, self.changes)), "kept": list(map(asdict, self.kept))}
        checked = {"conclusion": self.report.conclusion, "report": json.loads(self.report.to_json())}
        return json.dumps(
            {"summary": self.summary, "seconds": self.seconds, "assumptions": self.assumptions} | lists | checked,
            indent=2,
        )

    def _alike(self) -> list[tuple[str, str, str]]:
        """The nodes, what was done and why, with one entry for all that were treated alike."""
        nodes: dict[tuple[str, str], list[str]] = {}
        for change in self.changes:
            nodes.setdefault((change.what, change.reason), []).extend(change.nodes)
        for each in self.kept:
            nodes.setdefault((f"Kept as {each.operator}.", each.reason), []).append(each.node)
        return [(listed(names) or "The model", *words) for words, names in nodes.items()]

    def __repr__(self) -> str:
        lines = [f"{nodes}: {what} {reason}" for nodes, what, reason in self._alike()]
        remarks = [*self.report.untested[1:], *self.report.notes]
        return "\n\n".join(
            filter(None, [f"{self.report.summary}\n{self.summary}", "\n".join(lines), "\n".join(remarks)])
        )

    def _repr_html_(self) -> str:
        heading = f"<p><b>{html.escape(self.report.summary)}</b><br>{html.escape(self.summary)}</p>"
        return (
            heading
            + html_table(("node", "what", "why"), self._alike())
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
    shapes: Mapping[str, Any] | None = None,
    repair: bool = False,
    timed: bool = False,
) -> Rewrite:
    """A new model in which scatters are replaced or made safe, checked against the original.

    With no options, it makes only changes that are faster or safer.

    Args:
        model: An ONNX model, its path, or what `export` gave. It is not changed.
        target: A provider's name. What that provider needs is changed too.
        avoid: The scatter operators that must go, such as ["ScatterND", "ScatterElements"].
        opset: The opset to move to, which may be lower than the model's.
        feeds: Real inputs, as in `load`. They give the sizes at which costs are counted, and are part of the check.
        release: The target's release to go by, as in `audit`.
        shapes: For an input, a shape or the smallest and the largest, as in `compare`. They are part of the check.
        repair: Whether an invalid scatter that has one sensible reading is made valid, and not refused.
        timed: Whether forms are chosen by timing them here. The new model may then differ from run to run.

    Example:
        >>> call = sl.setitem(np.zeros((2, 6), "float32"), np.s_[:, ::2], np.ones((2, 3), "float32"))
        >>> new = sl.rewrite(sl.export(call).model, avoid=["ScatterND", "ScatterElements"])
        >>> new.kept, new.report.conclusion
        ([], 'passes')
    """
    avoided, source = checked_options(avoid, opset), open_source(model, feeds, shapes)
    work, kept, checked = rewritten(source, Options(target_named(target, release), avoided, opset, repair, timed))
    subject = checked.examiner.subject
    report = Report(checked.rows, subject.notes, _subject=subject, _examiners=[checked.examiner])
    proto = to_proto(work.model) if work.changes else source.model
    return Rewrite(work.changes, kept, report, checked.seconds, work.assumptions, _source=source, _proto=proto)
