// The browser's half of widgets/base.py.
import { h, setText } from "./dom.js";
import { kernelNamed } from "./kernel.js";
import { handOnSaving, updateSavedCopy, watchPath } from "./notebook.js";
import { openShell } from "./shell.js";

/** @import { Reply, Status, View } from "./kernel.js" */
/** @import { Notebook } from "./notebook.js" */

/**
 * @typedef {object} PaneContext
 * @property {HTMLElement} root
 * @property {(name: string, values?: object, buffer?: ArrayBuffer) => Promise<unknown>} request Calls the widget's
 *   `_on_name`, and resolves to its answer or rejects.
 * @property {AbortSignal} signal Aborts when the view is removed.
 * @property {(name: string, value: unknown) => void} announce Tells the pane of this subject that listens for it.
 * @property {Map<string, (value: never) => void>} listeners What this pane does about each such name.
 */

/**
 * @typedef {object} Model
 * @property {(name: string) => string} get
 * @property {(message: object, callbacks: undefined, buffers: ArrayBuffer[]) => void} send
 * @property {(event: string, listener: (...details: never[]) => void) => void} on
 * @property {(event: string, listener: (...details: never[]) => void) => void} off
 */

/** @typedef {{ get_model: (id: string) => Promise<Model>, context?: Notebook }} Manager */

const NOTICES = {
  waiting: "Waiting for the kernel. If another cell is running, wait or interrupt it. If not, run this cell again.",
  broken: "This pane could not draw its state. It tries again with the next change, or run this cell again.",
  gone: "The kernel was restarted or shut down. Run this cell again to go on.",
};

/**
 * An update may remove or disable what had the focus. It then stays in the pane, so that keys such as Ctrl+Z still work.
 * @param {HTMLElement} root
 * @param {() => void} update
 */
function keepingFocus(root, update) {
  const shadow = /** @type {ShadowRoot} */ (root.getRootNode());
  const hadFocus = shadow.activeElement !== null;
  update();
  const focused = shadow.activeElement;
  if (hadFocus && (!focused || focused.matches(":disabled") || focused.closest("[hidden]"))) {
    root.focus({ preventScroll: true });
  }
}

/**
 * The panes of a Lab wake together, so that a verdict below the fold is ready when it is scrolled to.
 * @param {HTMLElement} element
 * @param {AbortSignal} signal
 * @param {() => void} wake
 */
function whenOnScreen(element, signal, wake) {
  const lookout = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    lookout.disconnect();
    wake();
  });
  requestAnimationFrame(() => signal.aborted || lookout.observe(element.closest(".scatterlab-lab") ?? element));
  signal.addEventListener("abort", () => lookout.disconnect());
}

/**
 * Ctrl+Z works in any pane of a subject, except on text that is still being typed.
 * @param {KeyboardEvent} event
 * @param {PaneContext["announce"]} announce
 */
function announceUndo(event, announce) {
  const key = event.ctrlKey || event.metaKey ? event.key.toLowerCase() : "";
  const target = /** @type {HTMLInputElement} */ (event.target);
  const isText = target.matches("textarea, input:not([type], .text)") && target.value !== "";
  if (!["z", "y"].includes(key) || isText || target.matches("[data-typing], .cell input")) return;
  event.preventDefault();
  announce("history", key === "y" || event.shiftKey ? "redo" : "undo");
}

/**
 * An anywidget module. `build` fills the root, and returns the function that updates it from the state.
 * @template State
 * @param {string} name
 * @param {CSSStyleSheet[]} sheets
 * @param {(context: PaneContext) => (state: State, status: Status) => void} build
 * @param {string[]} edits The requests that change the subject or its route, and so outdate every answer about it.
 */
