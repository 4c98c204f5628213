// The pane of widgets/call_pane.py.
import callStyle from "./call.css" with { type: "css" };
import { button, h, iconButton, labelled, rebuild, select, setText } from "./dom.js";
import { enableDragging } from "./drag.js";
import { Arguments, ArrayHeading } from "./fields.js";
import gridStyle from "./grid.css" with { type: "css" };
import { pane } from "./pane.js";
import stageStyle from "./stage.css" with { type: "css" };
import { plainHeading, Stage } from "./stage.js";

function operationMenu(operations, onchange) {
  const names = Object.keys(operations);
  const group = (label) => h("optgroup", { label }, names.filter((name) => operations[name] === label).map((name) => h("option", {}, name)));
  const groups = [...new Set(Object.values(operations))].map(group);
  return h("select.operation", { "aria-label": "Operation", onchange: (event) => onchange(event.target.value) }, groups);
}

const EDITS = ["cell", "paste", "shape", "dtype", "fill", "argument", "key", "operation", "preset", "aim", "undo", "redo"];

export default pane("call", [gridStyle, stageStyle, callStyle], ({ root, request, signal, listeners }) => {
  let state;
  const headings = new WeakMap();
  /** The text in each array's open box. It outlives the heading, which Undo and Backward may replace. */
  const drafts = new Map();
  const message = h(".error.refusal", { role: "alert" });
  const report = (promise) => promise.then(() => setText(message, ""), (error) => setText(message, error.message));
  const fields = new Arguments(request, message, report);
  const seed = h("input.mono.text", { value: "0", title: "The seed of the next random fill" });
  const nextSeed = (used) => {
    const text = seed.value;
    if (used && /^\d+$/.test(text)) seed.value = String(BigInt(text) + 1n);
    return text;
  };

  const stage = new Stage({
    signal,
    editable: () => state.editable && !state.scene?.isBackward,
    shuffle: (back) => report(request("shuffle", { back })),
    next: (kind) => lead(request("next", { kind })),
    seek: (step) => request("step", { step }),
    gridOptions: ({ name, role, gradientOf }) => ({
      look: (place) => request("look", { name, ...place }),
      ...(gradientOf && role === "result" && {
        edit: (offset, text) => request("upstream", { offset, text }),
        paste: (text) => report(request("paste_upstream", { text })),
      }),
      ...(state.editable && role !== "result" && !gradientOf && {
        edit: (offset, text) => request("cell", { name, offset, text }),
        paste: (text) => headings.get(stage.cards.get(name).heading).paste(text),
      }),
    }),
    heading(element, view) {
      const alias = state.form.aliases[view.name];
      if (!state.editable || view.role === "result" || view.gradientOf) return rebuild(element, [view.dtype, view.shape, alias], () => plainHeading(view, alias));
      if (!headings.has(element)) headings.set(element, new ArrayHeading(element, view.name, request, nextSeed, retryRefused, drafts));
      headings.get(element).update(view, state);
    },
  });
  const resume = enableDragging(stage, request, () => state.editable && !state.scene?.isBackward);

  /** Focus the cell that the kernel has brought into view. */
  const lead = (promise) => report(promise.then(({ name, offset }) => stage.grid(name)?.focus(offset)));
  listeners.set("cell", (position) => {
    const offset = position.reduce((sum, place, axis) => sum * stage.result.shape[axis] + place, 0);
    if (stage.result.heat) lead(request("reveal", { name: "result", offset }));
    else stage.grid("result").focus(offset);
  });

  /** Whatever can hold text that was refused. A source follows the data's dtype, so that concerns every array. */
  const editors = () => [...stage.cards.values()].flatMap(({ grid, heading }) => [grid.editor, headings.get(heading)]).filter(Boolean);
  const retryRefused = () => editors().forEach((editor) => editor.retryRefused());
  const dropRefused = () => [fields, ...editors()].map((editor) => editor.dropRefused()).includes(true);

  /** Ask for a different call, for which nothing half typed makes sense. */
  const replace = (name, values) => {
    fields.discard();
    for (const { grid, heading } of stage.cards.values()) {
      grid.editor?.discard();
      if (!["undo", "redo"].includes(name)) headings.get(heading)?.discard();
    }
    report(request(name, values));
  };
  // Refused text is the last thing that was done, so it is the first to be undone.
  const undoOne = () => dropRefused() || replace("undo");
  const undo = iconButton("undo", "Undo", () => undoOne());
  const redo = iconButton("redo", "Redo", () => replace("redo"));
  listeners.set("history", (direction) => state.editable && (direction === "undo" ? undoOne() : replace("redo")));

  const direction = button("Backward", () => report(request("backward", { shown: !state.backward })), { title: "Show where the gradient goes" });
  const forward = h(".note.forward", { role: "status" });
  const bar = h(".bar");
  const story = h("p.story.muted");
  let operation;
  root.append(bar, message, forward, story, stage.element);

  function editingBar() {
    operation = operationMenu(state.operations, (name) => replace("operation", { name }));
    const presets = select("Presets", [["", "Presets"], ...state.presets], "", (title, menu) => {
      menu.selectedIndex = 0;
      if (title) replace("preset", { title });
    });
    return [operation, fields.element, h("span.bar.push", {}, direction, presets, labelled("seed", seed), h("span.group", {}, undo, redo))];
  }

  return (next) => {
    if (next === state) return;
    if (next.editable !== state?.editable || next.scene?.isBackward !== state?.scene?.isBackward) stage.cards.clear();
    if (state && next.edition !== state.edition) {
      dropRefused();
      setText(message, "");
      stage.player.rest();
    }
    state = next;
    const { form, scene, editable } = state;
    stage.element.hidden = bar.hidden = !scene;
    const words = scene ? (state.story ?? form.summary) : "This program has no scatter.";
    rebuild(story, words, () => words.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part)));
    if (!scene) return;
    direction.ariaPressed = String(state.backward);
    setText(forward, state.note || "");
    if (editable) {
      rebuild(bar, "editable", editingBar);
      operation.value = form.operation;
      fields.update(form, scene.problems);
      undo.disabled = !state.undo;
      redo.disabled = !state.redo;
    } else {
      rebuild(bar, form, () => [h("b.mono", {}, form.operation), form.fields.map(({ name, text }) => h("code", {}, `${name}=${text}`)), h("span.push", {}, direction)]);
    }
    resume();
    stage.update(scene, form.aliases);
  };
}, EDITS);
