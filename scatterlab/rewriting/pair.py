"""Set a rewritten model, or one rewritten part of it, beside the original."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scatterlab.dtypes import half_among
from scatterlab.errors import RouteError, UnsupportedError
from scatterlab.graphs import altering
from scatterlab.graphs.inputs import Axes, Feeds
from scatterlab.graphs.runnable import Runnable
from scatterlab.graphs.scopes import compared_constants, dtypes_in
from scatterlab.graphs.variations import emptied
from scatterlab.kernels.tolerance import Tolerance
from scatterlab.programs.onnx_models.evaluating import STEADY_CPU, altered_outputs
from scatterlab.programs.program import Alteration, Example
from scatterlab.providers.provider import Provider
from scatterlab.providers.running import execute
from scatterlab.verdicts.examiner import run_and_judge
from scatterlab.verdicts.judge import Judgement
from scatterlab.verdicts.pairs import Case, Expect, Outputs, Pair, Provenance, Retraced, provoking_cases, value_cases
from scatterlab.verdicts.route import SECOND_RUNTIME, Route

_MAX_AXES_EMPTIED = 4


def expected_of(original: Runnable, feeds: Feeds) -> Example:
    """What the model gives before its rewrite. Raises if it does not take these inputs."""
    runnable = Runnable(original.proto, feeds)
    try:
        return Example(feeds, execute(runnable, STEADY_CPU).outputs, [])
    except UnsupportedError:
        # That the runtime lacks one of its scatters may be the very reason for the rewrite.
        return Example(feeds, execute(runnable, SECOND_RUNTIME).outputs, [])


def empty_cases(own: Example, expect: Expect, axes: Axes) -> list[Case]:
    return [
        Case(f"size 0 on axis {axis} of {name}", Provenance.MADE_UP, forms, expect)
        for symbol, ((name, axis), *_) in list(axes.items())[:_MAX_AXES_EMPTIED]
        for forms in emptied(own.feeds, axes, symbol)
    ]


@dataclass
class RewritePair(Pair):
    old: Runnable
    new: Runnable
    cases: Sequence[Case]
    provider: Provider
    tolerance: Tolerance
    #: The scatters that are gone, and so cannot be observed: for each label, a model that has them, and their names.
    dropping: Mapping[str, tuple[Runnable, Sequence[str]]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scatters = {label: label for label in self.dropping}
        self.precision = half_among(dtypes_in(self.old.ir))

    def names(self, example: Example) -> list[str]:
        return [output.name for output in self.old.proto.graph.output]

    def run(self, example: Example, assess: Callable[[Outputs], Judgement], provenance: Provenance) -> Judgement:
        return run_and_judge(
            Runnable(self.new.proto, example.feeds), Route(None, self.new.opset, self.provider), assess
        )

    def altered(self, example: Example, alteration: Alteration) -> Outputs | None:
        return altered_outputs(Runnable(self.old.proto, example.feeds), alteration)

    def retrace(self, example: Example, agree: Callable[[Outputs, Outputs], bool]) -> Iterator[Retraced]:
        """ONNX Runtime may be the one that departs from ONNX's definition, as when its max drops a NaN."""
        yield Retraced(self.altered(example, {}), "following ONNX's evaluator where the original on cpu does not")

    def without_writes(self, example: Example, scatter: Hashable) -> Outputs | None:
        model, names = self.dropping[str(scatter)]
        try:
            return expected_of(altering.without_writes(model, names), example.feeds).outputs
        except RouteError:
            return None

    def better_cases(self) -> Iterable[Case]:
        own = self.cases[0].example
        assert isinstance(own, Example)
        yield from value_cases(own, lambda feeds: expected_of(self.old, feeds))
        yield from provoking_cases(own, lambda feeds: expected_of(self.old, feeds), compared_constants(self.old.ir))
