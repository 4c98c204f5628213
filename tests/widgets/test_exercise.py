"""The exercise widget, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect
from widgets.jupyter import cell, cells, type_into

import scatterlab as sl
from scatterlab.widgets import Exercise

IMPORT = "from scatterlab.widgets import Exercise\n"


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


@pytest.mark.browser
def test_a_mistake_is_named_and_then_mended_by_keyboard(notebook):
    shown = notebook.run(IMPORT + "exercise = Exercise(sl.setitem([10.0, 20], [0, 0], [1, 2], '+=')); exercise")
    keyboard, feedback = notebook.page.keyboard, shown.locator(".feedback")
    expect(shown.locator(".code")).to_contain_text("result[key_0] += value")
    cell(shown, "result[0]").focus()
    keyboard.type("13")
    for key in ("Tab", "Tab", "Tab", "Enter"):
        keyboard.press(key)
    expect(feedback).to_contain_text("✗ Not yet. 1 cell is wrong.")
    expect(feedback.locator(".note")).to_have_attribute("data-misconception", "augmented")
    expect(cell(shown, "result[0]")).to_contain_class("wrong")

    type_into(shown, "result[0]", "11")
    expect(feedback).to_be_empty()
    press(shown, "Check")
    expect(feedback).to_contain_text("✓ Right.")
    assert notebook.value("exercise.mark.right")

    shown.get_by_role("combobox").select_option("yes")
    press(shown, "Check")
    expect(feedback.locator(".note")).to_have_attribute("data-misconception", "last-write")
    press(shown, "Start again")
    expect(cells(shown, "result")).to_have_text(["10", "20"])


@pytest.mark.browser
def test_a_refusal_is_an_answer_and_a_prompt_stays_text(notebook):
    shown = notebook.run(IMPORT + "Exercise(sl.scatter([0.0, 0], 0, [-1], [4], check=False), prompt='<b>Well?</b>')")
    expect(shown.locator(".words")).to_have_text("<b>Well?</b>")
    expect(shown.get_by_role("button", name="Show an answer")).to_be_disabled()
    # The cell is still open when Check is pressed.
    cell(shown, "result[1]").click()
    notebook.page.keyboard.type("4")
    press(shown, "Check")
    expect(shown.locator(".note")).to_have_attribute("data-misconception", "negative-index")
    press(shown, "Show an answer")
    expect(shown.locator(".solution")).to_contain_text("do not wrap")
    press(shown, "torch refuses this call")
    expect(shown.locator(".feedback")).to_contain_text("✓ Right.")


@pytest.mark.browser
def test_another_index_than_the_teachers_is_accepted(notebook):
    shown = notebook.run(IMPORT + "Exercise(sl.scatter([0.0, 0, 0], 0, [2, 2], 5), ask='index')")
    expect(cells(shown, "index")).to_have_text(["0", "0"])
    type_into(shown, "index[0]", "two")
    press(shown, "Check")
    expect(shown.locator(".body > .error")).to_contain_text("not a value")
    expect(cell(shown, "index[0]")).to_have_text("two")
    type_into(shown, "index[0]", "2")
    press(shown, "Check")
    expect(cell(shown, "result[0]")).to_contain_class("wrong")
    shown.get_by_label("Shape of index").fill("1")
    notebook.page.keyboard.press("Enter")
    expect(cells(shown, "index")).to_have_text(["2"])
    press(shown, "Check")
    expect(shown.locator(".feedback")).to_contain_text("✓ Right.")


def test_a_saved_notebook_holds_the_question_and_not_the_answer():
    call = sl.scatter_add([100.0], 0, [0, 0], [600, 77])
    for ask, given in (("result", False), ("index", True)):
        exercise = Exercise(call, ask)
        saved = exercise._line.get_state()["state"] + str(exercise._repr_mimebundle_()[0]["text/html"])
        exercise.close()
        assert "600" in saved
        assert ("777" in saved) == given


@pytest.mark.browser
def test_an_answer_survives_a_rerun_and_a_restart_and_shows_in_the_saved_notebook(own_notebook):
    notebook, code = own_notebook, "sl.widgets.Exercise(sl.setitem([50, 60], [0, 0], [1, 2], '+='))"
    shown = notebook.run(code)
    type_into(shown, "result[0]", "53")
    press(shown, "Check")
    press(shown, "Practise this")
    expect(shown.locator("h2").first).to_have_text("Practice")
    expect(cells(shown, "result")).to_have_count(3)
    press(shown, "Back to the exercise")
    expect(shown.locator("[class*=copy-]")).to_contain_text("Your answer")
    notebook.command("docmanager:save")
    notebook.restart()
    notebook.open()
    expect(shown.get_by_text("Not yet. 1 cell is wrong.")).to_be_visible()
    expect(shown.get_by_text("Error displaying widget")).to_be_hidden()
    notebook.run(code)
    expect(cells(shown, "result")).to_have_text(["53", "60"])
    expect(shown.locator(".feedback .note")).to_have_attribute("data-misconception", "augmented")


@pytest.mark.browser
def test_a_grid_is_not_called_the_answer_when_the_answer_is_a_refusal(notebook):
    shown = notebook.run(IMPORT + "Exercise(sl.scatter([0.0, 0], 0, [5], [4], check=False))")
    press(shown, "torch refuses this call")
    expect(shown.locator(".feedback")).to_contain_text("your answer torch refuses this call.✓ Right.")
    expect(shown.locator(".card .tag")).to_be_hidden()


@pytest.mark.browser
def test_a_transpose_is_drawn_as_one(notebook):
    call = "sl.setitem(np.zeros((2, 2, 1, 1), int), np.s_[:, [0, 1], :, [0, 0]], [[[1], [2]], [[3], [4]]])"
    shown = notebook.run(f"sl.widgets.CallPane({call})")
    for name, rows in (("value", ["012", "134"]), ("result", ["013", "124"])):
        expect(shown.locator(f'.grid[data-name="{name}"] tr:has(.cell)')).to_have_text(rows)


@pytest.mark.browser
def test_the_backward_view_shows_gradients_and_follows_edits(notebook):
    shown = notebook.run(
        "sl.widgets.CallPane(sl.scatter_reduce([0.0, 0], 0, [1, 1], [5, 7], 'mean', include_self=False))"
    )
    press(shown, "Backward")
    expect(shown.locator(".name")).to_have_text(["data.grad", "index", "src.grad", "out.grad"])
    type_into(shown, "result[1]", "8")
    expect(cells(shown, "src")).to_have_text(["4", "4"])
    expect(cells(shown, "data")).to_have_text(["1", "0"])
    cell(shown, "src[0]").hover()
    expect(shown.locator(".caption")).to_contain_text("gets 0.5 × 8 = 4, its share of the mean")
    head = shown.locator(".arrow.result .head").bounding_box()
    assert abs(head["x"] - cell(shown, "src[0]").bounding_box()["x"]) < 60
    type_into(shown, "index[0]", "0")
    expect(cells(shown, "src")).to_have_text(["1", "8"])
    press(shown, "Backward")
    expect(cells(shown, "result")).to_have_text(["5", "7"])
