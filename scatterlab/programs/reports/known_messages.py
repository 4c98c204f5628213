"""Recognise well-known messages about scatters in a log. The catalogue is known_messages.toml."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from scatterlab.calls.arguments import map_arrays
from scatterlab.calls.call import Call, split_arguments
from scatterlab.calls.literals import Name, literal
from scatterlab.calls.operation import OPERATIONS

# A terminal's colour and erase codes. Pasting often loses or replaces the escape character that starts them.
_TERMINAL_CODES = re.compile(r"\x1b\[[\d;]{0,20}[mK]|[\ufffd\u241b]?\[\d[\d;]{0,20}m")
# What wrapping, quoting and escaping add or change. Dropping all white space also rejoins a word that was cut in two.
_IGNORED_CHARACTERS = re.compile(r"""[\s\u200b>│\\'"`‘’“”]+""")


@dataclass(frozen=True)
class KnownMessage:
    """A message that people often report, with its cause and its fix."""

    name: str
    project: str
    cause: str
    fix: str
    #: The repository and the file in which the wording stands.
    source: str
    #: Matches a log from which white space, quotation marks and the like have been removed.
    pattern: re.Pattern[str]
    #: A call that gives this message, if one can without a GPU or an old release.
    call: Call | None
    #: `sl.compare(call, **route)` shows the message. Empty where there is no call.
    route: dict[str, Any] = field(hash=False)

    def describe(self) -> str:
        """The cause, the fix and, where there is a call, the lines that show the message."""
        lines = [f"This is a known message from {self.project}.", f"Cause: {self.cause}", f"Fix: {self.fix}"]
        if self.call is not None:
            lines += ["To see the message yourself:", *(f"    {line}" for line in _example(self.call, self.route))]
        return "\n".join(lines)


def recognise(text: str) -> list[KnownMessage]:
    """The known messages in a log, each once, in the order in which they first occur."""
    compact = _IGNORED_CHARACTERS.sub("", _TERMINAL_CODES.sub("", text))
    starts = {message: found.start() for message in catalogue() if (found := message.pattern.search(compact))}
    return sorted(starts, key=lambda message: starts[message])


@cache
def catalogue() -> tuple[KnownMessage, ...]:
    """Every known message. The file is read on first use."""
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
    for entry in entries.values():
        # The log loses its white space before matching, so the pattern must ignore white space too.
        entry["pattern"] = re.compile(entry["pattern"], re.VERBOSE)
        entry["call"] = _build_call(**entry["call"]) if "call" in entry else None
        entry.setdefault("route", {})
    return tuple(KnownMessage(name, **entry) for name, entry in entries.items())


def _build_call(operation: str, **arguments: Any) -> Call:
    for name, value in arguments.items():
        if isinstance(value, dict):
            arguments[name] = np.array(value["values"], value["dtype"])
    return OPERATIONS[operation].builder(**arguments, check=False)


def _example(call: Call, route: dict[str, Any]) -> list[str]:
    def array_code(name: str, array: np.ndarray) -> Name:
        is_list_dtype = array.dtype.name in ("bool", "int64", "float32")
        return Name(array.tolist() if is_list_dtype else f"np.{array.dtype.name}({array.tolist()})")

    positional, keywords = split_arguments(call, map_arrays(call.arguments, array_code))
    if call.problems:
        keywords["check"] = False
    named = [f"{name}={literal(value)}" for name, value in keywords.items()]
    arguments = ", ".join([*map(literal, positional.values()), *named])
    imports = "import numpy as np, scatterlab as sl" if "np." in arguments else "import scatterlab as sl"
    options = ", ".join(f"{name}={literal(value)}" for name, value in route.items())
    return [imports, f"call = sl.{call.operation}({arguments})", f"print(sl.compare(call, {options}).rows[0].detail)"]
