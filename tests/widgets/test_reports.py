"""From a bug report to a diagnosis, in the Lab."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from patterns import detection_head, fixed_case
from playwright.sync_api import expect
from widgets.jupyter import PATIENCE, cells, netron, node, type_into, verdict

from scatterlab.gallery.entries import gallery

pytestmark = pytest.mark.browser

ISSUE = """### Wrong result after export <img src=x>

```python
open({witness!r}, "w").close()
class Model(nn.Module):
    def forward(self, x, i, v):
        y = x.scatter(0, i[:1], 7.0)
        return y.index_put((i,), v, accumulate=True)
arguments = (torch.ones(4), torch.tensor([3, 1, 1]), torch.tensor([1.0, 2.0, 3.0]))
torch.onnx.export(Model(), arguments, "model.onnx", dynamo=False, opset_version=17)
```
"""
MODEL = """<ir_version: 5, opset_import: ["" : 10]>
old (float[3] data, int64[1] indices, float[1] updates) => (float[3] out, float[3000000] same) {
    [write] out = Scatter(data, indices, updates)
    [copy] same = Identity(weights)
}
"""


@pytest.mark.upstream
def test_a_report_is_read_run_on_request_diagnosed_shrunk_and_written_up(notebook, tmp_path):
    witness, report = tmp_path / "ran", tmp_path / "issue.md"
    report.write_text(ISSUE.format(witness=str(witness)))
    lab = notebook.run("lab = sl.Lab(); lab._verdicts.exporters = []; lab")
    lab.get_by_label("Open files").set_input_files(report)
    expect(lab.get_by_label("The bug report", exact=True)).to_have_value(report.read_text())
    assert notebook.value("type(lab.subject).__name__") == "Call" and not witness.exists()

    lab.get_by_role("button", name="Run this code").click()
    expect(lab.locator(".item")).to_contain_text(["line 7 (y = x.scatter", "line 8 (return y"], timeout=PATIENCE)
    assert witness.exists()
    expect(lab.locator(".detail")).to_contain_text("wrong torchscript · opset 17 · cpu", timeout=PATIENCE)
    expect(lab.locator(".item").last).to_contain_text("first to go wrong")
    expect(lab.locator(".item").last).to_have_attribute("aria-pressed", "true")
    lab.locator(".item").first.click()
    expect(cells(lab, "result")).to_have_text(["1", "1", "1", "7"])
    expect(node(lab, "ScatterElements")).to_contain_class("found")

    lab.locator(".item").last.click()
    expect(cells(lab, "result")).to_have_text(["1", "6", "1", "8"])
    expect(lab.locator(".cell.wrong")).to_have_attribute("data-key", "result[1]")
    expect(node(lab, "ScatterND")).to_contain_class("found")
    expect(node(lab, "ScatterElements")).not_to_contain_class("found")

    lab.get_by_role("button", name="Shrink").click()
    notebook.until("isinstance(lab.subject, sl.Call) and lab.subject.data.size < 4")
    expect(lab.locator(".detail")).to_contain_text("wrong torchscript · opset 17 · cpu")
    lab.get_by_role("button", name="Write a bug report").click()
    expect(lab.locator(".handed")).to_contain_text("torch.onnx.export", timeout=PATIENCE)

    type_into(lab, "data" + "[0]" * notebook.value("lab.subject.data.ndim"), "5")
    expect(lab.locator(".handed")).to_have_count(0)
    lab.locator(".item").first.click()
    expect(cells(lab, "result")).to_have_text(["1", "1", "1", "7"])


@pytest.mark.wide
def test_an_old_model_with_large_weights_opens_with_its_inputs(notebook, tmp_path):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(3_000_000, "float32"), "weights"))
    onnx.save(model, tmp_path / "old.onnx")
    np.savez(tmp_path / "inputs.npz", data=np.float32([1, 2, 3]), indices=[2], updates=np.float32([9]))
    (tmp_path / "broken.onnx").write_bytes(b"not a model")
    lab = notebook.run("lab = sl.Lab(); lab._verdicts.exporters = []; lab")

    lab.get_by_label("Open files").set_input_files(tmp_path / "broken.onnx")
    expect(lab.locator(".scatterlab-program .error")).to_contain_text("broken.onnx")
    expect(cells(lab, "result")).to_have_count(12)

    lab.get_by_label("Open files").set_input_files([tmp_path / "old.onnx", tmp_path / "inputs.npz"])
    expect(cells(lab, "result")).to_have_text(["1", "2", "9"])
    expect(lab.locator(".detail")).to_contain_text("match opset 10 · cpu")
    expect(lab.get_by_label("Exporter", exact=True)).to_have_count(0)
    expect(netron(lab).locator(".found")).to_contain_text("Scatter")
    lab.get_by_role("button", name="Side by side").click()
    expect(node(lab, "ScatterElements", 1)).to_contain_class("differs")
    with notebook.page.expect_download() as download:
        lab.get_by_role("button", name="Download").first.click()
    assert onnx.load(download.value.path()).graph.initializer == model.graph.initializer


def test_the_gallery_says_what_still_fails_and_opens_a_case(notebook):
    lab = notebook.run("lab = sl.Lab(); lab._verdicts.exporters = []; lab")
    lab.get_by_role("button", name="Gallery").click()
    links = lab.locator(".entry a")
    expect(links).to_have_count(len(gallery()))
    assert links.evaluate_all("(links) => links.map((link) => link.href)") == [entry.link for entry in gallery()]
    number = next(number for number, entry in enumerate(gallery()) if entry.opset == 11)
    entry = lab.locator(".entry").nth(number)
    checked = notebook.value(f"__import__('scatterlab.gallery').gallery.gallery()[{number}].check().verdict")
    expect(entry.locator(".verdict")).to_have_attribute("data-verdict", checked, timeout=PATIENCE)
    entry.get_by_role("button").click()
    expect(lab.locator(".detail")).to_contain_text("torchscript · opset 11 · cpu", timeout=PATIENCE)
    expect(verdict(lab)).to_have_attribute("data-verdict", checked)
    assert notebook.value("repr(lab.subject)") == repr(gallery()[number].subject())


@pytest.mark.upstream
def test_a_report_opens_on_what_failed_under_its_conclusion(notebook):
    questions = Path(__file__).parents[1] / "programs" / "reports" / "questions"
    lab = notebook.run("lab = sl.Lab(); lab._verdicts.exporters = []; lab")
    conclusion = lab.locator("[data-conclusion]")
    expect(conclusion).to_contain_text("Passes: ", timeout=PATIENCE)

    def paste(name):
        lab.get_by_role("button", name="Paste a report").click()
        lab.get_by_label("The bug report", exact=True).fill((questions / name).read_text())
        lab.get_by_role("button", name="Run this code").click()

    paste("half_precision.md")
    expect(conclusion).to_contain_text("Fails: the model as changed at line 12", timeout=PATIENCE)
    expect(lab.locator(".concluded.fails")).to_contain_text("Fails: the model as changed at line 12")
    expect(lab.locator(".steps [aria-pressed=true]")).to_contain_text("as changed at line 12")
    expect(lab.locator(".detail")).to_contain_text("unsupported opset 18 · cpu")
    expect(lab.get_by_role("button", name="Write a bug report")).to_be_visible()
    lab.get_by_role("button", name="the export at line 11").click()
    expect(lab.locator(".detail")).to_contain_text("match torchscript · opset 18 · cpu", timeout=PATIENCE)
    expect(conclusion).to_contain_text("Fails: ")

    paste("other_runtime.md")
    expect(conclusion).to_have_attribute("data-conclusion", "untested", timeout=PATIENCE)
    expect(lab.get_by_label("What is untested")).to_contain_text("No module named 'MNN'")

    paste("backward_raises.md")
    expect(lab.locator(".detail")).to_contain_text("It begins in torch's autograd.", timeout=PATIENCE)
    paste("class_never_called.md")
    expect(lab.get_by_role("alert").first).to_contain_text("SetColumn has a scatter", timeout=PATIENCE)


def test_a_kept_scatter_points_to_the_control_that_removes_it(notebook):
    call = "sl.scatter_nd(np.zeros((3, 2), 'f'), [[1], [1]], np.ones((2, 2), 'f'), 'add')"
    lab = notebook.run(f"import numpy as np; lab = sl.Lab(sl.load(sl.export({call}).model)); lab")
    audit = lab.get_by_label("scatterlab audit")
    expect(audit.locator(".findings li").first).to_contain_text("known race", timeout=PATIENCE)
    audit.get_by_label("Avoid ScatterND").check()
    audit.get_by_role("button", name="Rewrite", exact=True).click()
    expect(audit.locator(".rewritten")).to_contain_text("Kept as ScatterElements", timeout=PATIENCE)
    audit.get_by_role("button", name="Avoid ScatterElements and rewrite").click()
    expect(audit.locator(".rewritten")).to_contain_text("the new model has none", timeout=PATIENCE)
    expect(audit.get_by_role("checkbox", checked=True)).to_have_count(2)


def test_a_model_opens_with_its_audit_and_is_rewritten_for_a_target(notebook, tmp_path):
    onnx.save(fixed_case(detection_head, "torchscript", is_dynamic=True)[0], tmp_path / "head.onnx")
    lab = notebook.run("lab = sl.Lab(); lab._verdicts.exporters = []; lab")
    audit = lab.get_by_label("scatterlab audit")
    expect(lab.locator(".concluded")).to_contain_text("Passes", timeout=PATIENCE)
    expect(audit).to_be_hidden()
    lab.get_by_label("Open files").set_input_files(tmp_path / "head.onnx")
    expect(audit).to_contain_text("head.onnx has 2 scatters: 2 with fixed positions", timeout=PATIENCE)
    audit.get_by_label("Target").select_option("coreml")
    expect(audit.locator(".findings li").first).to_contain_text("Forecast for coreml", timeout=PATIENCE)

    audit.get_by_role("button", name="Rewrite").click()
    expect(audit.locator(".rewritten")).to_contain_text("the new model has none. On cpu it takes", timeout=PATIENCE)
    expect(lab.locator(".side .route")).to_have_text(["Original", "Rewritten"])
    expect(node(lab, "ScatterND").first).to_be_attached(timeout=PATIENCE)
    expect(node(lab, "Concat", side=1).first).to_be_attached(timeout=PATIENCE)
    expect(node(lab, "ScatterND", side=1)).to_have_count(0)
    with notebook.page.expect_download() as download:
        audit.get_by_role("button", name="Download the new model").click()
    assert "ScatterND" not in {each.op_type for each in onnx.load(download.value.path(), "protobuf").graph.node}

    audit.get_by_label("Target").select_option("cpu")
    expect(audit.locator(".rewritten")).to_be_hidden()
    expect(lab.locator(".side")).to_have_count(1)
    notebook.python("lab.provider = 'coreml'")
    expect(lab.locator(".detail")).to_contain_text("Forecast for coreml", timeout=PATIENCE)
    expect(verdict(lab)).to_contain_text("unavailable")
