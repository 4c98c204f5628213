import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import scatterlab as sl
from scatterlab.dtypes import dtype_named
from scatterlab.reproducing.scripts import call_script

REPORTS = Path(__file__).parent.parent / "programs" / "reports"


def reported(name):
    return sl.from_code((REPORTS / name).read_text())


def size(call):
    return sum(array.size for array in call.arrays.values())


def run_script(script, tmp_path):
    (tmp_path / "scatterlab.py").write_text("raise SystemExit('the script must not need scatterlab')")
    (tmp_path / "script.py").write_text(script)
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    return subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)


def assert_fails_with(script, message, tmp_path):
    done = run_script(script, tmp_path)
    assert done.returncode == 1 and message in done.stderr, f"{script}\n{done.stderr}"


@pytest.mark.parametrize(("build", "exporter"), [("scatter_reduce", "dynamo"), ("scatter_elements", "scatterlab")])
@pytest.mark.upstream
def test_a_planted_failure_in_a_large_call_comes_down_to_a_few_elements(build, exporter):
    generator = np.random.default_rng(0)
    data, source = generator.random((64, 25600)), generator.random((64, 100))
    index = generator.integers(0, 25600, (64, 100))
    data[41, index[41, 77]] = np.nan
    call = (
        sl.scatter_reduce(data, 1, index, source, "amax")
        if build == "scatter_reduce"
        else sl.scatter_elements(data, index, source, 1, "max")
    )
    small = sl.shrink(call, exporter=exporter, seconds=300)
    assert (size(small), small.data.ndim, small.data.dtype) == (3, 1, np.float32)
    assert np.isnan(small.result()).all()
    assert sl.compare(small, exporters=exporter, providers="cpu", diagnose=False).rows[0].verdict == "wrong"


@pytest.mark.upstream
def test_an_error_shrinks_to_the_same_error():
    call = sl.scatter_add(np.ones((3, 4), "float32"), 0, [[2, 0, 1]], np.arange(8, dtype="float32").reshape(2, 4))
    small = sl.shrink(call, exporter="dynamo", seconds=300)
    assert size(small) == 4 and small.arrays["src"].size == 2


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        ("torch/index_add_duplicates.py", "torchscript"),
        ("torch/index_put_accumulate_duplicates.py", "torchscript"),
        ("torch/index_put_accumulate_full_range.py", "dynamo"),
        ("torch/scatter_reduce_amax_nan.py", "torchscript"),
        ("torch/scatter_reduce_mean.py", "dynamo"),
        ("torch/write_through_view.py", "torchscript"),
        ("pasted/old_style_script.py", "torchscript"),
    ],
)
@pytest.mark.upstream
@pytest.mark.sampled(1)
def test_each_wrong_report_shrinks_to_a_screen_and_its_script_fails(name, exporter, tmp_path):
    small = sl.shrink(reported(name), exporter=exporter)
    assert size(small if isinstance(small, sl.Call) else small.calls[0]) <= 10
    report = sl.compare(small, exporters=exporter, opsets=18, providers="cpu", diagnose=False)
    assert report.rows[0].verdict == "wrong"
    assert_fails_with(report.script(), "AssertionError", tmp_path)


def test_nothing_to_shrink_or_hand_back():
    call = sl.scatter([0.0], 0, [0], 1.0)
    with pytest.raises(sl.ScatterError, match="verdict on this route is match"):
        sl.shrink(call, exporter="scatterlab")
    with pytest.raises(sl.ScatterError, match="no failure"):
        sl.compare(call, exporters="scatterlab").script()


@pytest.mark.parametrize(
    ("call", "exporter", "provider"),
    [
        (sl.scatter_add([0.1, 0.2], 0, [0, 0], [0.3, 0.7]), "dynamo", "cpu"),
        (sl.scatter(np.zeros(2, dtype_named("bfloat16")), 0, [0, 0], [1, 2]), "torchscript", "cpu"),
        (sl.scatter_nd([1.0, 2.0], [[0], [0]], [3, 4]), "scatterlab", "openvino"),
        (sl.scatter_reduce([1.0, 2.0], 0, [0, 0], [3, 4], "mean"), "scatterlab", "reference"),
        (sl.put([1, 2], [0], [3]), None, "torch-cpu"),
    ],
)
@pytest.mark.sampled(2)
def test_a_script_passes_where_there_is_no_bug(call, exporter, provider, tmp_path):
    script = call_script(call, sl.Route(exporter, exporter and 18, provider))
    done = run_script(script, tmp_path)
    assert done.returncode == 0, f"{script}\n{done.stderr}"


