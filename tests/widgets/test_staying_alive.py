"""Panes on a busy machine, and work that must outlast a reload, a rerun or an undo."""

import json

import pytest
from playwright.sync_api import expect
from widgets import busy_machine
from widgets.jupyter import PATIENCE, Notebook, cell, cells, paste, press, type_into

pytestmark = pytest.mark.browser

LAB = "lab = sl.Lab(sl.scatter_elements([0.0, 0.0], [1], [5.0])); lab._verdicts.exporters = []; lab"


@pytest.fixture
def tall_notebook(browser, server, served_folder):
    notebook = Notebook(browser, server, served_folder, height=2600)
    yield notebook
    notebook.close()


def test_panes_that_miss_anywidgets_deadline_live_all_the_same(tall_notebook):
    missed = []
    tall_notebook.page.on("pageerror", lambda error: missed.append(error.message))
    busy_machine.miss_every_deadline(tall_notebook)
    busy_machine.open_again(tall_notebook, 11)
    busy_machine.reload_during_verdicts(tall_notebook, 12)
    assert any("Failed to initialize model" in message for message in missed)


@pytest.mark.wide
def test_no_pane_dies_on_a_throttled_page_with_busy_cores(tall_notebook):
    with busy_machine.under_load(tall_notebook):
        busy_machine.open_again(tall_notebook, 11)
        busy_machine.reload_during_verdicts(tall_notebook, 12)


def test_a_pane_that_cannot_draw_stops_no_other_and_recovers(notebook):
    output = notebook.run(
        "pair = [sl.widgets.Exercise(sl.scatter([n, 0], 0, [1], 5), progress=False) for n in (1, 2)]; display(*pair)"
    )
    broken, healthy = (output.get_by_label("scatterlab exercise").nth(number) for number in (0, 1))
    expect(cells(broken, "result")).to_have_count(2)
    notebook.python("pair[0]._line.state = '{}'")
    expect(broken).to_contain_text("could not draw")
    type_into(healthy, "result[1]", "5")
    healthy.get_by_role("button", name="Check").click()
    expect(healthy.locator(".marked")).to_contain_text("Right")
    broken.get_by_role("button", name="Start again").click()
    expect(broken).not_to_contain_text("could not draw")
    assert notebook.faults
    notebook.faults.clear()


def saved_copy(notebook):
    outputs = json.loads(notebook.path.read_text())["cells"][0]["outputs"]
    return "".join(outputs[-1]["data"]["text/html"]) if outputs else ""


def test_ctrl_s_in_a_pane_saves_the_last_edit_also_after_a_reload(own_notebook):
    notebook = own_notebook
    lab = notebook.run(LAB)
    for number in ("42", "43"):
        type_into(lab, "updates[0]", number)
        with notebook.page.expect_response(
            lambda response: response.request.method == "PUT" and ".ipynb" in response.url
        ):
            press(notebook, "Control+s")
        assert f"{number}.0" in saved_copy(notebook)
        notebook.open()


def test_an_edit_before_the_offer_is_answered_loses_neither(own_notebook):
    notebook = own_notebook
    for number in ("41", "42"):
        lab = notebook.run(LAB)
        expect(cells(lab, "result")).to_have_text(["0", "5"])
        type_into(lab, "updates[0]", number)
        expect(lab.locator("[class*=copy-]")).to_contain_text(f"{number}.0")
    notebook.run(LAB).get_by_role("button", name="Those of").click()
    expect(cells(lab, "result")).to_have_text(["0", "41"])
    lab.get_by_role("button", name="Bring my edits back").click()
    expect(cells(lab, "result")).to_have_text(["0", "42"])


def test_typed_text_and_a_typed_gradient_outlast_undo_and_backward(notebook):
    lab = notebook.run(LAB)
    type_into(lab, "updates[0]", "7")
    lab.get_by_label("Fill data").select_option(label="Type or paste…")
    lab.get_by_label("data as text").fill("[1, 2")
    lab.get_by_role("button", name="Undo").click()
    expect(cells(lab, "result")).to_have_text(["0", "5"])
    lab.get_by_role("button", name="Backward").click()
    expect(cells(lab, "result")).to_have_text(["1", "2"])
    cell(lab, "result[0]").click()
    paste(notebook, "[8, 9]")
    expect(cells(lab, "updates")).to_have_text(["9"])
    type_into(lab, "result[1]", "3")
    expect(cells(lab, "updates")).to_have_text(["3"])
    press(notebook, "Control+z")
    expect(cells(lab, "updates")).to_have_text(["9"])
    lab.get_by_role("button", name="Backward").click()
    expect(lab.get_by_label("data as text")).to_have_value("[1, 2")


@pytest.mark.parametrize("width", [600, 900])
def test_the_first_line_is_whole_and_is_about_what_was_pasted(notebook, width):
    notebook.page.set_viewport_size({"width": width, "height": 1500})
    try:
        lab = notebook.run(LAB)
        line = lab.locator(".concluded")
        expect(line).to_contain_text("Passes", timeout=PATIENCE)
        lab.get_by_label("Open files").set_input_files({"name": "a.onnx", "mimeType": "", "buffer": b"no model"})
        expect(line).to_contain_text("Untested: a.onnx could not be opened")
        assert line.evaluate("(line) => line.scrollWidth <= line.clientWidth && line.clientWidth > 250")
        type_into(lab, "updates[0]", "7")
        expect(line).to_contain_text("Passes", timeout=PATIENCE)
    finally:
        notebook.page.set_viewport_size({"width": 1280, "height": 1500})


def test_a_model_with_no_scatter_draws_without_an_error(notebook):
    text = '<ir_version: 8, opset_import: ["": 18]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
    lab = notebook.run(LAB)
    cell(lab, "data[0]").hover()
    notebook.python(f"lab.subject = sl.from_code({text!r})")
    expect(lab.locator(".story")).to_have_text("This program has no scatter.")
    expect(lab.locator(".concluded")).not_to_be_empty(timeout=PATIENCE)


def test_a_renamed_notebook_files_its_progress_under_its_new_name(own_notebook):
    notebook = own_notebook
    exercise = notebook.run("sl.widgets.Exercise(sl.scatter([7, 7], 0, [1], 5))")
    exercise.get_by_role("button", name="Check").click()
    expect(exercise.locator(".marked")).to_contain_text("Not yet")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.context.rename('my quiz.ipynb')")
    notebook.until("'my quiz' in [row[0] for row in sl.teaching.progress().rows if row[2]]")
    assert notebook.path.stem not in notebook.value("[row[0] for row in sl.teaching.progress().rows]")
