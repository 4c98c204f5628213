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
        saved = exercise.get_state()["_state"] + str(exercise._repr_mimebundle_()[0]["text/html"])
        exercise.close()
        assert "600" in saved
        assert ("777" in saved) == given
