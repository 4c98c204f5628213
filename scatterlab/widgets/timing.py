"""Time against size, or against the share of duplicates, for each provider."""

from __future__ import annotations

import dataclasses
from typing import Any

import traitlets

from scatterlab.frontend.bundle import bundle
from scatterlab.providers.provider import PROVIDER_NAMES
from scatterlab.timing import SHARES, SIZES, WORKLOADS, Point, Sweep, Timings, Workload
from scatterlab.widgets.background import Job
from scatterlab.widgets.base import Widget
from scatterlab.widgets.pane import checked

_SETTINGS = tuple(field.name for field in dataclasses.fields(Sweep))
_MAX_DETAIL = 400


class TimingPane(Widget):
    """Plot each provider's time, and mark its wrong answers. The keywords are those of a Sweep.

    Nothing runs until Measure is pressed or `start()` is called.
    """

    _esm = bundle("timing.js")

    sweep: Any = traitlets.Instance(Sweep, args=())
    #: What has been measured of the present sweep.
    timings: Any = traitlets.Any(Timings([]), read_only=True)
    running = traitlets.Bool(False, read_only=True)

    def __init__(self, workload: str | Workload | None = None, **traits: Any) -> None:
        settings = {name: traits.pop(name) for name in _SETTINGS if name in traits}
        settings |= {} if workload is None else {"workload": workload}
        sweep = dataclasses.replace(traits.pop("sweep", Sweep()), **settings)
        super().__init__(sweep=sweep, **traits)
        self._work = self._background(lambda message: self._draw(running=False, error=message))
        #: What the menus offer: the usual choices, and any that came from Python.
        self._workloads: dict[str, str | Workload] = {name: name for name in WORKLOADS}
        self._providers: dict[str, Any] = {name: name for name in PROVIDER_NAMES}
        #: The plots that changes of settings cleared. Going back to the settings of one brings it back.
        self._cleared: list[tuple[Any, Timings]] = []
        self.observe(lambda change: self._lock.soon(lambda: self._change(change.old)), "sweep")
        self._clear()
        self._connect()

    def start(self) -> None:
        """Measure in the background, in place of any earlier measurements."""
        with self._lock:
            self._clear()
            sweep = self.sweep
            self._draw(running=True)
            self._work.start(lambda job: self._measure(job, sweep))

    def cancel(self) -> None:
        """Stop measuring, and keep the points so far."""
        with self._lock:
            self._work.cancel()
            self._draw(running=False)

    def _measure(self, job: Job, sweep: Sweep) -> None:
        sweep.measure(lambda point: job.publish(self._add, point))
        job.publish(self._draw, running=False)

    def _add(self, point: Point) -> None:
        self.set_trait("timings", Timings([*self.timings.points, point]))
        self._draw(running=self.running)

    def _change(self, old: Sweep) -> None:
        if self.timings.points:
            self._cleared = [each for each in self._cleared if each[0] != _settings_of(old)]
            self._cleared.append((_settings_of(old), self.timings))
        self._clear(next((plot for settings, plot in self._cleared if settings == _settings_of(self.sweep)), None))

    def _clear(self, leaving: Timings | None = None) -> None:
        with self._lock:
            self._workloads[_name_of(self.sweep.workload)] = self.sweep.workload
            self._providers |= {provider.label: provider for provider in self.sweep.providers}
            self.set_trait("timings", leaving or Timings([]))
            self.cancel()

    def _on_start(self) -> None:
        self.start()

    def _on_cancel(self) -> None:
        self.cancel()

    def _on_setting(self, name: str, value: Any) -> None:
        if checked("setting", name, ("workload", "against", "size", "duplicates")) == "workload":
            value = self._workloads[checked(name, value, self._workloads)]
        self.sweep = dataclasses.replace(self.sweep, **{name: value})

    def _on_toggle(self, provider: str) -> None:
        chosen = [each for each in self.sweep.providers if each.label != provider]
        if len(chosen) == len(self.sweep.providers):
            chosen.append(self._providers[checked("provider", provider, self._providers)])
        self.sweep = dataclasses.replace(self.sweep, providers=chosen)

    def _draw(self, running: bool, error: str | None = None) -> None:
        sweep = self.sweep
        self._show(
            choices={
                "workload": list(self._workloads),
                "providers": list(self._providers),
                "size": sorted({*SIZES, sweep.size}),
                "duplicates": sorted({*SHARES, sweep.duplicates}),
            },
            settings={name: getattr(sweep, name) for name in ("against", "size", "duplicates", "repeats")}
            | {"workload": _name_of(sweep.workload), "providers": [provider.label for provider in sweep.providers]},
            places=sweep.sizes if sweep.against == "size" else sweep.shares,
            points=[vars(point) | {"detail": point.detail[:_MAX_DETAIL]} for point in self.timings.points],
            running=running,
            error=error,
        )
        self.set_trait("running", running)

    def __repr__(self) -> str:
        return f"TimingPane({_name_of(self.sweep.workload)!r}, against={self.sweep.against!r})"

    def _static_html(self) -> str:
        return str(self.timings._repr_html_()) if self.timings.points else super()._static_html()


def _settings_of(sweep: Sweep) -> dict[str, Any]:
    return vars(sweep) | {"providers": set(sweep.providers)}


def _name_of(workload: str | Workload) -> str:
    return workload if isinstance(workload, str) else f"{getattr(workload, '__name__', 'workload')}()"
