"""A large model's weights stay on disk. The models here are just past the size at which that begins."""

import gc
import subprocess
import sys
import tempfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

import scatterlab as sl
from scatterlab.graphs.weights import LEAST_STORED_ELEMENTS

COLUMNS = 1024
ROWS = LEAST_STORED_ELEMENTS // COLUMNS
TABLE = np.random.default_rng(0).random((ROWS, COLUMNS), "float32")
FEEDS = {"rows": np.array([ROWS - 1, 5]), "indices": np.array([[3, 3], [0, 7]]), "updates": np.full((2, 2), 2, "f")}
SCRIPT = f"""
import torch
class Embedded(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding({ROWS}, {COLUMNS})
    def forward(self, rows, index):
        return self.table(rows).scatter_reduce(1, index, torch.ones(2, 2), "REDUCTION")
torch.onnx.export(Embedded().eval(), (torch.tensor([5, 9]), torch.tensor([[3, 3], [0, 7]])), "m.onnx", dynamo=True)
"""


def large_model():
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 18]>
        g (int64[2] rows, int64[2,2] indices, float[2,2] updates) => (float[2,{COLUMNS}] out) {{
        data = Gather (table, rows)
        out = ScatterElements <axis = 1, reduction = "max"> (data, indices, updates) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
    return model


def saved(folder, form):
    path = folder / "m.onnx"
    onnx.save(large_model(), path, save_as_external_data=form != "one file", location="m.data")
    if form != "zip":
        return path
    with zipfile.ZipFile(folder / "m.zip", "w") as archive:
        for name in ("m.onnx", "m.data"):
            archive.write(folder / name, name)
    return folder / "m.zip"


@pytest.mark.parametrize("form", ["one file", "external data", "zip"])
def test_it_is_judged_without_its_weights_in_memory_and_after_its_files_are_gone(form, tmp_path):
    program = sl.load(saved(tmp_path, form), feeds=FEEDS)
    for file in tmp_path.iterdir():
        file.unlink()
    np.testing.assert_array_equal(program.calls[0].data, TABLE[FEEDS["rows"]])
    report = sl.compare(program, providers="cpu")
    assert report.conclusion == "passes"
    assert report.rows[0].exported.proto.ByteSize() < 1000 and "model" not in vars(report.rows[0].exported)


@pytest.mark.parametrize("provider", ["reference", "openvino", "tract"])
def test_other_runtimes_get_the_weights(provider):
    if provider != "reference":
        pytest.importorskip(provider)
    (row,) = sl.compare(sl.load(large_model(), feeds=FEEDS), providers=provider).rows
    assert row.verdict == "match", row.detail


def test_what_is_handed_back_holds_the_weights(tmp_path):
    exported = sl.export(sl.load(saved(tmp_path, "external data"), feeds=FEEDS))
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(exported.model.graph.initializer[0]), TABLE)
    (tmp_path / "out").mkdir()
    exported.save(tmp_path / "out" / "saved.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "out" / "saved.onnx").run(None, FEEDS)
    np.testing.assert_array_equal(found[:, 8:], TABLE[FEEDS["rows"], 8:])


def test_a_model_too_large_for_one_file_is_checked_and_saved_with_its_data(tmp_path, monkeypatch):
    path = saved(tmp_path, "external data")
    monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 2**20)
    monkeypatch.setattr(sl.limits, "array_bytes", 2**20)
    program = sl.load(path, feeds=FEEDS)
    assert [row.verdict for row in sl.compare(program, opsets=[18, 21], providers="cpu").rows] == ["match"] * 2
    assert sl.export(program, opset=21).store is sl.export(program).store
    sl.export(program).save(tmp_path / "saved.onnx")
    assert (tmp_path / "saved.onnx.data").stat().st_size == TABLE.nbytes
    (found,) = onnxruntime.InferenceSession(tmp_path / "saved.onnx").run(None, FEEDS)
    np.testing.assert_array_equal(found, program.calls[0].result())


def test_the_stored_weights_last_as_long_as_anything_uses_them():
    exported = sl.export(sl.load(large_model(), feeds=FEEDS))
    gc.collect()
    folder = exported.store.folder
    assert sum(file.stat().st_size for file in folder.iterdir()) == TABLE.nbytes
    assert sl.run(exported).outputs[0][0, 3] == 2
    del exported
    gc.collect()
    assert not folder.exists()


def test_a_scratch_folder_that_cannot_be_written_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with pytest.raises(sl.ScatterError, match=r"weights cannot be kept in .*missing.*TMPDIR"):
        sl.load(large_model(), feeds=FEEDS)


@pytest.mark.upstream
def test_the_script_for_its_failure_shows_that_failure(tmp_path):
    feeds = FEEDS | {"updates": np.array([[np.nan, 2], [2, 2]], "float32")}
    report = sl.compare(sl.load(large_model(), feeds=feeds), providers="cpu")
    assert (report.rows[0].verdict, report.rows[0].stage) == ("wrong", "kernel")
    (tmp_path / "script.py").write_text(report.script(report.rows[0]), encoding="utf-8")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert "AssertionError" in done.stderr


@pytest.mark.parametrize("fits_one_file", [True, False])
@pytest.mark.upstream
def test_a_rewrite_is_tried_whether_or_not_the_model_fits_one_file(fits_one_file, monkeypatch):
    feeds = FEEDS | {"updates": np.array([[np.nan, 2], [2, 2]], "float32")}
    report = sl.compare(sl.load(large_model(), feeds=feeds), providers="cpu")
    if not fits_one_file:
        monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 2**20)
    assert any("Rewrite" in advice for advice in report.workarounds())


