"""Time the Lab in a real JupyterLab and Chromium.

    python benchmarks/browser.py [--rounds N]

Every time is read from the browser's clock, except the dynamo export, which the same kernel times between the
edits. Exits 1 if a target is missed. It needs the test dependencies, and `chromium` on PATH.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from playwright.sync_api import expect
from widgets.jupyter import PATIENCE, Notebook, cell, chromium, jupyter_server

FRAME = 1000 / 60
CASES = """
import time
generator = np.random.default_rng(0)
def case(rows, columns, writes):
    indices = generator.integers(0, columns, (rows, writes))
    data, source = (generator.random(shape, "float32") for shape in ((rows, columns), indices.shape))
    return sl.scatter(data, 1, indices, source)
def export_milliseconds(call):
    import torch
    from scatterlab.calls.eager import CallModule
    module, start = CallModule(call, ()).eval(), time.perf_counter()
    torch.onnx.export(module, module.example(), dynamo=True, verbose=False)
    return (time.perf_counter() - start) * 1000
"""
HELPERS = """() => {
  window.inPane = (name, selector) => document.querySelector(`.scatterlab-${name}`)?.shadowRoot.querySelector(selector);
}"""
# The handler and the whole frame that shows its effect (scripts, style, layout and paint), without the wait between.
GESTURES = """async (gesture) => {
  const cells = [...inPane("call", ".arrays").querySelectorAll(".cell")];
  const { port1, port2 } = new MessageChannel();
  const times = [];
  for (let round = 0; round < 60; round++) {
    await new Promise((resolve) => setTimeout(resolve, 40));
    const frame = new Promise((resolve) => requestAnimationFrame(() => {
      const start = performance.now();
      port1.onmessage = () => resolve(performance.now() - start);
      port2.postMessage(null);
    }));
    const cell = cells[(round * 7) % cells.length];
    const start = performance.now();
    if (gesture === "hover") cell.dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
    else inPane("call", '[aria-label="Next write"]').click();
    const handler = performance.now() - start;
    times.push(handler + (await frame));
  }
  return times;
}"""
# From the press of Enter until the page holds the new result, and a verdict that came after the old one was withdrawn.
WATCH_EDIT = """(expected) => {
  let start, withdrawn;
  addEventListener("keydown", (event) => (start = event.timeStamp), { once: true, capture: true });
  window.edited = new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      const verdict = inPane("verdicts", ".detail [data-verdict]");
      withdrawn ||= !verdict;
      if (!withdrawn || !verdict || inPane("call", '[data-key="result[2][0]"]').textContent !== expected) return;
      observer.disconnect();
      resolve(performance.now() - start);
    });
    const changes = { childList: true, subtree: true };
    for (const name of ["call", "verdicts"]) observer.observe(inPane(name, ".pane"), changes);
  });
}"""
ROUND_TRIP = """async () => {
  const start = performance.now();
  await jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestExecute({ code: "", silent: true }).done;
  return performance.now() - start;
}"""
OPEN = """async (code) => {
  const [cell] = jupyterapp.shell.currentWidget.content.widgets;
  cell.model.sharedModel.setSource(code);
  const start = performance.now();
  const until = async (selector) => {
    while (!inPane(...selector)) await new Promise((resolve) => setTimeout(resolve, 2));
    return performance.now() - start;
  };
  jupyterapp.commands.execute("notebook:run-all-cells");
  return [await until(["call", ".result .cell"]), await until(["verdicts", ".detail [data-verdict]"])];
}"""


def settle(notebook):
    expect(notebook.page.locator(".detail [data-verdict]")).to_be_visible(timeout=PATIENCE)
    expect(notebook.page.locator(".matrix .pending")).to_have_count(0, timeout=PATIENCE)
    # Netron draws only once it is on screen, so this waits for the export and then allows for the drawing.
    expect(notebook.page.locator(".footer:not([inert])")).to_have_count(1, timeout=PATIENCE)
    notebook.page.wait_for_timeout(1000)


def close_lab(notebook):
    notebook.python("lab.close()")
    expect(notebook.page.locator(".scatterlab")).to_have_count(0)


def processor_milliseconds(devtools):
    """What the page's main thread has used so far. Other work on the machine hardly changes it."""
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")


