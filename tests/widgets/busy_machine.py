"""Open and reload panes on a throttled page while other processes keep every core busy, and count the dead ones.

`python tests/widgets/busy_machine.py OPENINGS RELOADS` prints the counts. Run it with `tests` on PYTHONPATH.
"""

import contextlib
import os
import subprocess
import sys
import tempfile

from playwright.sync_api import expect
from widgets.jupyter import PATIENCE, Notebook, cell, cells, chromium, jupyter_server, type_into

CELL = """import ipywidgets; ipywidgets.Widget.close_all()
for number in range(3):
    display(sl.widgets.Exercise(sl.scatter_add([number, 0], 0, [0, 0], [1, 2]), progress=False))
lab = sl.Lab(sl.scatter_elements([0.0, 0.0], [1], [5.0]))
lab"""
#: Lets anywidget's two seconds pass at once.
STALLING = """{
    const timeout = AbortSignal.timeout.bind(AbortSignal);
    AbortSignal.timeout = (time) => timeout(time === 2000 && window.missesDeadlines ? 0 : time);
    window.missesDeadlines = localStorage.missesDeadlines;
}"""


@contextlib.contextmanager
def under_load(notebook, slowdown=4):
    spinning = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    devtools = notebook.context.new_cdp_session(notebook.page)
    devtools.send("Emulation.setCPUThrottlingRate", {"rate": slowdown})
    try:
        yield
    finally:
        for process in spinning:
            process.kill()
            process.wait()
        devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})


def miss_every_deadline(notebook):
    notebook.page.add_init_script(STALLING)
    notebook.page.evaluate("localStorage.missesDeadlines = 'yes'")
    notebook.page.evaluate(STALLING)


def expect_alive(notebook, number):
    """Every pane has drawn, and hears the kernel: an edit changes the result, the code and the verdict."""
    page, slowly = notebook.page, {"timeout": PATIENCE}
    expect(page.locator(".scatterlab")).to_have_count(10, **slowly)
    for exercise in page.get_by_label("scatterlab exercise").all():
        exercise.get_by_role("button", name="Start again").click()
        expect(exercise.locator(".marked")).to_have_count(0, **slowly)
        exercise.get_by_role("button", name="Check").click()
        expect(exercise.locator(".marked")).to_contain_text("Not yet", **slowly)
    lab = page.locator(".scatterlab-lab")
    expect(cell(lab, "updates[0]")).to_be_visible(**slowly)
    type_into(lab, "updates[0]", str(number))
    expect(cells(lab, "result")).to_have_text(["0", str(number)], **slowly)
    expect(lab.locator(".listing")).to_contain_text(f"{number}.0", **slowly)
    expect(lab.locator(".detail .verdict")).to_contain_text("match", **slowly)
    expect(lab.locator("iframe")).not_to_contain_class("stale", **slowly)
    notebook.check()


def open_again(notebook, number):
    notebook.page.evaluate("document.querySelectorAll('.scatterlab').forEach((pane) => pane.classList.add('old'))")
    notebook.run(CELL)
    expect(notebook.page.locator(".scatterlab.old")).to_have_count(0, timeout=PATIENCE)
    expect_alive(notebook, number)


def reload_during_verdicts(notebook, number):
    notebook.command("docmanager:save")
    notebook.python(f"lab.subject = lab.subject.replace(updates=[-{number}.0])")
    notebook.open()
    expect_alive(notebook, number)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, jupyter_server(folder) as server, chromium() as browser:
        notebook, late = Notebook(browser, server, folder, height=2600), []
        notebook.page.on("pageerror", lambda error: late.append(1) if "Failed to initialize" in error.message else None)
        with under_load(notebook):
            for step, count in zip((open_again, reload_during_verdicts), map(int, sys.argv[1:])):
                for number in range(1, count + 1):
                    step(notebook, 100 + number)
                    print(f"{step.__name__}: {number} alive, with {len(late)} missed deadlines so far", flush=True)
