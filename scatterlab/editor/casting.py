"""Change an array's dtype without losing its values: say which cells changed, and bring them back later."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from scatterlab.calls.call import Call
from scatterlab.dtypes import cast, same_values
from scatterlab.editor.array_windows import exact_text
from scatterlab.editor.editing import set_dtype, with_arrays

_MAX_NAMED = 3
#: Each array as it was before a cast changed some of its values.
Originals = Mapping[str, np.ndarray]


def recast(call: Call, name: str, dtype: str, originals: Originals) -> tuple[Call, Originals]:
    """A cell that has not been edited since an earlier cast is cast from its original value."""
    changed, kept, arrays = set_dtype(call, name, dtype), dict(originals), {}
    for each, new in changed.arrays.items():
        old = call.arrays.get(each)
        if old is None or old.dtype == new.dtype:
            continue
        original = originals[each] if each in originals and originals[each].shape == old.shape else old
        is_unedited = same_values(cast(original, old.dtype), old)
        arrays[each] = np.where(is_unedited, cast(original, new.dtype), new)
        kept[each] = original
        if not (is_unedited & _is_changed(original, arrays[each])).any():
            del kept[each]
    return with_arrays(changed, arrays), kept


def losses(call: Call, originals: Originals) -> str | None:
    """What the casts so far did to the values that are still on screen."""
    sentences = []
    for name, original in originals.items():
        if (now := call.arrays.get(name)) is None or now.shape != original.shape:
            continue
        cells = np.flatnonzero(same_values(cast(original, now.dtype), now) & _is_changed(original, now))
        pairs = [
            f"{exact_text(original.flat[cell])} became {exact_text(now.flat[cell])}" for cell in cells[:_MAX_NAMED]
        ]
        more = f", and {cells.size - _MAX_NAMED:,} more changed" if cells.size > _MAX_NAMED else ""
        if pairs:
            sentences.append(
                f"In {name} as {now.dtype}, {', '.join(pairs)}{more}. Choose {original.dtype} to get that back."
            )
    return " ".join(sentences) or None


def _is_changed(original: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.asarray(
        ~same_values(original.astype(float), now.astype(float)) | ~same_values(cast(now, original.dtype), original)
    )
