"""Reduce a failing subject to the smallest that still fails in the same way."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import replace

from scatterlab.calls.call import Call
from scatterlab.errors import ScatterError
from scatterlab.exporters import own
from scatterlab.exporters.export import exporter_named, names_in
from scatterlab.exporters.exported import Dynamic, Exported
from scatterlab.programs.opening import from_code
from scatterlab.programs.program import Program
from scatterlab.providers.provider import Provider
from scatterlab.reproducing.candidates import simpler_calls
from scatterlab.reproducing.scripts import export_script
from scatterlab.verdicts.attempts import attempt
from scatterlab.verdicts.comparison import examiners_for
from scatterlab.verdicts.examiner import CallExaminer, Examiner
from scatterlab.verdicts.isolation import call_of, form_of, isolate
from scatterlab.verdicts.route import Route, checked_route
from scatterlab.verdicts.row import Row
from scatterlab.verdicts.verdict import REPORTABLE, Verdict


def shrink(
    subject: Call | Program,
    *,
    exporter: str | None,
    opset: int = 18,
    provider: str | Provider = "cpu",
    repeats: int = 1,
    dynamic: Dynamic = False,
    constants: Iterable[str] = (),
    seconds: float = 60.0,
) -> Call | Program:
    """The smallest subject found, within about `seconds`, that fails on this route in the same way.

    A Program comes down to a Call where one of its scatters fails alone, and to a Program of one scatter where that
    takes constant indices or free sizes. Where the failure needs more of its context, the Program itself is returned.

    Args:
        subject: A Call or a Program that fails.
        exporter: The exporter that it fails with. None for an ONNX model.
        opset: The opset that it fails at.
        provider: The provider that it fails on.
        repeats: How many times to run each candidate. A race needs many.
        dynamic: As in `export`.
        constants: As in `export`.
        seconds: When to stop looking for a smaller one.

    Example:
        >>> drops_nan = sl.scatter_elements([np.nan, 2.0, 3.0], [2, 0], [5, 6], reduction="max")
        >>> sl.shrink(drops_nan, exporter="scatterlab").data.size
        1
    """
    options = {"repeats": repeats, "dynamic": dynamic, "constants": names_in(constants)}
    # Of a script's steps, the first that fails on this route is the one to shrink.
    for examiner in examiners_for(subject):
        row = attempt(examiner, examiner.route(exporter or own.EXPORTER.name, opset, provider, **options))
        if row.verdict in REPORTABLE:
            break
    if row.verdict not in REPORTABLE | {Verdict.FALLBACK}:
        raise ScatterError(f"There is no failure to shrink: the verdict on this route is {row.verdict}. {row.detail}")
    smallest = shrink_row(examiner, row, seconds)
    if smallest is None:
        return subject
    call, route = call_of(smallest), smallest.route
    needs_context = examiner.calls and (route.constants or route.dynamic)
    return from_code(export_script(call, route.request), name="smallest") if needs_context else call.replace()


def shrink_row(examiner: Examiner, failure: Row, seconds: float) -> Row | None:
    """The row of the smallest call that fails in this way, or None for a Program whose scatters do not fail alone."""
    deadline, smallest = time.monotonic() + seconds, isolate(examiner, failure)
    if smallest is None:
        return None
    tried = {call_of(smallest)}
    while True:
        cells = smallest.wrong_cells
        for candidate in simpler_calls(call_of(smallest), cells[0].tolist() if len(cells) else None):
            if time.monotonic() > deadline:
                return smallest
            if candidate in tried:
                continue
            tried.add(candidate)
            row = attempt_reusing(smallest.exported, candidate, _adapted(smallest.route, candidate))
            if row._judgement.kind == smallest._judgement.kind:
                smallest = row
                break
        else:
            return smallest


def _adapted(route: Route, call: Call) -> Route:
    """The route, for a call whose arrays may have lost axes or changed names."""
    constants = tuple(name for name in route.constants if name in call.arrays)
    return checked_route(call, replace(route, dynamic=bool(route.dynamic), constants=constants))


def attempt_reusing(exported: Exported | None, call: Call, route: Route) -> Row:
    """A change of values alone can reuse the last export, which saves a second or so with torch's exporter."""
    examiner = CallExaminer(call)
    if exported and exported.call and exported.request == route.request and form_of(call) == form_of(exported.call):
        exporter = exporter_named(route.exporter)
        # A trace may fix the values in the graph, and our own lowering is quick anyway.
        if not (exporter.traces or exporter.lower):
            with contextlib.suppress(ScatterError):
                reused = replace(exported, feeds=exported.feeds_for(call), call=call)
                examiner.remembered(route.request, lambda: reused)
    return attempt(examiner, route)