export function pane(name, sheets, build, edits = []) {
  /** @param {{ model: Model & { widget_manager: Manager }, el: HTMLElement }} parts */
  async function render({ model: shell, el }) {
    // anywidget drops every message to a widget that once loaded late, so all of ours go to a plain one.
    const model = await shell.widget_manager.get_model(shell.get("_channel"));
    const notebook = shell.widget_manager.context;
    const lifetime = new AbortController();
    const root = openShell(el, name, sheets, lifetime.signal);
    const notice = h(".waiting", { role: "status", hidden: true });
    const kernel = kernelNamed(shell.get("_kernel"));
    /** @type {PaneContext["listeners"]} */
    const listeners = new Map();
    let state = JSON.parse(model.get("state"));
    let drawnStatus = "";
    let isCutOff = false;

    /** @type {View} */
    const view = {
      send(message, buffers) {
        try {
          model.send(message, undefined, buffers);
        } catch {
          // The connection is closed. The request stays unanswered, and the notice says so.
        }
      },
      group: () => el.closest(".scatterlab-lab") ?? state.subject ?? el,
      isGone: () => isCutOff || el.closest(".jupyter-widgets-disconnected") !== null,
      statusChanged: () => drawnStatus === JSON.stringify(kernel.statusOf(view)) || draw(),
      hear(what, value) {
        listeners.get(what)?.(/** @type {never} */ (value));
        return listeners.has(what);
      },
    };
    kernel.views.add(view);

    /** @type {PaneContext["request"]} */
    const request = (what, values = {}, buffer) =>
      kernel.ask(view, what, values, { buffer, isEdit: edits.includes(what) });
    /** @type {PaneContext["announce"]} */
    const announce = (what, value) => {
      // Two editors of one subject must not both act on it.
      [view, ...kernel.groupOf(view)].some((each) => each.hear(what, value));
    };
    root.addEventListener("keydown", (event) => announceUndo(event, announce));
    root.addEventListener("keydown", (event) => handOnSaving(event, () => request("copy")));
    const update = build({ root, request, signal: lifetime.signal, announce, listeners });

    // A button that is replaced or moved between press and release loses its click.
    let isPressed = false;
    root.addEventListener("pointerdown", (event) => {
      isPressed = /** @type {Element} */ (event.target).closest("button") !== null;
    });
    for (const release of ["pointerup", "pointercancel", "blur"]) {
      const catchUp = () => {
        isPressed = false;
        draw();
      };
      addEventListener(release, () => isPressed && setTimeout(catchUp), {
        signal: lifetime.signal,
        capture: release !== "blur",
      });
    }

    function draw() {
      if (isPressed) return;
      const status = kernel.statusOf(view);
      drawnStatus = JSON.stringify(status);
      root.classList.toggle("outdated", status.isOutdated);
      notice.hidden = !status.notice;
      setText(notice, status.notice ? NOTICES[status.notice] : "");
      try {
        keepingFocus(root, () => update(state, status));
      } catch (error) {
        // Other panes draw in the same turn, and must not be stopped by this one.
        reportError(error);
        notice.hidden = false;
        setText(notice, NOTICES.broken);
      }
    }

    function takeState() {
      state = JSON.parse(model.get("state"));
      isCutOff = false;
      draw();
      kernel.stateChanged();
    }

    /**
     * @param {Reply & { copy?: Parameters<typeof updateSavedCopy>[1] }} message
     * @param {DataView[]} [buffers]
     */
    function receive(message, [buffer] = []) {
      isCutOff = false;
      if (message.copy) updateSavedCopy(notebook, message.copy);
      kernel.receive(message, buffer && new Uint8Array(buffer.buffer, buffer.byteOffset, buffer.byteLength));
    }

    // This event does not say which way the connection went, but any message after it does.
    function noteConnection() {
      isCutOff = true;
      queueMicrotask(() => kernel.tellViews());
      askForState();
    }

    // Updates are lost while a page loads or a connection is down. With no id, this waits for a busy kernel in silence.
    const askForState = () => view.send({ request: "state" }, []);

    model.on("comm_live_update", noteConnection);
    root.append(notice);
    model.on("msg:custom", receive);
    model.on("change:state", takeState);
    draw();
    askForState();
    watchPath(notebook, lifetime.signal, (path) => view.send({ request: "notebook", arguments: { path } }, []));
    whenOnScreen(el, lifetime.signal, () => request("seen"));

    return () => {
      lifetime.abort();
      model.off("comm_live_update", noteConnection);
      model.off("msg:custom", receive);
      model.off("change:state", takeState);
      kernel.leave(view);
    };
  }
  return { render };
}
