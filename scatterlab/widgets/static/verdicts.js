// The pane of widgets/verdict_pane.py.
import { button, h, rebuild, setText } from "./dom.js";
import { pane } from "./pane.js";
import { meaningOf, routeText, verdictChip } from "./verdict.js";
import style from "./verdicts.css" with { type: "css" };

const STAGES = {
  export: "It begins in the exporter.",
  optimize: "It begins in the exporter's optimizer.",
  session: "It begins when the runtime loads and optimizes the graph.",
  kernel: "It begins in the runtime's kernel.",
};

export default pane("verdicts", [style], ({ root, request }) => {
  const [chooser, matrix, detail, notes] = [h(".chooser.stack", { hidden: true }), h(".matrix"), h(".detail", { "aria-live": "polite" }), h(".stack")];
  const message = h(".error", { role: "alert" });
  const attempt = (name, values) => request(name, values).catch((error) => setText(message, error.message));
  const choose = button("Routes", () => {
    chooser.hidden = !chooser.hidden;
    choose.ariaExpanded = String(!chooser.hidden);
  }, { class: "push", "aria-expanded": "false", title: "Choose the exporters, opsets and providers" });
  root.append(h(".bar", {}, h("h2", {}, "Verdicts"), choose), h(".body.stack", {}, chooser, matrix, message, detail, notes));

  function table({ entries, selected, axes }) {
    const lines = new Map();
    for (const entry of entries) {
      const label = routeText(entry[0], entry[1]) || "no export";
      lines.set(label, [...(lines.get(label) ?? []), entry]);
    }
    const cell = (entry) => {
      if (!entry) return h("td");
      const [exporter, opset, provider, verdict] = entry;
      const route = routeText(exporter, opset, provider);
      const pressed = String(route === routeText(...selected));
      const onclick = () => attempt("select", { exporter, opset, provider });
      return h("td", {}, h("button", { onclick, "data-key": route, "aria-label": `${route}: ${verdict ?? "running"}`, "aria-pressed": pressed }, verdictChip(verdict)));
    };
    const heading = ([exporter, opset], label) => h("th", { scope: "row" }, opset ? [exporter, h("span.muted", {}, exporter ? ` ${opset}` : `opset ${opset}`)] : label);
    return h("table", {},
      h("tr", {}, h("td"), axes.providers.map((provider) => h("th", { scope: "col" }, provider))),
      [...lines].map(([label, line]) => h("tr", {}, heading(line[0], label), axes.providers.map((provider) => cell(line.find((entry) => entry[2] === provider))))),
    );
  }

  return (state) => {
    const { choices, axes, selected, row } = state;
    rebuild(chooser, [choices, axes], () =>
      Object.entries(choices).map(([axis, members]) =>
        h(".bar", { role: "group", "aria-label": axis }, h("span.muted", {}, axis), members.map((member) =>
          button(String(member), () => attempt("toggle", { axis, member }), { "aria-pressed": String(axes[axis].includes(member)) }),
        )),
      ),
    );
    rebuild(matrix, [state.entries, selected], () => table(state));
    rebuild(detail, [row, selected, state.error], () => [
      h("p", {}, (row || !state.error) && verdictChip(row?.verdict), " ", h("b", {}, routeText(...selected))),
      h("p.words", {}, row && [row.detail || meaningOf(row.verdict), row.stage && ` ${STAGES[row.stage]}`]),
    ]);
    rebuild(notes, state.notes, () => state.notes.map((note) => h(".note", {}, note)));
    notes.hidden = state.notes.length === 0;
    matrix.classList.toggle("stopped", Boolean(state.error));
    setText(message, state.error ?? "");
  };
});
