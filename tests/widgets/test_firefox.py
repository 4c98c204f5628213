"""One edit in Firefox. Playwright drives only its own builds of that, so this uses Mozilla's driver."""

import os
import shutil
import socket

import nbformat
import pytest
from widgets.jupyter import PATIENCE

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not (FIREFOX or os.environ.get("SCATTERLAB_REQUIRE_BROWSER")), reason="needs Firefox")

FIND = """const found = [...document.querySelectorAll(".scatterlab")].flatMap((host) =>
    [...host.shadowRoot.querySelectorAll(arguments[0])]);"""


@pytest.mark.wide
def test_an_edit_changes_the_result_the_graph_and_the_verdict(server, served_folder, tmp_path):
    from marionette_driver import Wait, keys, marionette

    code = "import scatterlab as sl; sl.Lab(sl.scatter_elements([0.0, 0.0], [1], [5.0]))"
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)], metadata=kernel)
    nbformat.write(notebook, served_folder / "firefox.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # Every name then leads to this machine, so Firefox's own services reach nothing.
    preferences = {"network.dns.forceResolve": "127.0.0.1", "network.proxy.type": 0}
    firefox = marionette.Marionette(
        bin=FIREFOX, port=port, headless=True, prefs=preferences, gecko_log=str(tmp_path / "log")
    )

    def run(script, *arguments):
        return firefox.execute_script(script, arguments, sandbox=None)

    def expect_texts(selector, texts):
        def is_so(_):
            return run(f"{FIND} return found.map((each) => each.textContent)", selector) == texts

        Wait(firefox, timeout=PATIENCE / 1000).until(is_so, message=f"{selector} never read {texts}")

    try:
        firefox.start_session()
        firefox.navigate(f"{server[0]}lab/workspaces/firefox/tree/firefox.ipynb?token={server[1]}")
        status = "return window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        Wait(firefox, timeout=PATIENCE / 1000).until(lambda _: run(status) == "idle")
        run("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        expect_texts(".grid.result .cell", ["0", "5"])
        run(f"{FIND} found[0].focus()", '.cell[data-key="updates[0]"]')
        firefox.actions.sequence("key", "keyboard").send_keys("42" + keys.Keys.ENTER).perform()
        expect_texts(".grid.result .cell", ["0", "42"])
        expect_texts(".detail .verdict", ["✓ match"])
        # The frame stays dimmed until Netron says that it has drawn the graph.
        expect_texts("iframe[srcdoc]:not(.stale)", [""])
        run("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    finally:
        firefox.cleanup()
