"""Find the one Call behind a failure."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, definition_of
from scatterlab.exporters import own
from scatterlab.verdicts.attempts import attempt
from scatterlab.verdicts.examiner import CallExaminer, Examiner
from scatterlab.verdicts.route import Route, checked_route
from scatterlab.verdicts.row import Row
from scatterlab.verdicts.verdict import Stage

_MAX_ISOLATED = 8


def isolate(examiner: Examiner, failure: Row) -> Row | None:
    """The row of a Call that fails alone as this row does. Its judgement's `culprit` is that Call's number."""
    if failure._about.call is not None:
        return failure
    judgement, in_export = failure._judgement, failure._judgement.phase == Stage.EXPORT
    calls = judgement.inputs.example.calls if judgement.inputs else examiner.calls
    seen: list[Any] = []
    for number in range(len(calls)) if judgement.culprit is None else [judgement.culprit]:
        # Layers repeat, and so do their scatters.
        if (
            number >= len(calls)
            or calls[number].problems
            or form_of(calls[number]) in seen
            or len(seen) >= _MAX_ISOLATED
        ):
            continue
        seen.append(form_of(calls[number]))
        for route in _routes_alone(calls[number], failure.route):
            row = attempt(CallExaminer(calls[number]), route)
            if row.verdict == failure.verdict and (row._judgement.phase == Stage.EXPORT) == in_export:
                return replace(row, _judgement=replace(row._judgement, culprit=number))
    return None


def call_of(row: Row) -> Call:
    """For a row that is known to be about a Call."""
    assert row._about.call is not None
    return row._about.call


def form_of(call: Call) -> tuple[str, dict[str, Any]]:
    """Everything about a call except the values in its arrays."""
    return call.operation, map_arrays(call.arguments, lambda name, array: (array.dtype, array.shape))


def _routes_alone(call: Call, route: Route) -> Iterator[Route]:
    """The plain export, and then the contexts that matter most: constant indices, and free sizes."""
    plain, parameters = replace(route, dynamic=False), definition_of(call).parameters
    if not route.exports:
        yield route
    elif definition_of(call).node:
        yield replace(plain, exporter=own.EXPORTER.name, opset=max(route.request.opset, 11))
    else:
        yield plain
        # The arrays of a key are named after their places in it, and are all indices.
        indices = [n for n in call.arrays if n not in parameters or parameters[n].kind in ("index", "mask")]
        if indices:
            yield replace(plain, constants=tuple(indices))
        yield checked_route(call, replace(plain, dynamic=True))
