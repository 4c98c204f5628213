import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import scatterlab as sl
from scatterlab.cli import main

REPORTS = Path(__file__).parent / "programs" / "reports"
FIELDS = {"exporter", "opset", "provider", "verdict", "stage", "detail"}


@pytest.mark.upstream
def test_json_is_alone_on_standard_output_even_when_an_exporter_prints(tmp_path):
    sl.scatter_reduce([0.0], 0, [0], [1], "mean").save(tmp_path / "call.json")
    options = ["--exporter", "scatterlab", "--exporter", "torchscript", "--opset", "13", "--opset", "18", "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "scatterlab", "check", tmp_path / "call.json", *options], capture_output=True
    )
    rows = json.loads(done.stdout)["rows"]
    assert done.returncode == 0 and all(set(row) >= FIELDS for row in rows)
    assert [row["verdict"] for row in rows] == ["match", "match", "unsupported", "unsupported"]


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        (["pasted/bare_lines.txt", "--exporter", "dynamo"], 0, "match"),
        (["pasted/issue_body.md"], 1, "Indices vs updates dimensions differs"),
        (["pasted/repl_transcript.txt"], 1, "out[0] is 4.0, but should be 3.0"),
        (["onnx/elements_out_of_range.onnxtxt", "--feeds", "onnx/elements_out_of_range.json"], 1, "invalid"),
        (["onnx/nd_add_duplicates.onnxtxt", "--repeats", "3", "--threads", "1"], 0, "they were generated"),
        (["onnx/nd_add_duplicates.onnxtxt", "--provider", "cuda:99"], 0, "unavailable"),
        (["onnx/nd_add_duplicates.onnxtxt", "--provider", "gpu"], 2, "no provider 'gpu'"),
        (["onnx/nd_add_duplicates.onnxtxt", "--feeds", "onnx/nd_max_bool.json"], 2, "has shape"),
        (["onnx/expected.json"], 2, "not a saved call"),
        (["missing.py"], 2, "cannot be read"),
        (["onnx"], 2, "cannot be read"),
    ],
)
def test_check(arguments, status, expected, capsys, monkeypatch):
    monkeypatch.chdir(REPORTS)
    assert main(["check", *arguments]) == status
    printed = capsys.readouterr()
    assert expected in (printed.err if status == 2 else printed.out)


@pytest.mark.slow
@pytest.mark.wide
def test_checking_a_script_leaves_the_slow_imports_to_the_workers():
    code = f"import sys; from scatterlab.cli import main; main(['check', {str(REPORTS / 'pasted/bare_lines.txt')!r}]); "
    code += "print({'torch', 'onnxruntime', 'onnx_ir', 'onnx.reference'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "match" in printed and printed.endswith("set()\n")


@pytest.mark.upstream
def test_check_writes_a_bug_report(tmp_path):
    sl.scatter_elements([1.0], [0, 0], [float("nan"), 2], reduction="max").save(tmp_path / "call.json")
    assert main(["check", str(tmp_path / "call.json"), "--report", str(tmp_path / "report.md")]) == 1
    assert "### To reproduce" in (tmp_path / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("command", "flag"), [("check", "--report"), ("rewrite", "--output")])
@pytest.mark.parametrize("feeds", ["inputs", "inputs/feeds.npz"])
def test_no_file_that_a_command_reads_is_overwritten(command, flag, feeds, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exported = sl.export(sl.scatter_nd([0.0, 0], [[1]], [5.0]), constants=["data"])
    onnx.save(exported.model, "m.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    Path("inputs").mkdir()
    np.savez("inputs/feeds.npz", **exported.feeds)
    before = {file: file.read_bytes() for file in map(Path, ("m.onnx", "weights", "inputs/feeds.npz"))}
    for file in before:
        assert main([command, "m.onnx", "--feeds", feeds, flag, str(tmp_path / file)]) == 2
        assert "would overwrite" in capsys.readouterr().err
    assert main([command, "m.onnx", flag, "inputs"]) == 2 and "is a folder" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in before} == before
    assert [main([command, "m.onnx", "--feeds", feeds, flag, "inputs/written"]) for _ in range(2)] == [0, 0]
