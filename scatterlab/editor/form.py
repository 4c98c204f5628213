"""A call's form, as JSON for the browser. It follows from the operation's definition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from scatterlab.calls.call import Call, definition_of
from scatterlab.editor.editing import NUMBER, is_number, key_text, named_arrays, takes_number
from scatterlab.editor.scene import shown_arrays


def form_of(call: Call, names: Sequence[str] = ()) -> dict[str, Any]:
    """`names` are what the user calls the arrays of a key."""
    definition = definition_of(call)
    fields = []
    for name, parameter in definition.parameters.items():
        value = call.arguments[name]
        field: dict[str, Any] = {"name": name, "kind": parameter.kind}
        if parameter.kind in ("key", "indices"):
            fields.append(field | {"kind": "key", "text": key_text(value, names)})
        elif parameter.kind == "choice":
            choices = dict.fromkeys(map(str, (*parameter.choices, value)))
            fields.append(field | {"text": str(value), "choices": list(choices)})
        elif parameter.kind in ("integer", "number", "flag"):
            fields.append(field | {"text": str(value)})
        elif parameter.optional:
            fields.append(field | {"text": "None" if value is None else "array", "choices": ["None", "array"]})
    return {
        "operation": call.operation,
        "summary": (definition.builder.__doc__ or "").split("\n")[0],
        "fields": fields,
        "aliases": {name: label for name, (label, _) in named_arrays(call, names).items()},
        "numbers": {name: is_number(call, name) for name in shown_arrays(call) if takes_number(call, name)},
        "number": NUMBER,
    }
