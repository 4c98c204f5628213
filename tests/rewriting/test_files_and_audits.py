import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from patterns import detection_head, fixed_case
from rewriting.plain import EVERY_SCATTER, operators, plain_run

import scatterlab as sl
from scatterlab.cli import main

pytestmark = pytest.mark.filterwarnings("ignore")

HEADER = '<ir_version: 8, opset_import: ["" : 18, "local" : 1], metadata_props: ["owner" : "us"]>'
NESTED = onnx.parser.parse_model(f"""{HEADER}
g (float[n, 4] x, int64[2] i, bool c) => (float[n, 4] out) {{
    zero = Constant <value_ints = [0]> ()
    three = Constant <value_int = 3> ()
    [choice] branched = If (c) <
        then_branch = t () => (float[n, 4] t_out) {{
            row = Constant <value = float[1, 4] {{1, 2, 3, 4}}> ()
            first = Constant <value = int64[1, 1] {{0}}> ()
            [in_branch] t_out = ScatterND (x, first, row) }},
        else_branch = e () => (float[n, 4] e_out) {{ e_out = local.put (x, i) }}>
    [repeat] out = Loop (three, "", branched) <
    body = b (int64 step, bool go, float[n, 4] y) => (bool on, float[n, 4] z) {{
        on = Identity (go)
        at = Constant <value = int64[1, 2] {{1, 3}}> ()
        more = Constant <value = float[1, 2] {{5, 6}}> ()
        [in_loop] z = ScatterElements <axis = 1, reduction = "max"> (y, at, more) }}>
}}
<domain: "local", opset_import: ["" : 18]>
put (a, b) => (r) {{
    one = Constant <value_ints = [1]> ()
    tuples = Unsqueeze (b, one)
    ones = Constant <value = float[2, 4] {{1, 1, 1, 1, 1, 1, 1, 1}}> ()
    [in_function] r = ScatterND <reduction = "add"> (a, tuples, ones) }}""")


def test_an_audit_finds_scatters_in_branches_loops_and_functions():
    rows = {row.node.partition("__")[0]: row for row in sl.audit(NESTED).rows}
    assert {name: (row.positions, row.reduction) for name, row in rows.items()} == {
        "in_branch": ("fixed", "none"),
        "in_function": ("data", "add"),
        "in_loop": ("fixed", "max"),
    }
    assert rows["in_function"].within == "in the function put in else_branch of choice"
    assert rows["in_branch"].sizes == {"data": ["n", 4], "indices": [1, 1], "updates": [1, 4]}
    assert rows["in_branch"].risks == []
    assert "known race" in rows["in_function"].risks[1] and "NaN may be dropped" in rows["in_loop"].risks[0]


def test_a_rewrite_reaches_them_too_and_keeps_the_metadata():
    new = sl.rewrite(NESTED, avoid=EVERY_SCATTER)
    assert not operators(new.model) & set(EVERY_SCATTER) and new.model.metadata_props == NESTED.metadata_props
    for taken in (True, False):
        feeds = {"x": np.arange(20, dtype="f").reshape(5, 4), "i": np.array([4, 4]), "c": np.array(taken)}
        np.testing.assert_array_equal(plain_run(new.model, feeds), plain_run(NESTED, feeds))


@pytest.mark.parametrize(
    ("index", "risk"),
    [([0, 0], "It has duplicate indices"), ([0, 3], "index holds 3"), (range(2**17), "huge constant index, of 1 MiB")],
)
def test_the_risks_of_a_constant_index(index, risk):
    size = max(3, len(index))
    call = sl.scatter_elements(np.zeros(size, "float32"), list(index), np.ones(len(index), "float32"), check=False)
    (row,) = sl.audit(sl.export(call, constants=["indices"]).model).rows
    assert len(row.risks) == 1 and risk in row.risks[0]


@pytest.mark.upstream
def test_a_target_that_runs_here_is_tried_and_any_other_is_forecast():
    model = sl.export(sl.scatter_elements(np.zeros(2, "float16"), [1], [2], reduction="add")).model
    tried, foreseen = (sl.audit(model, target).rows[0] for target in ("cpu", "coreml"))
    assert tried.risks[-1].startswith("Tried on cpu: refused") and "MLFloat16" in tried.risks[-1]
    assert str(foreseen.target).startswith("Forecast for coreml")
    (row,) = sl.compare(sl.load(model), providers="coreml").rows
    assert row.verdict == "unavailable" and "Forecast for coreml" in row.detail


