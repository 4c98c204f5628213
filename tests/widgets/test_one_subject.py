"""What a Lab says is about its present subject. These need no browser, and do the slow work in turn, with no thread."""

import collections
import json

import numpy as np
import pytest

import scatterlab as sl
from scatterlab.gallery.entries import gallery
from scatterlab.widgets import CallPane, Exercise, RacePane, TimingPane, scheduling
from scatterlab.widgets.base import Channel
from scatterlab.widgets.keeping import Kept, Place

SCRIPT = """import torch, onnxruntime
class Model(torch.nn.Module):
    def forward(self, x, i):
        return x.scatter(0, i, 7.0)
torch.onnx.export(Model(), (torch.ones(4), torch.tensor([3])), "m.onnx", dynamo=False, input_names=["x", "i"])
session = onnxruntime.InferenceSession("m.onnx", providers=["{}ExecutionProvider"])
"""


class InTurn:
    def __init__(self):
        self.waiting, self.is_working = collections.deque(), False

    def start(self, work):
        self.waiting.append(work)

    def pause(self, seconds, until):
        pass

    def is_within_work(self):
        return self.is_working

    def is_busy(self):
        return bool(self.waiting)

    def finish(self):
        while self.waiting:
            self.waiting.popleft()()


@pytest.fixture
def lab(monkeypatch):
    monkeypatch.setattr(scheduling, "scheduler", InTurn())
    lab = sl.Lab()
    lab._verdicts.exporters = []
    lab._verdicts._on_seen()
    yield lab
    lab.close()


def first_line(lab):
    scheduling.scheduler.finish()
    assert lab._program._shown["conclusion"] == lab._verdicts._shown["conclusion"]
    return lab._program._shown["conclusion"]["sentence"]


@pytest.mark.slow
def test_a_reports_provider_does_not_outlive_it(lab):
    if sl.Provider("cuda").name in [each.name for each in sl.list_providers() if each.available]:
        pytest.skip("CUDA runs here")
    for leave in (
        lambda: lab._program._on_run(SCRIPT.format("CPU")),
        lambda: lab._writes._on_preset(lab._writes._shown["presets"][0]),
        lambda: setattr(lab, "subject", sl.scatter([0.0], 0, [0], 1.0)),
    ):
        lab._program._on_run(SCRIPT.format("CUDA"))
        assert first_line(lab).startswith("Untested") and lab.provider == "cuda"
        leave()
        assert first_line(lab).startswith("Passes") and "cuda" not in (lab.provider, *lab._verdicts.providers)
    assert lab._program._shown["program"] is None


def test_what_is_set_from_python_stays(lab):
    model = sl.load(sl.export(sl.scatter_nd([0.0], [[0]], [1])).model)
    lab.subject, lab.provider = model, "reference"
    lab.subject = sl.scatter([0.0], 0, [0], 1.0)
    assert lab.provider == "reference"


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(gallery())))
@pytest.mark.sampled(4)
def test_a_gallery_case_is_judged_on_its_own_route(lab, number):
    lab._verdicts.exporters = ["scatterlab", "torchscript"]
    lab._program._on_entry(number)
    line, row = first_line(lab), lab._verdicts.row
    assert (row.opset, row.provider) == (gallery()[number].opset, gallery()[number].provider)
    if row.verdict.is_right:
        assert not line.startswith("Fails") and "does not show here" in line
    else:
        assert line.startswith("Fails") and line.endswith("So the report still holds.")
    assert lab._verdicts._inquiry.report().summary == line


def test_a_log_gets_a_line_of_its_own(lab):
    assert first_line(lab).startswith("Passes")
    lab._program._on_run("Segmentation fault (core dumped) in worker 3")
    scheduling.scheduler.finish()
    assert lab._program._shown["unopened"] == "what was pasted"


@pytest.mark.parametrize("make", [CallPane, RacePane, TimingPane, lambda: Exercise(sl.scatter([0], 0, [0], 1))])
def test_a_widget_opens_with_its_whole_state(make, monkeypatch):
    opened, open_it = [], Channel.open
    monkeypatch.setattr(Channel, "open", lambda channel: (opened.append(channel.state), open_it(channel)))
    widget = make()
    assert [json.loads(state) for state in opened] == [json.loads(widget._state)] != [{}]


def test_a_cast_says_what_it_changed_and_the_way_back_restores_it():
    pane = CallPane(call := sl.scatter([0.0, 0.0, 0.0], 0, [0, 1], [1200.5, 300.0]))
    pane._on_dtype("data", "int8")
    assert "1200.5 became -80, 300 became 44" in pane._shown["note"]
    pane._on_dtype("data", "float32")
    assert (pane.subject, pane._shown["note"]) == (call, None)
    pane._on_dtype("data", "int8")
    pane._on_cell("src", 1, "5")
    pane._on_dtype("data", "float64")
    assert pane.subject.arrays["src"].tolist() == [1200.5, 5]


def test_a_typed_gradient_is_shared(lab):
    lab.subject, lab._writes.backward = sl.scatter([0.0, 0.0], 0, [1], [5.0]), True
    lab._writes._on_upstream(1, "0.25")
    other = sl.Lab()
    other.restore(lab.share())
    assert other._writes._scene.upstream.tolist() == [1, 0.25]
    other.close()


def test_where_torchs_gradients_differ_they_are_shown():
    pane = CallPane(sl.setitem(np.float32([0, 0]), ([1, 1],), np.float32([2, 3]), op="+="), backward=True)
    assert "data.grad = [1.0, 4.0] and value.grad = [2.0, 2.0]" in pane._shown["note"]
    pane.subject = pane.subject.replace(key=([0, 1],))
    assert pane._shown["note"] is None


def test_every_cleared_plot_comes_back(lab):
    pane, plots = TimingPane(providers=["cpu"], sizes=[10], repeats=1), {}
    for duplicates in (0, 0.5, 0.9):
        pane._on_setting("duplicates", duplicates)
        pane.start()
        scheduling.scheduler.finish()
        plots[duplicates] = pane.timings
    for duplicates, plot in plots.items():
        pane._on_setting("duplicates", duplicates)
        assert pane.timings is plot and plot.points


def test_an_edit_that_an_earlier_release_kept_opens(tmp_path):
    document = {"version": 1, "number": 0, "text": "scatterlab:e=", "report": None, "time": 5.0}
    cells = [{"id": "a", "outputs": [{"metadata": {"scatterlab": document}}]}]
    (notebook := tmp_path / "old.ipynb").write_text(json.dumps({"cells": cells}))
    assert Place(str(notebook), "a", 0).earlier() == [Kept("scatterlab:e=")]
