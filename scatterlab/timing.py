"""Time providers as a call grows, or as its index repeats more, and judge every answer that was timed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from scatterlab.api.comparing import compare
from scatterlab.calls.call import Call
from scatterlab.calls.operations.along import index_add
from scatterlab.calls.operations.elementwise import scatter, scatter_add, scatter_reduce
from scatterlab.calls.operations.indexed import index_put
from scatterlab.calls.operations.onnx_nodes import scatter_nd
from scatterlab.calls.rules import choice_problem
from scatterlab.errors import ScatterError, refuse
from scatterlab.markup import html_table, text_table
from scatterlab.providers.provider import Provider, as_provider
from scatterlab.resource_limits import check_array
from scatterlab.workers.cancellation import check_cancelled

#: Makes a call from a number of writes and a share of duplicates.
Workload = Callable[[int, float], Call]

SIZES = (2**10, 2**12, 2**14, 2**16, 2**18, 2**20)
SHARES = (0.0, 0.25, 0.5, 0.75, 0.9, 0.99)
PROVIDERS = ("cpu", "torch-cpu", "scatterlab-cpu")

_ROW = 64


def repeating_index(count: int, share: float) -> np.ndarray:
    """`count` entries below `count`, in a seeded random order, of which this share repeat another."""
    chance = np.random.default_rng(0)
    distinct = chance.permutation(count)[: max(1, round(count * (1 - share)))]
    return chance.permutation(np.concatenate([distinct, chance.choice(distinct, count - distinct.size)]))


def _workload(build: Callable[[np.ndarray, np.ndarray, np.ndarray], Call], *row: int) -> Workload:
    def make(size: int, duplicates: float) -> Call:
        shape = (max(1, size // _ROW), *row) if row else (size,)
        check_array("The index", shape, 8)
        # Small whole numbers add exactly, so a lost update cannot pass for rounding.
        source = np.random.default_rng(1).integers(1, 4, shape).astype(np.float32)
        return build(np.zeros(shape, np.float32), repeating_index(shape[0], duplicates), source)

    return make


WORKLOADS: dict[str, Workload] = {
    "scatter": _workload(lambda data, index, source: scatter(data, 0, index, source)),
    "scatter_add": _workload(lambda data, index, source: scatter_add(data, 0, index, source)),
    "scatter_reduce amax": _workload(lambda data, index, source: scatter_reduce(data, 0, index, source, "amax")),
    "index_add rows": _workload(lambda data, index, source: index_add(data, 0, index, source), _ROW),
    "index_put rows": _workload(lambda data, index, source: index_put(data, (index,), source, True), _ROW),
    "scatter_nd add rows": _workload(lambda data, index, source: scatter_nd(data, index[:, None], source, "add"), _ROW),
}


@dataclass(frozen=True)
class Point:
    provider: str
    size: int
    duplicates: float
    #: The median of the runs, without the session or transfers. None where nothing ran.
    seconds: float | None
    verdict: str
    detail: str


@dataclass(frozen=True, repr=False)
class Timings:
    points: list[Point]

    def _table(self) -> tuple[tuple[str, ...], list[tuple[Any, ...]]]:
        rows = [
            (p.provider, f"{p.size:,}", f"{p.duplicates:.0%}", p.seconds and f"{p.seconds * 1000:.3f}", p.verdict)
            for p in self.points
        ]
        return ("provider", "writes", "duplicates", "run ms", "verdict"), rows

    def __repr__(self) -> str:
        return text_table(*self._table())

    def _repr_html_(self) -> str:
        return html_table(*self._table())


@dataclass(frozen=True)
class Sweep:
    """What to time: each of `sizes` at `duplicates`, or against "duplicates" each of `shares` at `size`.

    Example:
        >>> timings = sl.timing.Sweep("scatter_add", providers=["cpu"], sizes=[100, 1000]).measure()
        >>> [(point.size, point.verdict) for point in timings.points]
        [(100, 'match'), (1000, 'match')]
    """

    workload: str | Workload = "scatter_add"
    against: str = "size"
    providers: Iterable[str | Provider] = PROVIDERS
    sizes: Iterable[int] = SIZES
    shares: Iterable[float] = SHARES
    size: int = 2**18
    duplicates: float = 0.5
    repeats: int = 9

    def __post_init__(self) -> None:
        providers, sizes, shares = (_members(name, getattr(self, name)) for name in ("providers", "sizes", "shares"))
        refuse(
            None if callable(self.workload) else choice_problem("workload", self.workload, list(WORKLOADS)),
            choice_problem("against", self.against, ("size", "duplicates")),
            *(_count_problem("A size", size) for size in (*sizes, self.size)),
            _count_problem("repeats", self.repeats),
            *(_share_problem(share) for share in (*shares, self.duplicates)),
        )
        vars(self).update(
            providers=tuple(dict.fromkeys(map(as_provider, providers))),
            sizes=tuple(sorted(set(map(int, sizes)))),
            shares=tuple(sorted(set(map(float, shares)))),
            size=int(self.size),
            duplicates=float(self.duplicates),
            repeats=int(self.repeats),
        )

    @property
    def cases(self) -> list[tuple[int, float]]:
        """The size and the share of duplicates of each call."""
        if self.against == "size":
            return [(size, self.duplicates) for size in self.sizes]
        return [(self.size, share) for share in self.shares]

    def measure(self, on_point: Callable[[Point], object] | None = None) -> Timings:
        """Time every provider on one case before the next, so that a busy spell weighs on all of them."""
        make = self.workload if callable(self.workload) else WORKLOADS[self.workload]
        points: list[Point] = []
        for size, share in self.cases:
            call = make(size, share)
            if not isinstance(call, Call):
                raise ScatterError(f"The workload must return a Call, but gave a {type(call).__name__}.")
            for provider in self.providers:
                check_cancelled()
                (row,) = compare(
                    call,
                    exporters=["scatterlab"],
                    providers=[provider],
                    repeats=self.repeats,
                    diagnose=False,
                    progress=False,
                ).rows
                seconds = row.run.timing.run_seconds if row.run else None
                points.append(Point(row.settings.label, size, share, seconds, row.verdict, row.detail))
                if on_point:
                    on_point(points[-1])
        return Timings(points)


def _members(name: str, given: Any) -> list[Any]:
    members = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    refuse(None if members else f"{name} is empty, which leaves nothing to time. Keep at least one.")
    return members


def _count_problem(name: str, value: Any) -> str | None:
    if isinstance(value, Real) and 1 <= float(value) < 2**63 and float(value).is_integer():
        return None
    return f"{name} is {value!r}, but must be a whole number of at least 1."


def _share_problem(value: Any) -> str | None:
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return None
    return f"A share of duplicates is {value!r}, but must lie between 0 and 1. Write 0.5 for 50%."
