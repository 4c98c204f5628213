"""True figures, the same file every time, repairs, and an audit that can be a gate."""

import json
import shlex
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
import torch
from patterns import box_corners, exported, fixed_case
from rewriting.plain import EVERY_SCATTER, plain_run

import scatterlab as sl
from scatterlab.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")


def parse(graph):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {graph}')


def saved(folder, graph):
    onnx.save(parse(graph), path := folder / "my model.onnx")
    return str(path)


SUMS = """(float[n, 8] x, int64[m, 1] i, float[m, 8] u) => (float[n, 8] y) {
    [sums] y = ScatterND <reduction = "add"> (x, i, u) }"""
#: No rule says how many rows are left. Only a run can.
CHOSEN = """(float[n, 8] x, int64[n, 1] i, bool[n] keep) => (float[n, 8] y) {
    j = Compress <axis = 0> (i, keep) u = Compress <axis = 0> (x, keep) y = ScatterND (x, j, u) }"""


def test_sizes_come_from_a_real_run_and_a_guess_is_called_one():
    feeds = {"x": np.ones((2000, 8), "f"), "i": np.arange(2000)[::-1, None], "keep": np.arange(2000) < 1024}
    feeds["x"] = feeds["x"].cumsum(0)
    assert [sl.audit(parse(CHOSEN), feeds=each).rows[0].writes for each in (feeds, None)] == [8192, None]
    known, guessed = (sl.rewrite(parse(CHOSEN), avoid=EVERY_SCATTER, feeds=each) for each in (feeds, None))
    assert "8,192 writes (with the given feeds)" in known.changes[0].what
    assert "a guess" in guessed.changes[0].what


def test_the_cost_and_its_limit_are_those_of_the_largest_shape():
    options = {"target": "tensorrt", "avoid": EVERY_SCATTER}
    new = sl.rewrite(parse(SUMS), shapes={"x": "1x8..100x8", "i": "1x1..30x1"}, **options)
    assert "3,000 comparisons" in new.changes[0].what and "240 writes (at the largest shape)" in new.changes[0].what
    assert "x 100×8, i 30×1, u 30×8" in new.report.rows[0].shapes
    with pytest.raises(sl.ScatterError, match="10,000,000,000 comparisons"):
        sl.rewrite(parse(SUMS), shapes={"x": "1x8..100000x8", "i": "1x1..100000x1"}, **options)


@pytest.mark.parametrize(
    ("shapes", "words"), [({"x": "4x9"}, "fixed at 8"), ({"z": "4"}, "'z'"), ({"x": "4"}, "2 axes")]
)
def test_shapes_that_do_not_fit_are_refused(shapes, words):
    for function in (sl.audit, sl.rewrite):
        with pytest.raises(sl.ScatterError, match=words):
            function(parse(SUMS), shapes=shapes)


def test_another_process_gives_the_same_bytes_and_only_timing_on_request_names_a_time(tmp_path, monkeypatch):
    model, _ = fixed_case(box_corners, "torchscript", is_dynamic=True)
    onnx.save(model, path := tmp_path / "old.onnx")
    monkeypatch.setenv("PYTHONHASHSEED", "7")
    command = [sys.executable, "-m", "scatterlab", "rewrite", path, "--output", tmp_path / "new.onnx"]
    assert "by an estimate" in subprocess.check_output(command, text=True)
    assert sl.rewrite(path).model.SerializeToString() == (tmp_path / "new.onnx").read_bytes()
    assert "µs against" in sl.rewrite(path, timed=True, avoid="ScatterND").changes[0].reason


def cache_written(cache, position, new):
    cache = cache.clone()
    cache[:, :, position + torch.arange(new.shape[2])] = new
    return cache


def cache_copied(cache, position, new):
    return cache.index_copy(2, position + torch.arange(new.shape[2]), new)


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["torchscript", "dynamo"])
@pytest.mark.parametrize("function", [cache_written, cache_copied])
def test_a_kv_cache_has_no_duplicates_and_is_written_by_position_alone(function, exporter):
    example = [torch.randn(2, 3, 40, 8), torch.tensor(5), torch.randn(2, 3, 4, 8)]
    model, feeds = exported(function, example, exporter, [0])
    assert not any("duplicate" in risk for row in sl.audit(model).rows if row.positions == "data" for risk in row.risks)
    new = sl.rewrite(model, avoid=EVERY_SCATTER, feeds=feeds)
    new.report.assert_passes()
    assert "160 comparisons" in new.changes[-1].what
    assert not any(node.op_type == "Transpose" and "input_0" in node.input for node in new.model.graph.node)
    unseen = [torch.randn(5, 3, 40, 8), torch.tensor(36), torch.randn(5, 3, 4, 8)]
    (found,) = plain_run(new.model, {name: each.numpy() for name, each in zip(feeds, unseen)})
    np.testing.assert_array_equal(found, function(*unseen))


