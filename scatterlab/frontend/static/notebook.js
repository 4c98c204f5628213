// What a pane asks of the notebook around it. Only JupyterLab and Notebook 7 offer their document to a widget.

/**
 * @typedef {{ data: Record<string, unknown>, metadata: object }} Content
 * @typedef {Content & { setData: (content: Content) => void }} Output
 * @typedef {{ outputs?: { length: number, get: (place: number) => Output } }} Cell
 * @typedef {{ connect: (listener: () => void) => void, disconnect: (listener: () => void) => void }} Signal
 * @typedef {{ path: string, pathChanged: Signal, model: { cells?: Iterable<Cell> } }} Notebook
 */

/** A kernel that is busy must not keep a notebook from being saved. */
const LONGEST_WAIT = 1000;

/**
 * After a reload, the page no longer knows which output the kernel's updates are for. So it is found by its token.
 * @param {Notebook | undefined} notebook
 * @param {Content & { token: string }} copy
 */
export function updateSavedCopy(notebook, { token, data, metadata }) {
  for (const { outputs } of notebook?.model.cells ?? []) {
    for (let place = 0; outputs && place < outputs.length; place++) {
      const output = outputs.get(place);
      const isCopy = String(output.data["text/html"]).includes(`<div class="copy-${token}">`);
      const isSame = JSON.stringify([output.data, output.metadata]) === JSON.stringify([data, metadata]);
      if (isCopy && !isSame) output.setData({ data, metadata });
    }
  }
}

/**
 * Calls `listener` with the notebook's path, now and after each renaming.
 * @param {Notebook | undefined} notebook
 * @param {AbortSignal} signal
 * @param {(path: string) => void} listener
 */
export function watchPath(notebook, signal, listener) {
  if (!notebook) return;
  const tell = () => listener(notebook.path);
  notebook.pathChanged.connect(tell);
  signal.addEventListener("abort", () => notebook.pathChanged.disconnect(tell));
  tell();
}

/**
 * A pane keeps the notebook's shortcuts out, since typing would set them off. Ctrl+S is handed on.
 * @param {KeyboardEvent} event
 * @param {() => Promise<unknown>} prepare Brings the saved copy up to date.
 */
export async function handOnSaving(event, prepare) {
  if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "s") return;
  event.preventDefault();
  event.stopPropagation();
  const again = new KeyboardEvent("keydown", event);
  await Promise.race([prepare().catch(() => {}), new Promise((resolve) => setTimeout(resolve, LONGEST_WAIT))]);
  document.body.dispatchEvent(again);
}
