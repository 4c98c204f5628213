"""Call a key's arrays what the user called them, such as `rows` and `cols`, in captions and in code."""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from typing import Any

from scatterlab.calls.call import Call
from scatterlab.editor.editing import named_arrays

_MAX_CHARACTERS = 100
_ARRAY_OF_A_KEY = re.compile(r"\b(?:key|indices)_\d+\b")


def usable_names(names: Any) -> tuple[str, ...]:
    """Names from a shared text go into code, so they must be nothing but names."""
    is_usable = isinstance(names, list | tuple) and all(
        isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name) and len(name) <= _MAX_CHARACTERS
        for name in names
    )
    return tuple(names) if is_usable and len(set(names)) == len(names) else ()


def with_names(text: str, call: Call, names: Sequence[str], *, is_code: bool) -> str:
    """The text with the user's names, except in code where one already means something else."""
    labels = {name: label for name, (label, _) in named_arrays(call, names).items()}
    if len(labels) != len(names):
        return text
    return _ARRAY_OF_A_KEY.sub(lambda found: _label_for(found[0], labels, text if is_code else ""), text)


def _label_for(name: str, labels: dict[str, str], code: str) -> str:
    label = labels.get(name, name)
    # A variable is something that is assigned, imported, subscripted or asked for a member.
    is_taken = re.search(rf"(?m)^(\w+, )*{label}(, \w+)*,? = |^import .*\b{label}$|(?<![\w.]){label}[.[(]", code)
    return name if is_taken else label
