"""Hovering and stepping, in a notebook and on a page of its own."""

import numpy as np
import pytest
from playwright.sync_api import expect
from widgets.jupyter import cell, cells

import scatterlab as sl

pytestmark = pytest.mark.browser

SUM = sl.scatter_add(np.zeros((3, 2), "float32"), 0, [[2, 1], [2, 0]], [[1, 2, 9], [3, 4, 9]])
LARGE = """
from scatterlab.widgets import CallPane
generator = np.random.default_rng(0)
indices = generator.integers(0, 25600, (64, 100))
updates = np.arange(1, 6401, dtype="float32").reshape(64, 100)
pane = CallPane(sl.scatter_elements(np.zeros((64, 25600), "float32"), indices, updates, axis=1)); pane
"""


def open_page(tab, call, folder):
    call.to_html(folder / "call.html")
    tab.page.goto((folder / "call.html").as_uri())
    return tab.page.locator(".scatterlab")


def lit(within):
    within.page.evaluate("new Promise(requestAnimationFrame)")
    return set(within.locator(".cell.lit").evaluate_all("(cells) => cells.map((cell) => cell.dataset.key)"))


def test_any_cell_lights_its_partners_and_spells_out_the_rule(tab, tmp_path):
    page = open_page(tab, SUM, tmp_path)
    one = {"index[1][0]", "src[1][0]", "result[2][0]", "data[2][0]"}
    for label in ("index[1][0]", "src[1][0]"):
        cell(page, label).hover()
        assert lit(page) == one
        expect(page.locator(".rule")).to_have_text(["out[index[1][0]][0] = out[2][0] += src[1][0]"])
        expect(page.locator(".arrow")).to_have_count(2)
    for label in ("data[2][0]", "result[2][0]"):
        cell(page, label).focus()
        assert lit(page) == one | {"index[0][0]", "src[0][0]"}
        expect(page.locator(".arithmetic")).to_have_text(["0 + 1 = 1", "1 + 3 = 4"])
    expect(cell(page, "result[2][0]")).to_have_attribute("data-badge", "×2")
    cell(page, "src[0][2]").hover()
    expect(page.locator(".caption")).to_have_text("src[0][2] is never read.")
    cell(page, "data[0][0]").hover()
    expect(page.locator(".caption")).to_contain_text("No write reaches out[0][0]")
    expect(page.locator(".legend")).to_have_text("×21 collision3 untouched02 unread")


def test_step_scrub_and_play(tab, tmp_path):
    page = open_page(tab, SUM, tmp_path)
    page.get_by_label("Before the first write").click()
    expect(cells(page, "result")).to_have_text(list("000000"))
    page.get_by_label("Next write").click()
    expect(cells(page, "result")).to_have_text(list("000010"))
    page.get_by_label("Writes applied").fill("3")
    expect(cells(page, "result")).to_have_text(list("000240"))
    page.get_by_label("Previous write").click()
    assert "src[0][1]" in lit(page)
    page.get_by_label("Play").click()
    expect(page.locator(".count")).to_have_text("4 writes")
    expect(cells(page, "result")).to_have_text(list("040240"))


def test_a_page_shuffles_without_python(tab, tmp_path):
    page = open_page(tab, sl.scatter([0.0], 0, [0, 0], [1.0, 2.0]), tmp_path)
    cell(page, "result[0]").hover()
    expect(page.locator(".caption")).to_contain_text("may be 1 or 2")
    page.get_by_role("button", name="Shuffle").click()
    expect(cells(page, "result")).to_have_text(["1"])


@pytest.mark.parametrize("shape", [(), (3,), (0, 2), (2, 3, 2), (2, 2, 2, 2), (2, 2, 3, 2, 3), (3, 100)])
@pytest.mark.sampled(2)
def test_every_cell_of_a_small_array_is_shown_under_its_own_position(tab, tmp_path, shape):
    data = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    tab.page.set_viewport_size({"width": 700, "height": 900})
    page = open_page(tab, sl.masked_fill(data, False, 0), tmp_path)
    shown = cells(page, "result").evaluate_all("(cells) => cells.map((cell) => [cell.dataset.key, cell.textContent])")
    assert shown == [["result" + "".join(f"[{p}]" for p in at), str(value)] for at, value in np.ndenumerate(data)]
    expect(page.locator(".legend")).to_contain_text(f"{data.size} untouched" if data.size else "")
    assert tab.page.evaluate("document.documentElement.scrollWidth") <= 700


def test_hover_and_step_ask_nothing_of_the_kernel_and_shuffle_does(notebook):
    pane = notebook.run(
        "from scatterlab.widgets import CallPane; pane = CallPane(sl.scatter([0.0], 0, [0, 0], [1.0, 2.0])); pane"
    )
    notebook.until("pane._seen")
    notebook.python("asked = []; pane._line.on_msg(lambda widget, message, buffers: asked.append(message['request']))")
    # A pane that has just opened asks once whether any work is under way.
    pane.page.wait_for_timeout(1500)
    notebook.python("asked.clear()")
    cell(pane, "src[0]").hover()
    pane.get_by_label("Next write").click()
    expect(cells(pane, "result")).to_have_text(["1"])
    pane.get_by_label("Finished result").click()
    assert notebook.value("asked") == []
    pane.get_by_role("button", name="Shuffle").click()
    expect(pane.locator(".caption")).to_contain_text("1 cell came out differently")
    expect(cells(pane, "result")).to_have_text(["1"])
    # A poll follows, for the saved copy.
    assert notebook.value("[each for each in asked if each != 'poll']") == ["shuffle"]
    pane.get_by_role("button", name="Index order").click()
    expect(cells(pane, "result")).to_have_text(["2"])


def test_a_large_array_is_a_heat_map_that_zooms_to_cells(notebook):
    pane = notebook.run(LARGE)
    result = pane.locator(".card.result")
    expect(pane.locator(".map")).to_have_count(4)
    assert notebook.value("len(pane._state)") < 80_000
    for _ in range(5):
        before = result.locator(".map").get_attribute("aria-label")
        result.locator(".map").click()
        expect(result.locator(".map")).not_to_have_attribute("aria-label", before)
    expect(result.get_by_label("Zoom in")).to_be_disabled()

    column = notebook.value("int(indices[40, 70])")
    result.get_by_label("Go to a cell").fill(f"40, {column}")
    notebook.page.keyboard.press("Enter")
    expect(cell(pane, f"result[40][{column}]")).to_have_text("4071")
    cell(pane, f"result[40][{column}]").click()
    expect(cell(pane, "indices[40][70]")).to_contain_class("lit")

    cell(pane, "updates[40][70]").focus()
    notebook.page.keyboard.press("Control+End")
    expect(cell(pane, "updates[63][99]")).to_be_focused()

    pane.get_by_label("Writes applied").fill("1234")
    expect(cell(pane, f"result[12][{notebook.value('int(indices[12, 33])')}]")).to_have_text("1234")
    assert "updates[12][33]" in lit(pane)