def gestures(notebook, call):
    """For hovering and for stepping: the times, the mean processor time, and the number of messages to the kernel."""
    notebook.run(f"lab = sl.Lab({call}); lab")
    settle(notebook)
    notebook.python("asked = []; lab._writes._line.on_msg(lambda *message: asked.append(message))")
    devtools = notebook.context.new_cdp_session(notebook.page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    measured = {}
    for gesture in ("hover", "step"):
        before = processor_milliseconds(devtools)
        times = notebook.page.evaluate(GESTURES, gesture)
        spent = (processor_milliseconds(devtools) - before) / len(times)
        measured[gesture] = times, spent, notebook.value("[len(asked), asked.clear()][0]")
    devtools.detach()
    close_lab(notebook)
    return measured


def edits(notebook, rounds):
    lab = notebook.run("lab = sl.Lab(); lab")
    settle(notebook)
    edit_times, export_times, trips = [], [], []
    for number in range(rounds):
        cell(lab, "index[0][0]").click()
        notebook.page.keyboard.type("20"[number % 2])
        notebook.page.wait_for_timeout(200)
        notebook.page.evaluate(WATCH_EDIT, "65"[number % 2])
        notebook.page.keyboard.press("Enter")
        edit_times.append(notebook.page.evaluate("edited"))
        settle(notebook)
        trips.append(notebook.page.evaluate(ROUND_TRIP))
        export_times.append(notebook.value("export_milliseconds(lab.subject)"))
    close_lab(notebook)
    return map(statistics.median, (edit_times, export_times, trips))


def openings(notebook, rounds):
    """For the small case and the large one: the time to the result's cells, and to the first verdict."""
    times = {"3, 3, 3": [], "64, 25600, 100": []}
    for _ in range(rounds):
        for sizes, samples in times.items():
            notebook.python(f"call = case({sizes})")
            samples.append(notebook.page.evaluate(OPEN, "lab = sl.Lab(call); lab"))
            settle(notebook)
            close_lab(notebook)
    return [[statistics.median(column) for column in zip(*samples)] for samples in times.values()]


def measure(notebook, rounds):
    """Yields each line of the report, and whether it meets its target."""
    notebook.python(CASES)
    notebook.page.evaluate(HELPERS)
    for name, sizes in [("3×3", "3, 3, 3"), ("12×12", "12, 12, 12"), ("64×25600", "64, 25600, 100")]:
        for gesture, (times, spent, messages) in gestures(notebook, f"case({sizes})").items():
            # A pause in stepping through a large array fetches the cells that come into view, and nothing waits.
            is_local = messages == 0 or (gesture, name) == ("step", "64×25600")
            median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
            line = f"{gesture} at {name}: {median:.1f} ms, 95% within {slow:.1f} ms, {spent:.1f} ms of processor"
            yield f"{line}, {messages} messages (target 16.7 ms)", median <= FRAME and is_local
    edit, export, trip = edits(notebook, 2 * rounds)
    line = f"edit to verdict: {edit:.1f} ms, 1/{export / edit:.1f} of a dynamo export's {export:.0f} ms"
    yield f"{line} (target 1/20; an empty trip to the kernel takes {trip:.1f} ms)", edit * 20 <= export
    for until, small, large in zip(("the result", "the verdict"), *openings(notebook, rounds)):
        line = f"opening until {until}: {large:.0f} ms at 64×25600, {large / small:.2f}× the {small:.0f} ms at 3×3"
        yield f"{line} (target 3×)", large <= 3 * small


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds, missed = parser.parse_args().rounds, False
    with tempfile.TemporaryDirectory() as folder, jupyter_server(folder) as server, chromium() as browser:
        notebook = Notebook(browser, server, folder, height=1100)
        for line, is_met in measure(notebook, rounds):
            print(f"{'ok' if is_met else 'MISSED':<7}{line}", flush=True)
            missed |= not is_met
        notebook.check()
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
