"""The race pane, in a real JupyterLab."""

import pytest
import traitlets
from playwright.sync_api import expect
from widgets.jupyter import PATIENCE, Notebook, launch

import scatterlab as sl
from scatterlab.teaching.races import Race
from scatterlab.widgets import CallPane, RacePane

OPEN = "from scatterlab.widgets import RacePane\npane = RacePane(); pane"


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


@pytest.mark.browser
def test_the_reader_steps_by_keyboard_until_an_update_is_lost(notebook):
    pane, keyboard = notebook.run(OPEN), notebook.page.keyboard
    expect(pane.locator(".simulation")).to_have_text("Simulation")
    button(pane, "Thread 0: read").focus()
    for number, move in enumerate([None, "Tab", None, None, "Shift+Tab", None], 1):
        if move:
            keyboard.press(move)
        keyboard.press("Enter")
        expect(pane.locator(".step")).to_have_count(number)
    expect(pane.locator(".lost")).to_have_text("✗ wipes out thread 1's update")
    expect(pane.locator(".status")).to_have_text(
        "✗ The cell ends at 11. It lost thread 1's update, and should hold 13."
    )
    assert notebook.value("pane.schedule") == [0, 1, 1, 1, 0, 0]

    button(pane, "Before the first step").click()
    expect(pane.locator(".step")).to_have_count(0)
    button(pane, "Finish").click()
    expect(pane.locator(".status")).to_contain_text("ends at 11")

    pane.get_by_role("combobox", name="method").select_option("atomic")
    expect(pane.locator(".outcomes button")).to_have_text(["✓ 13"])
    button(pane, "Random order").click()
    expect(pane.locator(".status")).to_have_text("✓ The cell ends at 13. No update was lost.")


@pytest.mark.browser
def test_float16_sums_differ_by_order_and_a_bad_value_keeps_its_text(notebook):
    pane = notebook.run(OPEN)
    pane.get_by_role("combobox", name="Examples").select_option("float16 by order")
    expect(pane.locator(".outcomes button")).to_have_text(["✓ 2048", "✓ 2050"])
    pane.get_by_text("Every possible result").click()
    button(pane, "✓ 2048").click()
    expect(pane.locator(".step").last).to_have_text("2048 + 1 rounds to 2048")
    expect(pane.locator(".status")).to_contain_text("Another order gives 2050")

    values = pane.get_by_role("textbox", name="values")
    values.fill("1, x")
    values.press("Enter")
    expect(pane.locator(".error")).to_contain_text("'x' is not a number")
    expect(values).to_have_value("1, x")
    values.fill("4 −1")
    values.press("Enter")
    expect(pane.locator(".outcomes button")).to_have_text(["✓ 3"])


@pytest.mark.browser
def test_typing_and_clicking_go_on_through_an_edit_and_rounding_is_told(notebook):
    pane, keyboard = notebook.run(OPEN), notebook.page.keyboard
    pane.get_by_role("combobox", name="dtype").select_option("float16")
    pane.get_by_role("textbox", name="start").fill("2049")
    keyboard.press("Tab")
    expect(pane.get_by_text("float16 holds 2049 as 2048.")).to_be_visible()
    keyboard.type("7, 8, 9")
    button(pane, "Thread 0: read").click(delay=400)
    expect(pane.locator(".step")).to_have_count(1)
    assert notebook.value("[pane.race.values, pane.schedule]") == [[7, 8, 9], [0]]


@pytest.mark.browser
def test_a_real_race_on_the_browsers_adapter(browser, server, served_folder):
    with_gpu = launch(browser.browser_type, "--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader")
    notebook = Notebook(with_gpu, server, served_folder)
    try:
        pane = notebook.run(OPEN)

        def found(name):
            return [
                row.locator("td").all_inner_texts() for row in pane.locator(f"[data-finding={name}] tr:has(td)").all()
            ]

        for method, possible in (("plain", {"11", "12", "13"}), ("atomic", {"13"})):
            pane.get_by_role("combobox", name="method").select_option(method)
            expect(pane.locator("[data-finding=race]")).to_have_count(0)
            button(pane, "Run it on my GPU").click()
            expect(pane.locator("[data-finding=time]")).to_be_visible(timeout=PATIENCE)
            expect(pane.get_by_text("It ran on")).to_contain_text("software adapter")
            ends = {value for value, _, _ in found("race")}
            assert all(
                meaning == ("✓ right" if end == "13" else "✗ a lost update") for end, _, meaning in found("race")
            )
            assert ends <= possible and (ends != {"13"}) == (method == "plain")
        plain, atomic, swapping = found("lost")
        assert 0 < int(plain[2].replace(",", "")) < 64_000
        assert (atomic[2], swapping[2]) == ("64,000", "4,096")
        _, lowest, highest, exact = map(float, found("sums")[0])
        assert lowest <= highest and exact == pytest.approx(lowest, abs=1)
        assert len(found("time")) == 5
        notebook.check()
    finally:
        notebook.close()
        with_gpu.close()


@pytest.mark.browser
def test_without_webgpu_it_says_so_and_the_simulation_stays(notebook):
    notebook.page.evaluate("delete Navigator.prototype.gpu")
    pane = notebook.run(OPEN)
    button(pane, "Run it on my GPU").click()
    expect(pane.get_by_text("no WebGPU adapter")).to_be_visible()
    button(pane, "Finish").click()
    expect(pane.locator(".status")).to_contain_text("The cell ends at")


def test_an_overflow_is_told():
    assert Race([1], 127, "int8", method="atomic").run([0]).steps[0].text == "127 + 1 overflows to -128"


def test_it_follows_a_linked_call_through_invalid_edits():
    editor, pane = CallPane(sl.scatter_add([5.0, 6], 0, [1, 1], [1, 2])), RacePane(method="atomic")
    traitlets.dlink((editor, "subject"), (pane, "subject"))
    assert pane.race == Race((1, 2), 6, method="atomic")
    pane.schedule = [1]
    editor.subject = editor.subject.replace(index=[9, 0], check=False)
    assert "not the subject's" in pane._state
    editor.subject = editor.subject.replace(index=[0, 0])
    assert (pane.race.start, pane.schedule) == (5, [])
    assert "Simulated" in pane._repr_mimebundle_()[0]["text/html"]
    with pytest.raises(sl.ScatterError, match="is done"):
        pane.schedule = [0, 0]
    editor.close()
    pane.close()
