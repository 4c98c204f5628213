"""Say in which of the user's lines an export failed, and what to change where that is known."""

from __future__ import annotations

from scatterlab.errors import OtherScattersError, RouteError
from scatterlab.exporters.torch_export import failure_of
from scatterlab.programs.places import lines_of, origin_of, users_line
from scatterlab.programs.reports.known_messages import recognise


def explained(error: BaseException) -> RouteError:
    failure, cause = failure_of(error), error
    while cause.__cause__ is not None:
        cause = cause.__cause__
    if isinstance(cause, OtherScattersError):
        return cause
    lines = lines_of(cause)
    # Only the frames inside the exporter are the model's. The outermost is the line that called the exporter.
    while lines and not lines[-1].is_torchs:
        lines.pop()
    parts = [str(failure)]
    if users_line(lines):
        parts.append(f"It stopped at {origin_of(lines)}.")
    for message in recognise(str(failure)):
        if message.name == "data_dependent_size":
            parts = [parts[0].partition(" (unhinted")[0], *parts[1:], f"{message.cause} {message.fix}"]
    return type(failure)("\n".join(parts))
