"""Sizes that may be symbolic, and the shapes that operators give when their inputs' values decide them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

#: A Slice that ends here or later means "to the end", as exporters write it.
FAR = 2**31 - 1
_LONGEST_SHOWN = 24


class Formula(str):
    """A symbol that is computed from other sizes."""

    compute: Callable[..., int]
    operands: Sequence[Any]


@dataclass(frozen=True)
class SymbolicDimension:
    """A product of a number and of symbols. It is never negative. Two that are equal here are equal in every run."""

    symbols: tuple[str, ...]
    factor: int = 1

    def __str__(self) -> str:
        return "*".join([*([] if self.factor == 1 else [str(self.factor)]), *self.symbols])


Size = int | SymbolicDimension
#: Each member is a Size. Most code has already made sure which kind, in ways that a type checker cannot follow.
Shape = tuple[Any, ...]


def is_static(shape: Iterable[Any]) -> bool:
    return all(isinstance(size, int) for size in shape)


def _formula(text: str, compute: Callable[..., int], *operands: Any) -> SymbolicDimension:
    symbol = Formula(text)
    symbol.compute, symbol.operands = compute, operands
    return SymbolicDimension((symbol,))


def evaluated(size: Size, number_for: Callable[[str], int]) -> int:
    """`number_for` is asked for each symbol that does not follow from others."""
    if isinstance(size, int):
        return size
    return size.factor * math.prod(
        symbol.compute(*(evaluated(each, number_for) for each in symbol.operands))
        if isinstance(symbol, Formula)
        else number_for(symbol)
        for symbol in size.symbols
    )


def symbols_in(shape: Shape) -> set[str]:
    """Those that do not follow from others."""
    symbols = [symbol for size in shape if not isinstance(size, int) for symbol in size.symbols]
    return {each for s in symbols for each in (symbols_in(tuple(s.operands)) if isinstance(s, Formula) else [s])}


def short_form(size: Size, named: Iterable[str]) -> int | str:
    """For a reader, to whom only the inputs' symbols mean anything. Any other size is "?"."""
    if isinstance(size, int):
        return size
    return str(size) if symbols_in((size,)) <= set(named) and len(str(size)) <= _LONGEST_SHOWN else "?"


def _parts(size: Size) -> tuple[int, Counter[str]]:
    return (size.factor, Counter(size.symbols)) if isinstance(size, SymbolicDimension) else (size, Counter())


def _size(factor: int, symbols: Counter[str]) -> Size:
    return SymbolicDimension(tuple(sorted(symbols.elements())), factor) if symbols and factor else factor


def times(left: Size | None, right: Size | None) -> Size | None:
    """None stands for a number that is not known, here and below."""
    if left is None or right is None:
        return None
    (first, ours), (second, theirs) = _parts(left), _parts(right)
    return None if first * second < 0 and (ours or theirs) else _size(first * second, ours + theirs)


def product(sizes: Iterable[Size | None]) -> Size | None:
    total: Size | None = 1
    for size in sizes:
        total = times(total, size)
    return total


def divided(whole: Size | None, part: Size | None) -> Size | None:
    """The quotient, if it is certain to be exact."""
    if whole is None or part is None:
        return None
    (first, ours), (second, theirs) = _parts(whole), _parts(part)
    return _size(first // second, ours - theirs) if second > 0 and first % second == 0 and not theirs - ours else None


def plus(left: Size | None, right: Size | None) -> Size | None:
    if left is None or right is None or _parts(left)[0] < 0 or _parts(right)[0] < 0:
        return left + right if isinstance(left, int) and isinstance(right, int) else None
    if is_static((left, right)):
        return left + right  # type: ignore[operator]
    if 0 in (left, right):
        return right if left == 0 else left
    return _formula(f"({'+'.join(sorted(map(str, (left, right))))})", int.__add__, left, right)


def equal(left: Size | None, right: Size | None) -> bool | None:
    if left is None or right is None:
        return None
    if left == right or is_static((left, right)):
        return left == right
    return False if min(_parts(left)[0], _parts(right)[0]) < 0 else None


def broadcast(left: Sequence[Any], right: Sequence[Any]) -> list[Size | None]:
    def common(first: Size | None, second: Size | None) -> Size | None:
        if second == 1 or first == second or (isinstance(first, int) and first != 1):
            return first
        return second if first == 1 or isinstance(second, int) else None

    rank = max(len(left), len(right))
    return list(map(common, *([1] * (rank - len(side)) + list(side) for side in (left, right))))


def shared(left: Sequence[Any] | None, right: Sequence[Any] | None) -> list[Size | None] | None:
    """What is known of a value that may have either shape."""
    if left is None or right is None or len(left) != len(right):
        return None
    return [one if one == other else None for one, other in zip(left, right)]


def reshaped(shape: Shape | None, wanted: Sequence[Size | None], allows_zero: bool) -> list[Size | None]:
    sizes = [
        (shape[axis] if shape else None) if size == 0 and not allows_zero else size for axis, size in enumerate(wanted)
    ]
    rest = divided(product(shape), product(size for size in sizes if size != -1)) if shape is not None else None
    return [rest if size == -1 else size for size in sizes]


def sliced(size: Size, start: Any, stop: Any, step: Any) -> Size:
    """A bound is a size, or else a text that names the value which holds it."""
    if is_static((size, start, stop, step)):
        return _slice_length(size, start, stop, step)
    is_far = isinstance(stop, int) and isinstance(step, int) and (stop if step > 0 else -stop) >= FAR
    reaches_the_end = is_far or (stop == size and step == 1)
    if start == 0 and step == 1 and reaches_the_end:
        return size
    text = f"{size}[{start}:{'' if reaches_the_end else stop}{'' if step == 1 else f':{step}'}]"
    if any(isinstance(bound, str) for bound in (start, stop, step)):
        return SymbolicDimension((text,))
    return _formula(text, _slice_length, size, start, stop, step)


def _slice_length(size: Any, start: int, stop: int, step: int) -> int:
    return len(range(size)[start : stop : step or 1])
