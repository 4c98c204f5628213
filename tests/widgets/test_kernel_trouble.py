"""The Lab with a kernel that is slow, busy, restarted, or heard only in its replies."""

import json
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from widgets.jupyter import PATIENCE, cell, cells, netron, node, press, type_into, verdict

pytestmark = pytest.mark.browser

LAB = "lab = sl.Lab(sl.scatter_elements([0.0, 0.0], [1], [5.0])); lab"
#: Drops whatever the Lab's threads send, as Colab does.
ONLY_REPLIES = """
import threading
session = get_ipython().kernel.session
send, dropped = session.send, []
def replies_only(*message, **options):
    if threading.current_thread().name.startswith("scatterlab"):
        return dropped.append(1)
    return send(*message, **options)
session.send = replies_only
"""


def settled(notebook, code=LAB):
    lab = notebook.run(code)
    expect(lab.locator("[data-conclusion]")).to_have_attribute("data-conclusion", "passes", timeout=PATIENCE)
    expect(netron(lab).locator(".tag")).to_have_text("cpu")
    expect(lab.locator("iframe")).not_to_contain_class("stale")
    return lab


def expect_nothing_stands(lab):
    expect(lab.locator("[data-verdict], [data-conclusion]")).to_have_count(0)
    expect(lab.locator(".concluded")).to_be_empty()
    expect(lab.locator("iframe")).to_contain_class("stale")
    expect(lab.locator(".listing")).to_contain_class("stale")


@pytest.mark.parametrize("edit", ["cell", "opset"])
@pytest.mark.sampled(1)
def test_the_browser_withdraws_what_an_edit_outdates_while_the_kernel_is_busy(notebook, edit):
    lab = settled(notebook)
    with notebook.busy():
        if edit == "cell":
            type_into(lab, "updates[0]", "7")
        else:
            lab.get_by_label("Opset", exact=True).select_option("16")
        expect_nothing_stands(lab)
        expect(lab.locator(".waiting:visible")).to_contain_text("wait or interrupt it")
        expect(verdict(lab)).to_have_text("no answer")
    expect(verdict(lab)).to_have_text("✓ match")
    expect(lab.locator(".waiting:visible")).to_have_count(0)
    expect(lab.locator("iframe")).not_to_contain_class("stale")
    assert notebook.value("[lab.subject.result()[1].item(), lab.opset]") == ([7, 18] if edit == "cell" else [5, 16])


@pytest.mark.parametrize("key", ["Tab", "ArrowRight"])
@pytest.mark.parametrize("delay", [0, 400])
@pytest.mark.sampled(1)
def test_typing_along_a_long_array_loses_nothing(notebook, key, delay):
    pane = notebook.run("pane = sl.widgets.CallPane(sl.scatter(np.zeros(30), 0, [0], 1.0)); pane")
    cell(pane, "data[0]").click()
    with notebook.delayed(delay):
        for value in range(101, 131):
            notebook.page.keyboard.type(str(value), delay=15)
            press(notebook, key)
    notebook.until("pane.subject.data[-1]")
    assert notebook.value("pane.subject.data.tolist()") == list(range(101, 131))


def test_after_a_restart_nothing_is_said_to_run_and_the_last_edit_comes_back(own_notebook):
    notebook = own_notebook
    code = "lab = sl.Lab(sl.scatter([0.0, 0.0], 0, [1], [5.0])); lab"
    lab = notebook.run(code)
    type_into(lab, "src[0]", "42")
    expect(cells(lab, "result")).to_have_text(["0", "42"])
    expect(lab.locator("[class*=copy-]")).to_contain_text("42.0")
    expect(lab.get_by_label("dynamo · opset 18 · cpu: running")).to_be_visible()
    notebook.restart()
    expect(lab.locator(".waiting:visible")).to_contain_text("restarted or shut down. Run this cell again")
    expect(lab.get_by_text("running…")).to_have_count(0)
    type_into(lab, "src[0]", "7")
    expect_nothing_stands(lab)

    lab = notebook.run(code)
    expect(cells(lab, "result")).to_have_text(["0", "5"])
    lab.get_by_role("button", name="Bring my edits back").click()
    expect(cells(lab, "result")).to_have_text(["0", "42"])
    expect(lab.locator(".earlier")).to_be_hidden()


@pytest.mark.wide
def test_a_saved_notebook_shows_the_last_edit_and_brings_it_back_on_another_machine(own_notebook):
    notebook = own_notebook
    lab = settled(notebook)
    copy = lab.locator("[class*=copy-]")
    expect(copy).to_be_hidden()
    type_into(lab, "updates[0]", "42")
    lab.get_by_label("Opset", exact=True).select_option("16")
    expect(copy).to_contain_text("Passes: 2 of 6 routes")
    expect(copy.locator("tr", has_text="cpu")).to_contain_text(["16"])
    notebook.command("docmanager:save")
    live, saved = json.loads(notebook.path.read_text())["cells"][0]["outputs"]
    assert "text/html" not in live["data"] and "42.0" in "".join(saved["data"]["text/html"])

    shutil.rmtree(Path(notebook.value("__import__('os').environ['SCATTERLAB_CACHE']"), "labs"))
    notebook.restart()
    notebook.open()
    expect(copy).to_be_visible()
    expect(copy).to_contain_text("42.0")
    expect(copy).to_contain_text("match")
    expect(notebook.page.get_by_text("Error displaying widget")).to_be_hidden()

    notebook.run(LAB).get_by_role("button", name="Bring my edits back").click()
    expect(cells(lab, "result")).to_have_text(["0", "42"])
    assert notebook.value("lab.opset") == 16


@pytest.mark.wide
def test_the_lab_works_where_only_replies_arrive(own_notebook):
    notebook = own_notebook
    notebook.python(ONLY_REPLIES)
    lab = settled(notebook)
    type_into(lab, "updates[0]", "42")
    expect(cells(lab, "result")).to_have_text(["0", "42"])
    expect(lab.locator(".matrix [data-verdict=match]")).to_have_count(2)
    expect(lab.locator(".listing")).to_contain_text("42.0")
    expect(lab.locator("[class*=copy-]")).to_contain_text("42.0")

    # Here a thread of one pane starts the work of all the others.
    lab.get_by_role("button", name="Gallery").click()
    lab.locator(".entry .item").last.click()
    expect(lab.locator(".case a")).to_have_attribute("href", notebook.value("sl.gallery.gallery()[-1].link"))
    expect(lab.locator(".detail")).to_contain_text("✓ match scatterlab · opset 18 · reference")
    expect(node(lab, "Scatter")).to_have_count(1)
    assert notebook.value("len(dropped)") > 0
