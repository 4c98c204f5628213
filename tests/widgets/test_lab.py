"""The main job, end to end, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect
from widgets.jupyter import cell, cells, type_into

pytestmark = pytest.mark.browser


def verdict(lab):
    return lab.locator(".detail .verdict")


def netron(lab, side=0):
    return lab.locator("iframe").nth(side).content_frame


def test_editing_an_index_changes_the_result_the_graph_and_the_verdict(notebook):
    lab = notebook.run("lab = sl.Lab(sl.scatter_add(np.zeros((3, 2), 'float32'), 0, [[0, 1]], [[1, 2], [3, 4]])); lab")
    expect(cells(lab, "result")).to_have_text(["1", "0", "0", "2", "0", "0"])
    expect(verdict(lab)).to_have_text("✓ match")
    expect(netron(lab).locator(".graph-node").last).to_contain_text("ScatterElements")
    expect(netron(lab).locator(".graph-node").first).to_contain_text("Slice")

    type_into(lab, "index[0][0]", "2")
    expect(cells(lab, "result")).to_have_text(["0", "0", "0", "2", "1", "0"])
    assert notebook.value("lab.subject.arrays['index'].tolist()") == [[2, 1]]

    # Once the index covers the whole source, there is nothing to slice off.
    lab.get_by_label("Shape of index").fill("2x2")
    notebook.page.keyboard.press("Enter")
    expect(cells(lab, "result")).to_have_text(["3", "4", "0", "2", "1", "0"])
    expect(netron(lab).locator(".graph-node")).to_have_count(1)
    expect(netron(lab).locator(".tag")).to_have_text("cpu")

    type_into(lab, "index[1][0]", "5")
    expect(lab.locator(".problems")).to_contain_text("index[1, 0] is 5, but data has 3 entries along dim 0")
    expect(cell(lab, "index[1][0]")).to_contain_class("invalid")
    expect(verdict(lab)).to_have_text("! invalid")

    lab.get_by_label("Undo").click()
    expect(verdict(lab)).to_have_text("✓ match")
