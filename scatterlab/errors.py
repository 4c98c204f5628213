"""The one error class that users see."""

from __future__ import annotations


class ScatterError(ValueError):
    """Input that scatterlab cannot use, or a request that it could not carry out.

    `problems` holds one message for each rule that was broken.
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RouteError(ScatterError):
    """An exporter or a provider gave no answer. Each subclass is one verdict."""

    verdict = "error"
    #: What the runtime was doing, where that is known: "session" or "kernel".
    phase: str | None = None


class UnsupportedError(RouteError):
    verdict = "unsupported"


class UnavailableError(RouteError):
    verdict = "unavailable"


class CrashError(RouteError):
    verdict = "crash"


def refuse(*problems: str | None) -> None:
    """Raise with every rule that was broken, if any was."""
    broken = [problem for problem in problems if problem]
    if broken:
        raise ScatterError(*broken)