@pytest.mark.parametrize(("reduction", "verdict"), [("amax", "match"), ("mean", "wrong")])
@pytest.mark.upstream
@pytest.mark.sampled(1)
def test_a_script_with_a_large_model(reduction, verdict):
    program = sl.from_code(SCRIPT.replace("REDUCTION", reduction))
    (row,) = sl.compare(program, exporters="dynamo", providers="cpu", diagnose=False).rows
    assert row.verdict == verdict and row.exported.proto.ByteSize() < 2**16


@pytest.mark.parametrize("fits_one_file", [True, False])
@pytest.mark.upstream
def test_a_bug_report_leaves_it_in_a_file(fits_one_file, tmp_path, monkeypatch):
    model = large_model()
    model.graph.node.extend(
        onnx.parser.parse_node(text) for text in ("short = Cast <to = 5> (out)", "no = Relu (short)")
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("no", onnx.TensorProto.INT16, [2, COLUMNS]))
    if not fits_one_file:
        monkeypatch.setattr(onnx.checker, "MAXIMUM_PROTOBUF", 2**20)
    report = sl.compare(sl.load(model, feeds=FEEDS), providers="cpu")
    script = report.bug_report(report.rows[0]).partition("```python\n")[2].partition("```")[0]
    assert len(script) < 2**16
    report.rows[0].exported.save(tmp_path / "model.onnx")
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert all("Could not find an implementation for" in text for text in (report.rows[0].detail, done.stderr))


@pytest.mark.parametrize("form", ["one file", "external data", "zip", "ModelProto", "Program"])
@pytest.mark.sampled(2)
def test_it_is_rewritten_and_run_whole_in_every_form(form, tmp_path):
    makers = {"ModelProto": large_model, "Program": lambda: sl.load(large_model())}
    given = makers[form]() if form in makers else saved(tmp_path, form)
    new = sl.rewrite(given, avoid="ScatterElements", feeds=FEEDS)
    assert not new.kept and new.report.conclusion == "passes" and new.seconds
    assert sl.audit(given, feeds=FEEDS).rows[0].share > 0
    del given
    gc.collect()
    new.save(tmp_path / "new.onnx")
    assert (tmp_path / "new.onnx.data").exists() == (form == "external data")
    (expected,) = onnxruntime.InferenceSession(large_model().SerializeToString()).run(None, FEEDS)
    for model in (tmp_path / "new.onnx", new.model.SerializeToString()):
        np.testing.assert_array_equal(onnxruntime.InferenceSession(model).run(None, FEEDS)[0], expected)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limit.")
def test_it_may_have_more_tensors_than_a_process_may_open_files(tmp_path):
    model = large_model()
    for number in range(300):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((4, COLUMNS), number, "f"), f"w{number}"))
    model.graph.node.add(op_type="Sum", input=[f"w{number}" for number in range(300)], output=["total"])
    model.graph.output.append(onnx.helper.make_tensor_value_info("total", onnx.TensorProto.FLOAT, [4, COLUMNS]))
    onnx.save(model, tmp_path / "m.onnx")
    command = 'ulimit -Sn 256 && exec "$0" -m scatterlab check m.onnx --strict --provider cpu'
    done = subprocess.run(["sh", "-c", command, sys.executable], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