@pytest.mark.upstream
def test_a_script_of_the_whole_report_passes_with_the_exporter_that_is_right(tmp_path):
    script = sl.compare(reported("torch/write_through_view.py"), exporters="torchscript", diagnose=False).script()
    done = run_script(script.replace("dynamo=False", "dynamo=True"), tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.upstream
def test_a_reporters_own_try_cannot_swallow_the_failure(tmp_path):
    text = (REPORTS / "torch/write_through_view.py").read_text().partition("if __name__")[0]
    text += "from torch.onnx import export\ntry:\n    export(model, args, 'm.onnx', dynamo=False)\n"
    text += "except Exception:\n    pass"
    assert_fails_with(sl.compare(sl.from_code(text), diagnose=False).script(), "Mismatched elements", tmp_path)


@pytest.mark.upstream
def test_the_script_for_an_onnx_model_shows_the_runtimes_fault(tmp_path):
    program = sl.load(REPORTS / "onnx/elements_max_nan.onnxtxt", feeds=REPORTS / "onnx/elements_max_nan.json")
    text = sl.compare(program).bug_report()
    assert "microsoft/onnxruntime/issues" in text and "`kernel`" in text
    assert_fails_with(text.split("```python\n")[1].split("```")[0], "nan location mismatch", tmp_path)


@pytest.mark.upstream
def test_a_bug_report_is_ready_to_post(tmp_path):
    text = sl.compare(reported("pasted/issue_body.md"), opsets=18).bug_report()
    for part in (
        "expected: ",
        "actual: ",
        "`export`",
        "microsoft/onnxscript",
        "| dynamo | 18 | cpu | error |",
        "torch 2.",
    ):
        assert part in text
    workarounds = text.split("### Workarounds")[1].split("###")[0]
    assert "dynamo=False" in workarounds and "translation_table(18)" in workarounds and "opset 21" not in workarounds
    assert_fails_with(text.split("```python\n")[1].split("```")[0], "Indices vs updates dimensions differs", tmp_path)


def test_a_script_keeps_the_reporters_own_translation_table_and_options(tmp_path):
    text = """
import onnxscript
class Model(nn.Module):
    def forward(self, x, index):
        return x.scatter_add(0, index, x)
def replaces(self, dim: int, index, src):
    return onnxscript.opset18.ScatterElements(self, index, src, axis=dim)
table = {torch.ops.aten.scatter_add.default: replaces}
torch.onnx.export(Model(), (torch.ones(2), torch.tensor([0, 0])), custom_translation_table=table, optimize=False)
"""
    report = sl.compare(sl.from_code(text), providers="cpu", diagnose=False)
    assert (report.rows[0].verdict, report.rows[0].route.optimize) == ("wrong", False)
    assert_fails_with(report.script(), "Mismatched elements", tmp_path)


@pytest.mark.parametrize(("exporter", "switch"), [("dynamo", "optimize"), ("torchscript", "do_constant_folding")])
def test_a_script_says_what_the_route_says(exporter, switch):
    provider = sl.Provider("cpu", threads=1)
    route = sl.Route(exporter, 18, provider, optimize=False, optimize_session=False)
    script = call_script(sl.scatter([0.0], 0, [0], 1.0), route)
    assert f"{switch}=False" in script and "ORT_DISABLE_ALL" in script and '"intra_op_num_threads": 1' in script


@pytest.mark.parametrize("name", ["a\rb", "a\nb", 'a"""b'])
@pytest.mark.upstream
def test_a_script_shows_the_failure_whatever_a_tensor_is_named(name, tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 18]>
        g (float[1] d, int64[2] i, float[2] u) => (float[1] o) { o = ScatterElements <reduction = "max"> (d, i, u) }""")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    report = sl.compare(sl.load(model, feeds={name: [1], "i": [0, 0], "u": [np.nan, 2]}), providers="cpu")
    assert_fails_with(report.script(), "AssertionError", tmp_path)
