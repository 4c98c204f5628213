"""Other releases: try one, run a report on those that it names, or bisect them."""

from __future__ import annotations

from typing import Any

import traitlets

from scatterlab.errors import ScatterError
from scatterlab.exporters.export import EXPORTER_NAMES
from scatterlab.exporters.naming import plain_name
from scatterlab.frontend.bundle import bundle
from scatterlab.providers.provider import Provider
from scatterlab.releases.stated import differences
from scatterlab.verdicts.comparison import examiner_for
from scatterlab.verdicts.route import packages_on, releases_on, without_releases
from scatterlab.widgets.background import Job
from scatterlab.widgets.pane import Pane, checked
from scatterlab.widgets.routes import ROUTE, HasRoute

_MAX_DETAIL = 2000


class ReleasePane(Pane, HasRoute):
    """The selected route on other releases. Nothing is installed until a button here, or a name, asks for it."""

    _esm = bundle("releases.js")
    _inputs = ("subject", "step", "_withheld", *ROUTE)

    #: What `sl.bisect` and `sl.reproduce` gave for the present subject. None until they are asked for.
    history: Any = traitlets.Any(None, read_only=True)
    report: Any = traitlets.Any(None, read_only=True)

    #: In a Lab, what is known of the subject. A run as reported becomes part of that.
    _inquiry: Any = traitlets.Any(None)

    def _prepare(self) -> None:
        self._work = self._background(lambda message: self._show(busy=None, error=message))
        self._subject: Any = None
        self._bisected: Any = None

    def _refresh(self) -> None:
        route = self.route
        if self.subject != self._subject:
            self._subject, self._bisected = self.subject, None
            self.set_trait("report", None)
            self._shown |= {"finding": None, "reply": None}
        # Choosing a release in the timeline changes the route, but leaves the timeline true.
        if self._bisected != (question := (self.step, vars(without_releases(route)))):
            self._bisected = question
            self._on_stop()
            self._adopt(None)
        self._show(
            packages=packages_on(route)[::-1],
            chosen=[release.version for release in releases_on(route)],
            stated=differences(getattr(self.subject, "stated", ())),
            withheld=sorted(map(str, self._withheld)),
        )

    def _start(self, busy: str, work: Any) -> None:
        self._withheld = frozenset()
        self._show(busy=busy, error=None)
        self._work.start(work)

    def _on_stop(self) -> None:
        self._work.cancel()
        self._show(busy=None, error=None, installing=None)

    def _on_install(self) -> None:
        self._withheld = frozenset()

    def _on_name(self, name: str) -> None:
        name = name.strip()
        if "@" not in name:
            raise ScatterError("Name a provider or an exporter with its release, such as cpu@1.17 or dynamo@2.6.")
        setattr(self, "exporter" if plain_name(name) in EXPORTER_NAMES else "provider", name)
        self._withheld = frozenset()

    def _on_bisect(self, package: str, measure: str) -> None:
        from scatterlab.reproducing.bisecting import bisect_route

        route, examiner = self.route, examiner_for(self.subject, self.step)
        checked("package", package, packages_on(route))
        checked("measure", measure, ("verdict", "time"))

        def work(job: Job) -> None:
            def show(trial: Any) -> None:
                job.publish(self._show, busy=f"Bisecting. {trial.release}: {trial._outcome}")

            history = bisect_route(examiner, without_releases(route), package, measure=measure, on_trial=show)
            job.publish(self._adopt, history)

        self._adopt(None)
        self._start("Bisecting", work)

    def _adopt(self, history: Any) -> None:
        described = history and {
            "summary": history.summary,
            "remarks": history._remarks("The manual shows how to try them all."),
            "timeline": [
                {"releases": releases, "verdict": None}
                if trial is None
                else {
                    "releases": releases,
                    "verdict": trial.verdict,
                    "outcome": trial._outcome,
                    "detail": trial.row.detail[:_MAX_DETAIL],
                }
                for releases, trial in history._timeline()
            ],
        }
        self._show(history=described, busy=None)
        self.set_trait("history", history)

    def _on_select(self, release: str) -> None:
        trials = self.history.trials if self.history else ()
        for trial in trials:
            if trial.release == release:
                self._go_to(trial.row)

    def _go_to(self, row: Any) -> None:
        # A widget names a provider without the options that a script gave it.
        provider = Provider(row.provider, device=row.settings.device, release=row.settings.release)
        with self.hold_trait_notifications():
            self.exporter, self.opset = row.exporter or self.exporter, row.opset or self.opset
            self.provider = provider.label

    def _on_reproduce(self) -> None:
        from scatterlab.api.as_reported import reproduce

        subject = self.subject

        def adopt(report: Any) -> None:
            self.set_trait("report", report)
            rows = [
                {"route": str(row.route), "verdict": row.verdict, "detail": row.detail[:_MAX_DETAIL]}
                for row in report._all_rows
            ]
            self._show(finding={"summary": report.summary, "rows": rows}, reply=None, busy=None)
            if self._inquiry:
                self._inquiry.add_as_reported(report)
                for row in [each for each in report._concluded.failing if releases_on(each.route)][:1]:
                    self._go_to(row)

        self._start("Running it as reported", lambda job: job.publish(adopt, reproduce(subject, progress=False)))

    def _on_reply(self) -> None:
        report = self.report
        if report is None:
            raise ScatterError("The subject has changed. Run it as reported again.")
        self._start("Writing the reply", lambda job: job.publish(self._show, reply=report._reply(), busy=None))

    def _static_html(self) -> str:
        return str(self.history._repr_html_()) if self.history else super()._static_html()