def test_with_inputs_each_row_has_its_share_and_its_source_line():
    model, feeds = fixed_case(detection_head, "dynamo", is_dynamic=False)
    rows = sl.audit(model, feeds=feeds).rows
    assert all(row.share > 0 for row in rows) and sum(row.share for row in rows) < 1
    assert all(any("Transpose" in name for name in row.serving) and "patterns.py, line" in row.source for row in rows)


def with_weights_on_disk(folder, size):
    """A sparse file stands for the weights, so that it takes no room."""
    model = onnx.parser.parse_model(f"""{HEADER} g (float[n, 4] x, int64[1] at) => (float[n, 4] out) {{
        bias = Gather (weights, at)
        more = Add (x, bias)
        first = Constant <value = int64[1, 1] {{0}}> ()
        row = Constant <value = float[1, 4] {{1, 2, 3, 4}}> ()
        out = ScatterND (more, first, row) }}""")
    tensor = model.graph.initializer.add(name="weights", data_type=onnx.TensorProto.FLOAT, dims=[size], data_location=1)
    for key, value in (("location", "weights.bin"), ("offset", "0"), ("length", str(4 * size))):
        tensor.external_data.add(key=key, value=value)
    with open(folder / "weights.bin", "wb") as file:
        file.write(np.float32([7, 8]).tobytes())
        file.truncate(4 * size)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_kept_and_the_input_is_never_overwritten(tmp_path, capsys):
    path, feeds = with_weights_on_disk(tmp_path, 1000), {"x": np.ones((3, 4), "f"), "at": np.array([1])}
    (elsewhere := tmp_path / "elsewhere").mkdir()
    before = path.read_bytes()
    assert main(["rewrite", str(path), "--output", str(elsewhere / "new.onnx"), "--avoid", "ScatterND", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["conclusion"] == "passes"
    assert sorted(each.name for each in elsewhere.iterdir()) == ["new.onnx", "new.onnx.data"]
    np.testing.assert_array_equal(plain_run(elsewhere / "new.onnx", feeds), plain_run(path, feeds))
    assert main(["rewrite", str(path), "--output", str(path)]) == 2
    for name in ("model.onnx", "weights.bin"):
        with pytest.raises(sl.ScatterError, match="belongs to the model that was rewritten"):
            sl.rewrite(path).save(tmp_path / name)
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux gives it")
@pytest.mark.wide
def test_a_model_past_2_gib_is_rewritten_and_compared_whole_without_loading_its_weights(tmp_path):
    code = f"""import scatterlab as sl
path = {str(with_weights_on_disk(tmp_path, 2**29 + 2**20))!r}
new = sl.rewrite(path, avoid="ScatterND")
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(len(sl.audit(path).rows), len(new.kept), new.report.conclusion, new.model.ByteSize() < 9000, int(peak) < 2**19)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "1",
        "0",
        "passes",
        "True",
        "True",
    ]


def test_audit_on_the_command_line(tmp_path, capsys):
    onnx.save(NESTED, tmp_path / "m.onnx")
    assert main(["audit", str(tmp_path / "m.onnx"), "--target", "qnn", "--json"]) == 0
    assert [row["target"]["is_forecast"] for row in json.loads(capsys.readouterr().out)["rows"]] == [True] * 3
    assert main(["audit", str(tmp_path / "absent.onnx"), "--json"]) == 2
    assert "cannot be read" in json.loads(capsys.readouterr().out)["error"]["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"avoid": ["Gather"]}, "An operator in avoid"),
        ({"opset": 7}, "from 11 to"),
        ({"target": "torch-cpu"}, "runs no ONNX model"),
        ({"target": "migraphx"}, "forecasts only for"),
        ({"feeds": {"y": [1]}}, "no input 'y'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(sl.ScatterError, match=message):
        sl.rewrite(NESTED, **options)


def test_an_exporter_or_a_lowering_for_an_onnx_model_is_not_ignored_in_silence():
    program = sl.load(sl.export(sl.scatter_nd([0.0], [[0]], [1])).model)
    assert "sl.rewrite changes its scatters" in sl.compare(program, exporters="dynamo").notes[-1]
    with pytest.warns(UserWarning, match="exporter and lowering do nothing"):
        sl.export(program, lowering="elements")
