"""Take the pictures of the Lab again: python docs/images/capture.py."""

import io
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent.parent / "tests"))

from PIL import Image  # noqa: E402
from playwright.sync_api import Locator, expect  # noqa: E402
from widgets.jupyter import PATIENCE, Notebook, cell, chromium, jupyter_server, netron  # noqa: E402

SHARP = "--force-device-scale-factor=1.5"
LAB = """
index, source = [[2, 0, 1, 2], [1, 0, 2, 0]], [[1, 2, 3, 4], [5, 6, 7, 8]]
sl.Lab(sl.scatter_reduce(np.zeros((3, 4), "float32"), 0, index, source, "mean", include_self=False), exporter="dynamo")
"""


def picture(lab: Locator) -> Image.Image:
    return Image.open(io.BytesIO(lab.screenshot())).convert("RGB")


def settle(lab: Locator) -> None:
    expect(lab.locator(".matrix [data-verdict]")).to_have_count(6, timeout=PATIENCE)
    expect(netron(lab).locator(".tag").first).to_be_visible(timeout=PATIENCE)
    lab.page.wait_for_timeout(1500)


def animate(lab: Locator) -> None:
    """One index entry is typed over, which parts the two writes that collide. The wrong verdict then goes."""
    frames = [picture(lab)]
    cell(lab, "index[1][1]").click()
    lab.page.keyboard.type("2")
    frames.append(picture(lab))
    lab.page.keyboard.press("Enter")
    lab.page.wait_for_timeout(200)
    frames.append(picture(lab))
    settle(lab)
    frames.append(picture(lab))
    sheets = [Image.new("RGB", frames[0].size, "white") for _ in frames]
    for sheet, frame in zip(sheets, frames):
        sheet.paste(frame)
        sheet.thumbnail((1100, 1100))
    sheets[0].save(HERE / "edit.gif", save_all=True, append_images=sheets[1:], duration=[2500, 1200, 900, 3000], loop=0)


with tempfile.TemporaryDirectory() as folder, jupyter_server(folder) as server, chromium(SHARP) as browser:
    notebook = Notebook(browser, server, folder, width=1290, height=1400, device_scale_factor=1.5)
    notebook.page.add_style_tag(content=".scatterlab { --jp-ui-font-family: Helvetica, Arial, sans-serif }")
    lab = notebook.run(LAB).locator(".scatterlab-lab")
    for theme, name in [("Dark", "lab-dark.png"), ("Light", "lab.png")]:
        notebook.theme(theme)
        settle(lab)
        cell(lab, "result[0][1]").hover()
        lab.page.wait_for_timeout(500)
        picture(lab).quantize(256).save(HERE / name, optimize=True)
    animate(lab)
