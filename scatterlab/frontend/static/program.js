// The pane of widgets/program_pane.py.
import { button, h, rebuild, setText } from "./dom.js";
import { uploadButton } from "./files.js";
import { pane } from "./pane.js";
import style from "./program.css" with { type: "css" };
import { caseLine, listCalls, listGallery } from "./program-lists.js";
import { upload } from "./uploading.js";

/** @import { Status } from "./kernel.js" */
/** @import { PaneContext } from "./pane.js" */
/** @import { Case, GalleryEntry, Program } from "./program-lists.js" */

/**
 * @typedef {object} State
 * @property {Program | null} program
 * @property {GalleryEntry[] | null} gallery
 * @property {Case | null} case The gallery's entry that is open.
 * @property {{ sentence: string, word: string } | null} [conclusion]
 * @property {string | null} unopened What the user gave last, if that could not be opened.
 * @property {number[]} earlier The time of each edit that this cell's Lab held when it was last run.
 * @property {number} [opened] Counts the subjects that were opened here.
 * @property {string | null} busy
 * @property {string | null} error
 */

const WARNING = "It runs on the kernel's machine with your rights, and not in a sandbox. Read it first.";
const PLACEHOLDER = "A script, a few lines, a transcript, a whole Markdown issue, or ONNX text";

/**
 * Rebuild a drawer, and leave its list scrolled as it was.
 * @param {HTMLElement} drawer
 * @param {unknown} inputs
 * @param {Parameters<typeof rebuild>[2]} build
 */
function rebuildList(drawer, inputs, build) {
  const top = drawer.querySelector(".list")?.scrollTop;
  rebuild(drawer, inputs, build);
  if (top) drawer.querySelector(".list")?.scrollTo({ top });
}

/**
 * @param {number[]} times
 * @param {(number: number | null) => unknown} answer
 */
function earlierOffer([, ...older], answer) {
  return [
    h("span", {}, "This Lab was edited before its cell was run again."),
    button("Bring my edits back", () => answer(0), { class: "primary" }),
    older.map((time, place) => button(`Those of ${new Date(time * 1000).toLocaleString()}`, () => answer(place + 1))),
    button("Forget them", () => answer(null)),
  ];
}

/**
 * @param {State} state
 * @param {boolean} isOutdated
 */
function firstLine({ busy, unopened, conclusion }, isOutdated) {
  if (unopened) {
    const sentence = `Untested: ${unopened} could not be opened. The panes below still show what was here before.`;
    return { sentence, word: "untested" };
  }
  return (!busy && !isOutdated && conclusion) || { sentence: "", word: "" };
}

/**
 * @param {PaneContext} context
 * @returns {(state: State, status: Status) => void}
 */
function buildPane({ root, request }) {
  const message = h(".error", { role: "alert" });
  /** @type {(error: Error) => void} */
  const complain = (error) => setText(message, error.message);
  /** @type {(name: string, values?: object) => unknown} */
  const send = (name, values) => request(name, values).catch(complain);

  const attributes = { rows: 9, spellcheck: "false", "aria-label": "The bug report", placeholder: PLACEHOLDER };
  const text = /** @type {HTMLTextAreaElement} */ (h("textarea", attributes));
  const run = button("Run this code", () => send("run", { text: text.value }), { class: "primary" });
  const report = h(".body.stack.drawer", { hidden: true }, text, h(".bar", {}, run, h("span.muted", {}, WARNING)));
  const gallery = h(".body.drawer", { hidden: true });
  /** @type {(label: string, drawer: HTMLElement) => HTMLButtonElement} */
  const toggle = (label, drawer) =>
    button(label, () => show(drawer.hidden ? drawer : null), { "aria-pressed": "false" });
  const toggles = new Map([
    [report, toggle("Paste a report", report)],
    [gallery, toggle("Gallery", gallery)],
  ]);

  /** @param {HTMLElement | null} shown */
  function show(shown) {
    if (gallery.hidden === (shown === gallery)) request("gallery", { shown: shown === gallery });
    for (const [drawer, element] of toggles) {
      if (drawer !== shown && drawer.matches(":focus-within")) element.focus();
      drawer.hidden = drawer !== shown;
      element.ariaPressed = String(drawer === shown);
    }
    if (shown === report) text.focus();
  }

  /** @param {unknown} code Text for the user to read and run, or null. */
  function offer(code) {
    if (typeof code !== "string") return;
    show(report);
    text.value = code;
  }

  const progress = h("span.muted");
  let uploading = new AbortController();
  const stopUploading = () => {
    uploading.abort();
    uploadStatus.hidden = true;
  };
  const uploadStatus = h("span.bar", { role: "status", hidden: true }, progress, button("Cancel", stopUploading));

  /** @param {File[]} files A newer choice of files replaces one that is still on its way. */
  async function openFiles(...files) {
    stopUploading();
    uploading = new AbortController();
    const { signal } = uploading;
    setText(message, "");
    uploadStatus.hidden = false;
    await upload(files, request, signal, (words) => setText(progress, words)).then(offer, complain);
    if (!signal.aborted) uploadStatus.hidden = true;
  }

  /** @param {number | null} number */
  const answerOffer = (number) => request("earlier", { number }).then(offer, complain);
  const earlier = h(".body.bar.drawer.earlier", { hidden: true });
  const activity = h("span.bar", { role: "status" });
  const conclusion = h("b.concluded");
  const opened = h(".body.drawer.case");
  const program = h(".body.stack.drawer");
  const chooser = uploadButton("Open files", openFiles, { multiple: true });
  const buttons = h("span.bar.push", {}, toggles.get(report), chooser, toggles.get(gallery));
  const bar = h(".bar", {}, h("h2", {}, "scatterlab"), conclusion, activity, uploadStatus, buttons);
  root.append(bar, earlier, report, gallery, message, opened, program);

  /** @type {State | undefined} */
  let before;
  return (state, { isOutdated, isSilent }) => {
    if (before?.opened !== state.opened) show(null);
    if (before?.error !== state.error || before?.busy !== state.busy) setText(message, state.error ?? "");
    before = state;
    const busy = !isSilent && state.busy;
    rebuild(activity, busy, () => busy && [h("span.muted", {}, `${busy}…`), button("Stop", () => request("stop"))]);
    const { sentence, word } = firstLine(state, isOutdated);
    // While there is no sentence, its room is kept, so that the grids below do not move with each edit.
    conclusion.style.minHeight = sentence ? "" : `${conclusion.offsetHeight}px`;
    setText(conclusion, sentence);
    conclusion.className = `concluded ${word}`;
    earlier.hidden = state.earlier.length === 0;
    rebuild(earlier, state.earlier, () => earlierOffer(state.earlier, answerOffer));
    opened.hidden = !state.case;
    rebuild(opened, state.case, () => state.case && caseLine(state.case));
    program.hidden = !state.program;
    rebuildList(program, state.program, () => state.program && listCalls(state.program, send));
    rebuildList(gallery, state.gallery, () => listGallery(state.gallery ?? [], send));
  };
}

export default pane("program", [style], buildPane, ["earlier"]);
