"""Take a model through the steps of a rewrite, and check the result."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import onnx_ir as ir

from scatterlab.calls.rules import choice_problem
from scatterlab.errors import ScatterError, UnsupportedError, refuse
from scatterlab.exporters.older_forms import older_form
from scatterlab.graphs.claims import claims_of, supports_claims
from scatterlab.graphs.dimensions import shared
from scatterlab.graphs.downgrade import downgrade
from scatterlab.graphs.editing import inline_functions, normalize
from scatterlab.graphs.inputs import GUESSED_SIZES, sizings_for
from scatterlab.graphs.protos import OPSETS, SCATTER_BUILDERS
from scatterlab.graphs.scatters import is_scatter, scatters_in
from scatterlab.graphs.scopes import to_ir, to_proto
from scatterlab.graphs.shapes import ShapeInference
from scatterlab.graphs.upgrade import upgrade
from scatterlab.rewriting.checking import Check, check
from scatterlab.rewriting.fixed import replace_fixed
from scatterlab.rewriting.invalid import problems_of
from scatterlab.rewriting.masks import replace_masked
from scatterlab.rewriting.safe import make_safe
from scatterlab.rewriting.sources import Source
from scatterlab.rewriting.targets import TargetProvider
from scatterlab.rewriting.work import Change, Work

_MAX_ROUNDS = 3
#: A batch and any other dynamic axis are timed at these sizes, unless the user's inputs give others.
_TIMED_SIZES = (2, 64)
#: For a model that writes further along its first axis than the other guesses reach.
_LARGE_SIZES = (96, 96)


@dataclass(frozen=True, repr=False)
class Kept:
    """A scatter that a rewrite left in the model."""

    node: str
    operator: str
    reason: str

    def __repr__(self) -> str:
        return f"{self.node} ({self.operator}): {self.reason}"


def checked_options(avoid: Iterable[str], opset: int | None) -> frozenset[str]:
    avoided = frozenset([avoid] if isinstance(avoid, str) else avoid)
    refuse(*(choice_problem("An operator in avoid", name, list(SCATTER_BUILDERS)) for name in avoided))
    if opset is not None and (type(opset) is not int or opset not in OPSETS):
        raise ScatterError(f"opset is {opset!r}, but must be a whole number from {OPSETS[0]} to {OPSETS[-1]}.")
    return avoided


def rewritten(
    source: Source, target: TargetProvider | None, avoid: frozenset[str], opset: int | None = None
) -> tuple[Work, list[Kept], Check]:
    """Raises if a scatter that must go cannot, or if the new model fails its check."""
    try:
        work, kept = _changed(source, target, avoid, opset, trusts_claims=False)
    except UnsupportedError as error:
        if not claims_of(source.model):
            raise
        if not supports_claims(source.model, source.feeds):
            advice = (
                "It may rely on the shapes that the model declares, if you give feeds for all inputs that fit them."
            )
            raise UnsupportedError(*error.problems, advice) from None
        work, kept = _changed(source, target, avoid, opset, trusts_claims=True)
    checked = check(work)
    if work.changes and checked.rows[0].verdict.is_failure:
        raise ScatterError(f"The rewritten model failed its check, so it is not returned. {checked.rows[0].detail}")
    return work, kept, checked


def _changed(
    source: Source, target: TargetProvider | None, avoid: frozenset[str], opset: int | None, trusts_claims: bool
) -> tuple[Work, list[Kept]]:
    sizings = sizings_for(source.model, source.feeds, [_TIMED_SIZES])
    sizings += [sizing for guess in (*GUESSED_SIZES, _LARGE_SIZES) for sizing in sizings_for(source.model, {}, [guess])]
    assumptions = claims_of(source.model) if trusts_claims else []
    work = Work(source, source.editable(), target, avoid, sizings, trusts_claims, assumptions)
    _prepare(work, opset)
    replace_fixed(work)
    replace_masked(work)
    _make_safe(work)
    if opset is not None and opset < work.opset:
        _move_down(work, opset)
        _make_safe(work)
    kept = [Kept(str(node.name), node.op_type, _reason(work, str(node.name))) for node in scatters_in(work.model)]
    if stuck := [each for each in kept if each.operator in avoid]:
        raise UnsupportedError(
            *(f"Node {each.node} ({each.operator}) cannot be replaced. {each.reason}" for each in stuck)
        )
    return work, kept


def _prepare(work: Work, opset: int | None) -> None:
    """Bring the scatters into the graph itself, and into an opset that has today's operators."""
    if any(is_scatter(node) for function in work.model.functions.values() for node in function.all_nodes()):
        inline_functions(work.model)
        reason = "A scatter's sizes are known only where it is used."
        work.changes.append(Change((), "Its functions were inlined.", reason))
    normalize(work.model)
    inference, current = ShapeInference(work.model, trusts_claims=work.trusts_claims), work.opset
    refuse(*(f"node {node.name}: {each}" for node in scatters_in(work.model) for each in problems_of(inference, node)))
    _drop_unproven_sizes(inference)
    if (opset or 0) > current or (current < OPSETS[0] and scatters_in(work.model)):
        work.model = to_ir(upgrade(to_proto(work.model), opset or OPSETS[0]), work.source.folder)
        reason = "That was asked for." if opset else "Scatter is deprecated, and ScatterElements arrived then."
        work.changes.append(Change((), f"It was moved from opset {current} to {opset or OPSETS[0]}.", reason))
    normalize(work.model)


def _drop_unproven_sizes(inference: ShapeInference) -> None:
    """ONNX Runtime believes `value_info`, and would give a size that is out of date to new nodes which read it."""
    model = inference.model
    inner = {value for graph in model.graphs() for value in graph.inputs}
    inner |= {value for node in model.graph.all_nodes() for value in node.outputs}
    for value in inner - {*model.graph.inputs, *model.graph.outputs}:
        if value.shape is not None:
            declared = [size if isinstance(size, int) else size.value for size in value.shape]
            proven = shared(declared, inference.onnx_shape(value))
            value.shape = None if proven is None else ir.Shape(proven)  # type: ignore[arg-type]


def _make_safe(work: Work) -> None:
    """One replacement may need another, as when TensorScatter becomes a ScatterElements that is to be avoided."""
    for _ in range(_MAX_ROUNDS):
        if not make_safe(work):
            return


def _move_down(work: Work, opset: int) -> None:
    before, current, scatters = to_proto(work.model), work.opset, scatters_in(work.model)
    downgrade(work.model, opset, older_form, trusts_claims=work.trusts_claims)
    work.changes.append(Change((), f"It was moved from opset {current} to {opset}.", "That was asked for."))
    if lowered := tuple(sorted(str(node.name) for node in scatters if node.graph is None)):
        what = "Replaced by a sort, a loop and a scatter that only replaces."
        work.changes.append(Change(lowered, what, f"Opset {opset} has no such reduction."))
        work.unchecked |= dict.fromkeys(lowered, before)


def _reason(work: Work, node: str) -> str:
    reason = work.reasons.get(node, "it stands for a scatter whose positions come from data")
    return f"{reason[0].upper()}{reason[1:]}."
