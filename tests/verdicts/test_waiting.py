"""What a user sees during long work, and the limit on one row's time."""

import io
import sys
import time

import pytest

import scatterlab as sl
from scatterlab.cli import main
from scatterlab.programs.torch_models.torch_program import TorchProgram
from scatterlab.verdicts import progress, stages
from scatterlab.workers import pool

LOST_NAN = sl.scatter_elements([1.0], [0, 0], [float("nan"), 2], reduction="max")
PAUSES = """
import time, torch
class Pauses(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.7 if torch.onnx.is_in_onnx_export() else 0)
        return x.index_fill(0, torch.tensor([1]), 5)
model = Pauses()
model(torch.zeros(3))
"""


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def limits_as_they_were(monkeypatch):
    for name in ("seconds", "row_seconds"):
        monkeypatch.setattr(sl.limits, name, getattr(sl.limits, name))


def test_a_log_is_told_what_a_long_check_waits_for(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.1)
    # An export of one scatter can end between two lines of the log.
    export = TorchProgram._export
    monkeypatch.setattr(TorchProgram, "_export", lambda *arguments: time.sleep(0.5) or export(*arguments))
    (tmp_path / "slow.py").write_text(PAUSES)
    assert main(["check", str(tmp_path / "slow.py"), "--exporter", "torchscript", "--provider", "cpu", "--json"]) == 0
    printed = capsys.readouterr()
    assert "Checking" not in printed.out
    lines = printed.err.splitlines()
    assert all(line.startswith("scatterlab: Checking slow.py (") for line in lines)
    assert any("0 of 1 done" in line and "torchscript" in line and "exporting" in line for line in lines), lines


@pytest.mark.parametrize(("seconds", "is_shown"), [(0, False), (1, True)])
def test_a_terminal_gets_a_bar_only_for_long_work(seconds, is_shown, monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0.2 if is_shown else 600)
    monkeypatch.setattr(sys, "stderr", Terminal())
    sl.compare(LOST_NAN, exporters="scatterlab", providers="cpu", diagnose=False, on_row=lambda _: time.sleep(seconds))
    assert ("Comparing (" in sys.stderr.getvalue()) == is_shown


@pytest.mark.upstream
def test_a_rows_time_covers_its_experiments_and_the_verdict_is_kept(monkeypatch):
    def endless(examiner, row):
        while True:
            sl.run(row.exported)

    sl.run(sl.export(LOST_NAN))
    monkeypatch.setattr(stages, "diagnose", endless)
    sl.limits.row_seconds = 2
    (row,) = sl.compare(LOST_NAN, exporters="scatterlab", providers="cpu").rows
    assert (row.verdict, row.stage) == ("wrong", None)
    assert "This row's 2 s ran out before its cause was found." in row.detail


def test_a_row_whose_time_runs_out_is_no_pass_and_no_failure(tmp_path, capsys):
    sl.scatter([0.0], 0, [0], [1]).save(tmp_path / "call.json")
    options = ["--exporter", "scatterlab", "--provider", "cpu", "--timeout", "1", "--strict"]
    assert main(["check", str(tmp_path / "call.json"), *options, "--repeats", "100000000"]) == 3
    assert "This row's 1 s ran out before it was judged." in capsys.readouterr().out


def test_starting_a_worker_does_not_count_against_a_row():
    for worker in pool.workers():
        pool.stop_idle_workers(worker.role)
    sl.limits.row_seconds = 2
    (row,) = sl.compare(sl.scatter([0.0], 0, [0], [1]), exporters="torchscript", providers="cpu").rows
    assert row.verdict == "match"
