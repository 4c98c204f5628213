"""Time one case on several releases, so that whatever else the machine does falls on all of them alike."""

from __future__ import annotations

import statistics
from collections.abc import Mapping

from scatterlab.calls.call import Call
from scatterlab.errors import ScatterError
from scatterlab.graphs.runnable import Runnable
from scatterlab.providers.running import execute
from scatterlab.reproducing.history import Times
from scatterlab.verdicts.row import Row

_ROUNDS = 9
_ROUND_SECONDS = 0.03
_MAX_RUNS = 200


def interleaved_times(rows: Mapping[str, Row]) -> dict[str, Times]:
    """Each round runs every release once, and every other round goes in the opposite order."""
    runs = dict.fromkeys(rows, 3)
    medians: dict[str, list[float]] = {release: [] for release in rows}
    for number in range(_ROUNDS + 1):
        for release in list(rows)[:: 1 if number % 2 else -1]:
            row = rows[release]
            run = execute(_timed(row), row.settings, repeats=runs[release], places_nodes=False)
            medians[release].append(run.timing.run_seconds)
            runs[release] = max(3, min(_MAX_RUNS, int(_ROUND_SECONDS / max(run.timing.run_seconds, 1e-6))))
    # The first round only warms up.
    return {release: Times(*statistics.quantiles(each[1:])) for release, each in medians.items()}


def _timed(row: Row) -> Runnable | Call:
    subject = row.exported or row._about.call
    if subject is None:
        raise ScatterError(
            f"{row.provider} does not run a whole Program, so it cannot time one. Give one of its calls."
        )
    return subject