def test_positions_that_are_added_to_other_positions_may_repeat():
    model = parse("""(float[9] x, int64[3] p, float[3] u) => (float[9] y) <int64[3] r = {0, 1, 2}>
        { i = Add(p, r) y = ScatterElements(x, i, u) }""")
    assert "may get duplicate indices" in sl.audit(model).rows[0].risks[-1]


@pytest.mark.parametrize(
    ("constants", "operator"),
    [
        ("int64[1] i = {1}, float[1] u = {9}", "ScatterND"),
        ("int32[1, 1] i = {1}, float[1] u = {9}", "ScatterND"),
        ("float[1] i = {1}, float[1] u = {9}", "ScatterElements"),
        ("int64[1] i = {1}, float[2] u = {9, 8}", "ScatterElements"),
    ],
)
def test_a_repair_is_offered_and_made_only_on_request(constants, operator):
    model = parse(f"(float[4] x) => (float[4] y) <{constants}> {{ y = {operator}(x, i, u) }}")
    assert sl.audit(model).findings[0].command.endswith("--repair")
    with pytest.raises(sl.ScatterError, match="With --repair"):
        sl.rewrite(model)
    new = sl.rewrite(model, repair=True)
    assert plain_run(new.model, {"x": np.zeros(4, "f")})[0].tolist() == [0, 9, 0, 0]
    assert new.changes[0].what.startswith("Repaired") and new.report.conclusion == "untested"
    assert new.summary.startswith("1 scatter was replaced")


def test_a_node_with_no_sensible_reading_is_not_repaired():
    model = parse("(float[4] x, int64[3] i, float[2] u) => (float[4] y) { y = ScatterElements(x, i, u) }")
    assert sl.audit(model).findings[0].command is None
    with pytest.raises(sl.ScatterError, match="updates"):
        sl.rewrite(model, repair=True)


def test_findings_are_grouped_with_the_worst_first_and_its_command_mends_it(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    path = saved(
        tmp_path,
        """(float[4, 8] x, int64[3, 1] i, float[3, 8] u) => (float[4, 8] y) { [first] a = ScatterND (x, i, u)
        [second] b = ScatterND (a, i, u) [sums] y = ScatterND <reduction = "add"> (b, i, u) }""",
    )
    found = sl.audit(path)
    assert [(each.severity, each.nodes) for each in found.findings] == [
        ("wrong", ("sums",)),
        ("risk", ("first", "second")),
        ("risk", ("first", "second", "sums")),
    ]
    assert "first and 1 more" in str(found) and str(found).count("may be out of range") == 1
    assert [main(["audit", path, *more]) for more in ([], ["--strict"])] == [0, 1]
    assert main(shlex.split(found.findings[0].command)[1:]) == 0
    capsys.readouterr()
    assert main(["audit", "new.onnx", "--strict", "--json"]) == 0
    assert {each["severity"] for each in json.loads(capsys.readouterr().out)["findings"]} == {"risk"}


def test_a_node_that_was_not_run_is_not_said_to_run(tmp_path):
    path = saved(
        tmp_path,
        """(float[4] x, int64[n] s, int64[2] i, float[2] u) => (float[?] y)
        { r = Reshape(x, s) y = ScatterElements(r, i, u) }""",
    )
    assert sl.audit(path, "cpu").rows[0].target.outcome == "unknown"
    assert main(["audit", path, "--target", "cpu", "--strict"]) == 3
    assert sl.audit(parse(CHOSEN), "cpu").rows[0].target.outcome == "runs"


def test_a_scatter_of_nothing_but_constants_goes():
    model = parse("""(float[3] x) => (float[3] y) <float[3] d = {1, 2, 3}, int64[1, 1] i = {1}, float[1] u = {9}>
        { s = ScatterND(d, i, u) y = Add(x, s) }""")
    assert plain_run(sl.rewrite(model, avoid=EVERY_SCATTER).model, {"x": np.zeros(3, "f")})[0].tolist() == [1, 9, 3]


def test_sizes_stay_short():
    model = parse("""(float[n, 4] x, int64[m, 1] i, float[m, 4] u, int64[1] k) => (float[?, 4] y)
        <int64[1] one = {1}, int64[1] end = {9223372036854775807}>
        { a = Slice(x, one, end) b = ScatterND(a, i, u) c = Slice(b, k, end) y = ScatterND(c, i, u) }""")
    assert [row.sizes["data"] for row in sl.audit(model).rows] == [["n[1:]", 4], ["?", 4]]


def test_a_killed_save_leaves_no_draft(tmp_path):
    code = """import sys, time
from scatterlab.files import replacing
with replacing(sys.argv[1]) as draft:
    draft.write_text("half")
    print(flush=True)
    time.sleep(60)"""
    with subprocess.Popen([sys.executable, "-c", code, tmp_path / "new.onnx"], stdout=subprocess.PIPE) as saving:
        saving.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 1
        saving.kill()
    deadline = time.monotonic() + 30
    while any(tmp_path.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not any(tmp_path.iterdir())
