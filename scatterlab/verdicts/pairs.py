"""A Pair is what one comparison of models is about: a candidate, its reference, and the inputs to try on both."""

from __future__ import annotations

import abc
import enum
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from scatterlab.calls.call import Call
from scatterlab.dtypes import is_float
from scatterlab.errors import ScatterError, UnavailableError
from scatterlab.graphs import variations
from scatterlab.graphs.inputs import Axes, Feeds
from scatterlab.kernels.tolerance import Tolerance
from scatterlab.programs.program import Alteration, Example
from scatterlab.verdicts.judge import MATCH, Judgement

Outputs = list[Any]
#: Gives the reference's answer for these inputs, or raises a ScatterError that says why it has none.
Expect = Callable[[Feeds], Example]


class Provenance(enum.Enum):
    """Where a set of inputs comes from, which decides what it means if one side does not take it."""

    #: From the user or their script. If the reference refuses them, something is left untested.
    GIVEN = enum.auto()
    #: Made for a shape that the user named. The candidate must run, even if the reference does not.
    SHAPE = enum.auto()
    #: Nobody asked about these, so only a proven fault counts.
    MADE_UP = enum.auto()


@dataclass(eq=False)
class Case:
    """One set of inputs to try. Of its forms, the first that the reference takes is used."""

    name: str
    provenance: Provenance
    forms: Sequence[Feeds]
    expect: Expect
    #: Whether a reader is told if it could not be tried.
    is_announced: bool = False

    @classmethod
    def given(cls, name: str, example: Example) -> Case:
        return cls(name, Provenance.GIVEN, [example.feeds], lambda feeds: example)

    @staticmethod
    def first_of(forms: Iterable[Feeds], expect: Expect) -> Example | None:
        answer = _first_answer(forms, expect)
        return None if isinstance(answer, str) else answer

    @cached_property
    def example(self) -> Example | str:
        """The reference's answer, or why it has none."""
        return _first_answer(self.forms, self.expect)


def _first_answer(forms: Iterable[Feeds], expect: Expect) -> Example | str:
    refusal = ""
    for feeds in forms:
        try:
            return expect(feeds)
        except UnavailableError:
            raise
        except ScatterError as error:
            refusal = refusal or str(error).partition("\n")[0]
    return refusal


@dataclass
class Observed:
    """The scatters inside the candidate, each judged exactly on the inputs that it really got."""

    judgement: Judgement = MATCH
    #: The keys of those that were seen to be right.
    seen: Collection[Hashable] = ()
    #: A fault that may come from observing itself, and so counts only if the outputs are wrong too.
    suspected: Judgement = MATCH


@dataclass
class Retraced:
    """What came of following the choices that the runtime was free to make, such as the order of duplicate writes."""

    #: What the reference gives when it goes on from those choices, each of which was checked.
    outputs: Outputs | None = None
    cause: str = "the rounding of sums"
    is_order: bool = False
    #: The outputs that something unobservable can reach, and a sentence on what that is.
    unseen: Collection[str] = ()
    doubt: str = "The outputs differ after duplicate indices or ties, and it cannot be seen whether those explain it."
    #: For such an output, a mask of the only cells that it can reach, if that is known.
    reach: Mapping[str, np.ndarray] = field(default_factory=dict)
    #: Where the fault lies, if that was found.
    finding: str | None = None


class Pair(abc.ABC):
    """Only `run` and `names` are needed. What else a Pair can do lets more be explained, and more be proven."""

    tolerance: Tolerance
    #: The 16-bit float that the reference computes in, if there is one.
    precision: str | None = None
    #: The first is the subject's own example.
    cases: Sequence[Case]
    #: What a reader calls each scatter that a pass must have put to the test, by its key.
    scatters: dict[Hashable, str]

    @abc.abstractmethod
    def names(self, example: Example) -> list[str]:
        """Of the outputs."""

    @abc.abstractmethod
    def run(self, example: Example, assess: Callable[[Outputs], Judgement], provenance: Provenance) -> Judgement:
        """Run the candidate on the example's inputs, and give the worst that `assess` makes of its outputs."""

    def refusal(self, feeds: Feeds) -> str | None:
        """Why the candidate does not even take these inputs."""
        return None

    def remark_on(self, example: Example) -> str | None:
        """What may be why the candidate fails on these inputs, although it is right on its own."""
        return None

    def altered(self, example: Example, alteration: Alteration) -> Outputs | None:
        """What the reference gives when it is widened or jittered. None if that cannot be done."""
        return None

    def retrace(self, example: Example, agree: Callable[[Outputs, Outputs], bool]) -> Iterable[Retraced]:
        """Cheaper attempts come first. `agree` tells whether two lists of outputs are the same apart from rounding."""
        return ()

    def observe(self, example: Example) -> Observed | None:
        return None

    def calls_of(self, example: Example, scatter: Hashable) -> list[Call] | None:
        """The calls that this scatter made in the reference. None if that is not known."""
        return None

    def is_constant(self, example: Example, scatter: Hashable, *, only_positions: bool) -> bool:
        """Whether no input can change this scatter's arrays, or the cells that it writes to."""
        return False

    def without_writes(self, example: Example, scatter: Hashable) -> Outputs | None:
        """The outputs if this scatter wrote nothing."""
        return None

    def better_cases(self) -> Iterable[Case]:
        """Inputs to try while some scatter or output has not been put to the test."""
        return ()


