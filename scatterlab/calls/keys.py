"""How torch reads a key such as `x[1, :, i, None, mask]`. Only ranks and dtypes matter, so lowerings share this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from scatterlab.errors import refuse


@dataclass(frozen=True, eq=False)
class Term:
    """What one member of a key does. Terms are compared by identity, since they hold arrays."""

    #: "pick" takes one position and drops the axis. "new" is None. An "index" or a "mask" is an advanced index.
    kind: Literal["slice", "pick", "new", "index", "mask"]
    #: The axes of the data that it addresses.
    axes: tuple[int, ...]
    member: Any
    #: Its place in the key. None for a slice that the key only implies.
    place: int | None = None

    @property
    def advanced(self) -> bool:
        return self.kind in ("index", "mask")


@dataclass(frozen=True)
class Layout:
    terms: tuple[Term, ...]
    #: The advanced indices broadcast together to one block of axes. In the selection, this many axes come before it.
    block_at: int

    @property
    def kept(self) -> list[Term]:
        """The terms that each give one axis of the selection."""
        return [term for term in self.terms if term.kind in ("slice", "new")]

    @property
    def advanced(self) -> list[Term]:
        return [term for term in self.terms if term.advanced]


def is_mask(member: Any) -> bool:
    return isinstance(member, bool) or (hasattr(member, "ndim") and member.dtype in ("bool", "uint8"))


def layout_of(key: Sequence[Any], rank: int, name: str = "key", *, picks: bool = True) -> Layout:
    """With `picks`, a 0-d index array acts as an integer, as between brackets. Without, these are index_put's rules."""
    used = sum(map(_axes_used, key))
    refuse(f"{name} addresses {used} axes, but data has only {rank}. Remove the surplus." if used > rank else None)
    terms: list[Term] = []
    axis, spare = 0, rank - used
    for place, member in enumerate([*key, Ellipsis]):
        if member is Ellipsis:
            repeated = spare == 0 and rank > used and any(later is not Ellipsis for later in key[place:])
            refuse(f"{name}[{place}] is a second '...', which is ambiguous. Keep only one." if repeated else None)
            terms += [Term("slice", (axis + step,), slice(None)) for step in range(spare)]
            axis, spare = axis + spare, 0
            continue
        axes = tuple(range(axis, axis + _axes_used(member)))
        terms.append(Term(_kind(member, picks), axes, member, place))
        axis += len(axes)
    if not picks and any(term.advanced and term.axes for term in terms):
        # Beside another index, index_put ignores a 0-d mask, even a false one.
        terms = [term for term in terms if term.axes]
    # Unlike NumPy, torch applies integers first, so two advanced indices with an integer between are adjacent.
    remaining = [term for term in terms if term.kind != "pick"]
    block = [place for place, term in enumerate(remaining) if term.advanced]
    adjacent = bool(block) and block[-1] - block[0] + 1 == len(block)
    return Layout(tuple(terms), block[0] if adjacent else 0)


def _axes_used(member: Any) -> int:
    if member is None or member is Ellipsis:
        return 0
    return getattr(member, "ndim", 0) if is_mask(member) else 1


def _kind(member: Any, picks: bool) -> Any:
    if member is None:
        return "new"
    if isinstance(member, slice):
        return "slice"
    if is_mask(member):
        return "mask"
    return "pick" if isinstance(member, int) or (picks and member.ndim == 0) else "index"
