"""Take the pictures of the Lab again: python docs/images/capture.py. Reduce them to 256 colours afterwards."""

import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))

from playwright.sync_api import expect  # noqa: E402
from widgets.jupyter import PATIENCE, Notebook, cell, chromium, jupyter_server, netron  # noqa: E402

SHARP = "--force-device-scale-factor=1.5"
LAB = """
index, source = [[2, 0, 1, 2], [1, 0, 2, 0]], [[1, 2, 3, 4], [5, 6, 7, 8]]
sl.Lab(sl.scatter_reduce(np.zeros((3, 4), "float32"), 0, index, source, "mean", include_self=False), exporter="dynamo")
"""

with tempfile.TemporaryDirectory() as folder, jupyter_server(folder) as server, chromium(SHARP) as browser:
    notebook = Notebook(browser, server, folder, width=1290, height=1400, device_scale_factor=1.5)
    notebook.page.add_style_tag(content=".scatterlab { --jp-ui-font-family: Helvetica, Arial, sans-serif }")
    lab = notebook.run(LAB).locator(".scatterlab-lab")
    expect(lab.locator(".matrix [data-verdict]")).to_have_count(6, timeout=PATIENCE)
    expect(netron(lab).locator(".tag").first).to_be_visible(timeout=PATIENCE)
    for theme, name in [("Light", "lab.png"), ("Dark", "lab-dark.png")]:
        notebook.theme(theme)
        cell(lab, "result[0][1]").hover()
        notebook.page.wait_for_timeout(1500)
        lab.screenshot(path=HERE / name)