def _as_sound_as(own: Example, expect: Expect) -> Expect:
    """Made-up inputs that bring infinities or NaN, which the example lacks, lie outside the model's domain."""

    def is_finite(example: Example) -> bool:
        arrays = (each for each in example.outputs or () if isinstance(each, np.ndarray) and is_float(each.dtype))
        return all(np.isfinite(array).all() for array in arrays)

    def expect_sound(feeds: Feeds) -> Example:
        example = expect(feeds)
        if is_finite(own) and not is_finite(example):
            raise ScatterError("Its answer is not finite.")
        return example

    return expect_sound


def value_cases(own: Example, expect: Expect, constants: Sequence[float] = ()) -> list[Case]:
    """`constants` are the numbers that either side compares values with."""
    kinds = {
        "other values": variations.other_values(own.feeds),
        "integers beyond the example's": variations.other_ranges(own.feeds),
        "a number that the model looks for": variations.special_values(own.feeds, constants),
    }
    sound = _as_sound_as(own, expect)
    return [Case(name, Provenance.MADE_UP, [feeds], sound) for name, made_up in kinds.items() for feeds in made_up]


def provoking_cases(own: Example, expect: Expect, constants: Sequence[float]) -> Iterator[Case]:
    for feeds in itertools.chain(variations.provoking_values(own.feeds, constants), variations.not_finite(own.feeds)):
        yield Case("values that make its scatters write", Provenance.MADE_UP, [feeds], _as_sound_as(own, expect))


def size_cases(
    own: Example,
    expect: Expect,
    axes: Axes,
    limits: Mapping[str, tuple[int, int]],
    *,
    nearby: bool,
    named: Collection[str] = (),
) -> list[Case]:
    """Each dynamic axis at 1 and, with `nearby`, all of them one longer and one shorter, within their `limits`.

    The axes of the inputs whose shapes the user has `named` are left alone.
    """
    axes = {symbol: places for symbol, places in axes.items() if not any(name in named for name, _ in places)}
    sizes = {symbol: own.feeds[name].shape[axis] for symbol, ((name, axis), *_) in axes.items()}
    cases, sound = [], _as_sound_as(own, expect)

    def allows(symbol: str, size: int) -> bool:
        lowest, highest = limits.get(symbol, (1, size))
        return lowest <= size <= highest

    for change in (1, -1) if nearby else ():
        symbols = [each for each, size in sizes.items() if min(size, size + change) > 1 and allows(each, size + change)]
        if changed := {place: sizes[symbol] + change for symbol in symbols for place in axes[symbol]}:
            cases.append(Case("other shapes", Provenance.MADE_UP, list(variations.resized(own.feeds, changed)), sound))
    # An axis of size 1 may be one that broadcasts, so each of those grows on its own.
    others = {symbol: 1 if size > 1 else 2 for symbol, size in sizes.items() if size > 1 or (size == 1 and nearby)}
    for symbol, size in others.items():
        if allows(symbol, size):
            (name, axis), forms = axes[symbol][0], list(variations.with_size(own.feeds, axes, symbol, size))
            label = f"size {size} on axis {axis} of {name}"
            cases.append(Case(label, Provenance.MADE_UP, forms, sound, is_announced=size == 1))
    return cases


def shape_cases(own: Example, expect: Expect, axes: Axes, shapes: Any) -> list[Case]:
    cases = []
    for sizes in variations.shapes_asked_for(shapes, own.feeds, axes):
        forms = list(variations.resized(own.feeds, sizes))
        name = variations.describe_shapes({name: forms[0][name] for name in shapes})
        cases.append(Case(f"the shape {name}", Provenance.SHAPE, forms, expect))
    return cases
