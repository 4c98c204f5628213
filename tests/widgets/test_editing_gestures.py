"""Building a call, as a user does it."""

import pytest
from playwright.sync_api import expect
from widgets.jupyter import cell, cells, paste, press, type_into

from scatterlab.calls.operation import OPERATIONS
from scatterlab.editor.array_windows import short_text
from scatterlab.editor.presets import presets
from scatterlab.editor.switching import switch

pytestmark = pytest.mark.browser

SMALL = "sl.scatter_add(np.zeros((3, 2), 'float32'), 0, [[0, 1], [2, 1]], [[1, 2], [3, 4]])"


def open_pane(notebook, call=SMALL):
    pane = notebook.run(f"from scatterlab.widgets import CallPane; pane = CallPane({call}); pane")
    expect(pane.locator(".cell").first).to_be_visible()
    return pane


def texts_of(array):
    return [short_text(value) for value in array.flat]


def test_cells_are_edited_with_the_keys_of_a_spreadsheet(notebook):
    pane = open_pane(notebook)
    cell(pane, "src[0][0]").click()
    press(notebook, "5", "Tab", "6", "Enter", "ArrowLeft", "F2", "End", "0", "Enter", "ArrowRight", "9", "Escape")
    expect(cells(pane, "result")).to_have_text(["5", "0", "0", "10", "30", "0"])
    expect(cell(pane, "src[1][1]")).to_be_focused()
    press(notebook, "Control+z", "Control+z")
    expect(cells(pane, "src")).to_have_text(["5", "2", "3", "4"])
    press(notebook, "Control+Shift+z")
    expect(cells(pane, "src")).to_have_text(["5", "6", "3", "4"])
    # In a notebook these keys would add and delete cells.
    press(notebook, "b", "Escape", "d", "d", "Escape", "Tab")
    expect(cell(pane, "result[0][0]")).to_be_focused()
    press(notebook, "a", "b")
    expect(notebook.page.locator(".jp-Cell")).to_have_count(1)


def test_refused_text_stays_in_place_with_its_error(notebook):
    pane = open_pane(notebook)
    type_into(pane, "index[0][0]", "1.5")
    expect(pane.locator(".card.index")).to_contain_text("cannot be 1.5, which int64 cannot hold")
    type_into(pane, "src[0][0]", "7")
    expect(cell(pane, "result[0][0]")).to_have_text("7")
    expect(cell(pane, "index[0][0]")).to_have_text("1.5")
    type_into(pane, "index[0][0]", "1")
    expect(pane.locator(".error:visible")).to_have_count(0)

    dim = pane.get_by_label("dim", exact=True)
    dim.fill("<b>")
    press(notebook, "Enter")
    expect(pane.locator(".refusal")).to_contain_text("'<b>' is not a number")
    expect(dim).to_have_value("<b>")
    dim.fill("4")
    press(notebook, "Enter")
    expect(pane.locator(".error:visible")).to_have_text("dim is 4, but data has rank 2 (valid: -2 to 1).")


def test_an_array_is_pasted_and_a_bad_paste_can_be_mended(notebook):
    pane = open_pane(notebook)
    cell(pane, "src[0][0]").click()
    paste(notebook, "tensor([[10., 20.],\n        [30., 40.]], device='cuda:0')")
    expect(cells(pane, "result")).to_have_text(["10", "0", "0", "60", "30", "0"])
    cell(pane, "index[0][0]").click()
    paste(notebook, "2\t0\r\n")
    expect(cells(pane, "result")).to_have_text(["0", "20", "0", "0", "10", "0"])
    paste(notebook, "[[0, 0], [1]]")
    expect(pane.locator(".card.index")).to_contain_text("rows differ in length")
    expect(pane.get_by_label("index as text")).to_have_value("[[0, 0], [1]]")
    press(notebook, "End", "ArrowLeft", "ArrowLeft", "Enter", "1", "Control+Enter")
    expect(cells(pane, "index")).to_have_text(["0", "0", "1", "1"])


def test_shapes_dtypes_and_fills(notebook):
    pane = open_pane(notebook)
    pane.get_by_label("Dtype of data").select_option("int16")
    expect(pane.get_by_label("Dtype of src")).to_have_value("int16")
    pane.get_by_label("Fill data").select_option("Range")
    expect(cells(pane, "result")).to_have_text(["1", "1", "2", "9", "7", "5"])
    expect(pane.locator(".legend")).to_contain_text("1 collision")
    pane.get_by_label("Fill index").select_option("Random, without duplicates")
    expect(pane.locator(".legend")).not_to_contain_text("collision")
    expect(pane.get_by_label("seed")).to_have_value("1")
    pane.get_by_label("Shape of src").fill("2 x 3")
    press(notebook, "Enter")
    expect(pane.locator(".cell.unread")).to_have_count(2)
    expect(pane.get_by_label("Shape of src")).to_have_value("2×3")


@pytest.mark.wide
def test_every_operation_and_preset_has_a_working_form(notebook):
    pane = open_pane(notebook)
    for title, preset in presets().items():
        pane.get_by_label("Presets").select_option(title)
        expect(pane.locator(".story")).to_contain_text(preset.story)
        expect(cells(pane, "result")).to_have_text(texts_of(preset.call.result()))
    call = presets()["Message passing"].call
    pane.get_by_label("Presets").select_option("Message passing")
    for name in OPERATIONS:
        call = switch(call, name)
        pane.get_by_label("Operation").select_option(name)
        expect(pane.locator(".bar .field > span")).to_have_count(
            1 + len(notebook.value("pane._shown['form']['fields']"))
        )
        expect(cells(pane, "result")).to_have_text(texts_of(call.result()))
    assert notebook.value("repr(pane.subject)") == repr(call)


def test_a_key_is_typed_as_in_python(notebook):
    pane = open_pane(notebook, "sl.setitem(np.zeros((2, 2, 2), 'float32'), 0, 7.0)")
    key = pane.get_by_label("key", exact=True)
    key.fill(":, i, j")
    press(notebook, "Enter")
    expect(cells(pane, "result")).to_have_text(list("70077007"))
    type_into(pane, "key_2[0]", "-1")
    expect(cells(pane, "result")).to_have_text(list("07070707"))
    key.fill("print('ran')")
    press(notebook, "Enter")
    expect(pane.locator(".refusal")).to_contain_text("read and never run")
    press(notebook, "Escape")
    expect(key).to_have_value(":, i, j")


def test_dragging_sets_the_index_or_says_why_not(notebook):
    pane = open_pane(notebook)
    cell(pane, "src[0][1]").hover()
    notebook.page.mouse.down()
    cell(pane, "result[1][0]").hover(force=True)
    expect(pane.locator(".cell.reachable")).to_have_count(3)
    cell(pane, "result[2][1]").hover(force=True)
    notebook.page.mouse.up()
    expect(cells(pane, "index")).to_have_text(["0", "2", "2", "1"])

    cell(pane, "src[0][1]").drag_to(cell(pane, "data[0][0]"), force=True)
    expect(pane.locator(".caption")).to_contain_text("src[0, 1] cannot reach out[0, 0]")

    cell(pane, "src[1][0]").focus()
    press(notebook, "Space", "ArrowUp", "Space")
    expect(cells(pane, "index")).to_have_text(["0", "2", "1", "1"])
