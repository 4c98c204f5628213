// The pane of widgets/race.py.
import { button, h, iconButton, labelled, rebuild, select, setText } from "./dom.js";
import { TextField } from "./fields.js";
import gpuStyle from "./gpu-race.css" with { type: "css" };
import { gpuSection } from "./gpu-race.js";
import { pane } from "./pane.js";
import style from "./race.css" with { type: "css" };

const METHODS = {
  plain: "Each thread reads the cell, combines, and writes. Other threads can move in between.",
  atomic: "Each thread reads, combines and writes in one step that nothing can interrupt.",
  "compare-and-swap": "Each thread writes only if the cell still holds what it read. Otherwise it tries again.",
};
const STORES = "Each thread stores its value in one step, and reads nothing. Atomics make no difference.";
const ACTIONS = { read: "Read", combine: "Combine", write: "Write", swap: "Swap", atomic: "Update", store: "Store" };
const MOVES = { first: "Before the first step", back: "Previous step", next: "Next step", last: "Finish" };
const SHARED = ["write", "swap", "atomic", "store"];
const MOST_LISTED = 6;

const listed = (items, type) => new Intl.ListFormat("en", { type }).format(items.map(String));
const updates = (threads) => (threads.length === 1 ? `thread ${threads[0]}'s update` : `the updates of threads ${listed(threads)}`);

function conclusion({ cell, lost, allowed, others }) {
  const [tone, sign] = !allowed ? ["bad", "✗"] : others.length ? ["warn", "≈"] : ["good", "✓"];
  const alternatives = others.length > MOST_LISTED ? `one of ${others.length} values` : listed(others, "disjunction");
  const losing = `It lost ${updates(lost)}`;
  const rest = !allowed ? `${losing}, and should hold ${alternatives}.`
    : lost.length ? `${losing}, which happened not to matter.`
    : others.length ? `Another order gives ${alternatives}, and each is a right answer.`
    : "No update was lost.";
  return h(`p.${tone}`, {}, h("span.verdict", {}, `${sign} The cell ends at ${cell}.`), ` ${rest}`);
}

function stepRow(step, number, threads) {
  const said = [h(`span.step.${step.action}`, {}, step.text), step.lost.length > 0 && h("span.lost", {}, `✗ wipes out ${updates(step.lost)}`)];
  return h("tr", {},
    h("th", { scope: "row" }, number + 1),
    threads.map((_, thread) => h("td.lane", {}, thread === step.thread && said)),
    h(`td.held.${SHARED.includes(step.action) ? "written" : ""}`, {}, step.cell),
  );
}

export default pane("race", [style, gpuStyle], ({ root, request }) => {
  const [presets, form, method, origin] = [h("span.push"), h(".bar"), h("p.muted"), h("p.origin")];
  const [heading, rows, outcomes] = [h("thead"), h("tbody"), h(".bar.outcomes", { role: "group", "aria-label": "Possible results" })];
  const rounded = h(".note", { role: "status" });
  const gpu = gpuSection();
  const status = h(".status", { role: "status" });
  const message = h(".error", { role: "alert" });
  const attempt = (name, values) => request(name, values).then(() => (setText(message, ""), true), (error) => (setText(message, error.message), false));
  const moves = Object.entries(MOVES).map(([to, label]) => iconButton(to, label, () => attempt("move", { to })));
  moves[2].classList.add("primary");

  const typed = Object.fromEntries(["start", "values"].map((name) => [name, new TextField(name, message, (text) => request("setting", { name, text }))]));
  const menus = {};
  let settings;

  /** It is built once, so that nothing is replaced under the cursor. */
  function fields(choices) {
    for (const name of ["dtype", "combine", "method"]) {
      const change = async (text, menu) => (await attempt("setting", { name, text })) || (menu.value = settings[name]);
      menus[name] = select(name, choices[name], null, change);
    }
    Object.entries(typed).forEach(([name, { element }]) => element.classList.add(name));
    return [...Object.entries(typed).map(([name, { element }]) => labelled(name, element)), ...Object.entries(menus).map(([name, menu]) => labelled(name, menu))];
  }

  function threadHeading(action, thread, value) {
    // A thread that is done keeps a button that can hold the focus.
    const attributes = { "data-key": `thread ${thread}`, "aria-label": `Thread ${thread}: ${action ?? "done"}`, "aria-disabled": String(!action) };
    const step = button(ACTIONS[action] ?? "Done", () => action && attempt("step", { thread }), attributes);
    return h("th", { scope: "col" }, h("div", {}, `thread ${thread}`), h("div", {}, h("span.muted", {}, "value "), h("span.carried", {}, value)), step);
  }

  root.append(
    h(".bar", {}, h("h2", {}, "Race"), h("span.simulation", {}, "Simulation"), h("span.muted", {}, "You choose the order."), presets),
    h(".body.stack", {},
      form, message, rounded, origin, method,
      h(".bar", {}, h("span.group", {}, moves), button("Random order", () => attempt("shuffle"))),
      h(".lanes", {}, h("table", {}, heading, rows)), status,
      // Closed at first, so that the reader can predict them.
      h("details", {}, h("summary", {}, "Every possible result"), outcomes),
    ),
    gpu.element,
  );

  return (state) => {
    const { choices, threads, steps, ending } = state;
    ({ settings } = state);
    gpu.update({ ...settings, outcomes: state.outcomes });
    rebuild(presets, state.presets, () =>
      select("Examples", [[null, "Examples"], ...state.presets], null, (name, menu) => {
        Object.values(typed).forEach((field) => field.discard());
        if (name) attempt("preset", { name }).then(() => (menu.selectedIndex = 0));
      }),
    );
    rebuild(form, choices, () => fields(choices));
    typed.start.show(settings.start);
    typed.values.show(settings.values.join(", "));
    Object.entries(menus).forEach(([name, menu]) => (menu.value = settings[name]));
    setText(rounded, state.rounded);
    setText(origin, state.origin);
    setText(method, settings.combine === "replace" ? STORES : METHODS[settings.method]);
    rebuild(heading, [threads, settings], () =>
      h("tr", {}, h("td.corner"), threads.map((action, thread) => threadHeading(action, thread, settings.values[thread])), h("th.held", { scope: "col" }, "the cell")),
    );
    rebuild(rows, [steps, settings], () => [
      h("tr", {}, h("th", { scope: "row" }, "start"), threads.map(() => h("td.lane")), h("td.held.written", {}, settings.start)),
      steps.map((step, number) => stepRow(step, number, threads)),
    ]);
    const last = steps.at(-1);
    rebuild(status, [ending, last], () =>
      ending ? conclusion(ending) : h("p.muted", {}, last ? `Thread ${last.thread}: ${last.text}.` : "Press a thread's button to let it take one step."),
    );
    rebuild(outcomes, [state.outcomes, ending?.cell], () =>
      state.outcomes.map(([value, allowed], number) =>
        button(`${allowed ? "✓" : "✗"} ${value}`, () => attempt("outcome", { number }), {
          class: allowed ? "good" : "bad",
          "aria-pressed": String(value === ending?.cell),
          title: `${allowed ? "A right answer" : "An update was lost"}. Show an order that gives it.`,
        }),
      ),
    );
  };
});
