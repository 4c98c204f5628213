"""The traits that say how a subject is exported and where it runs."""

from __future__ import annotations

from typing import Any

import traitlets

from scatterlab.calls.call import Call
from scatterlab.errors import ScatterError
from scatterlab.exporters.export import EXPORTERS, OPSETS
from scatterlab.providers.provider import Provider
from scatterlab.verdicts.comparison import examiner_for
from scatterlab.widgets.pane import checked

ROUTE = ("exporter", "opset", "provider", "dynamic", "lowering", "repeats")
CHOICES: dict[str, Any] = {
    "exporter": EXPORTERS,
    # Somebody's model may be older than any that is exported here.
    "opset": range(1, OPSETS[-1] + 1),
    "dynamic": (False, True),
    "lowering": (None, "elements", "nd"),
}


def provider_name(name: Any) -> str:
    if not isinstance(name, str):
        raise ScatterError(f'A widget takes a provider by its name, such as "cpu", not as {name!r}.')
    return Provider(name).label


def usual_route(subject: Any) -> tuple[str | None, int]:
    """The exporter and the opset to look at first. An ONNX model has no exporter."""
    exporters, opsets = examiner_for(subject).defaults()
    # A report on torch code is about torch's exporter.
    exporter = "dynamo" if "dynamo" in exporters and not isinstance(subject, Call) else exporters[0]
    return exporter, min(opsets[0], OPSETS[-1])


def has_exporter(subject: Any) -> bool:
    return isinstance(subject, Call) or usual_route(subject)[0] is not None


class HasRoute(traitlets.HasTraits):
    """For a class that has a `subject`. A Program brings its own exporter and opset."""

    subject: Any
    exporter = traitlets.Unicode()
    opset = traitlets.Int()
    provider = traitlets.Unicode("cpu")
    dynamic = traitlets.Bool(False)
    lowering = traitlets.Unicode(None, allow_none=True)
    #: How many times each route is run, to catch races.
    repeats = traitlets.Int(1, min=1)

    @traitlets.default("exporter")
    def _usual_exporter(self) -> str:
        return usual_route(self.subject)[0] or EXPORTERS[0]

    @traitlets.default("opset")
    def _usual_opset(self) -> int:
        return usual_route(self.subject)[1]

    @traitlets.observe("subject")
    def _take_route(self, change: Any) -> None:
        # The first subject leaves alone what was passed with it.
        if change.old not in (None, traitlets.Undefined) and not isinstance(change.new, Call):
            exporter, opset = usual_route(change.new)
            self.exporter, self.opset = exporter or self.exporter, opset

    @traitlets.validate("exporter", "opset", "lowering")
    def _check_choice(self, proposal: Any) -> Any:
        return checked(proposal.trait.name, proposal.value, CHOICES[proposal.trait.name])

    @traitlets.validate("provider")
    def _check_provider(self, proposal: Any) -> str:
        return provider_name(proposal.value)
