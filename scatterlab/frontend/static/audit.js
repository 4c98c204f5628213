// The pane of widgets/audit_pane.py.
import style from "./audit.css" with { type: "css" };
import { button, h, labelled, rebuild, select, setText } from "./dom.js";
import { download } from "./files.js";
import { pane } from "./pane.js";

/** @import { PaneContext } from "./pane.js" */

/** @typedef {{ cells: string[], remarks: string[] }} AuditRow */
/** @typedef {{ severity: string, text: string, nodes: string, command: string | null }} Finding */

/**
 * @typedef {object} Rewrite
 * @property {keyof typeof TONES} conclusion Of the check against the original.
 * @property {string[]} sentences
 * @property {string[]} changes
 * @property {string[]} keptOperators Those of the scatters that stay.
 */

/**
 * @typedef {object} State
 * @property {boolean} shown Whether the subject is an ONNX model.
 * @property {(string | null)[]} targets
 * @property {string | null} target
 * @property {string[]} operators
 * @property {string[]} avoided
 * @property {{ summary: string, findings: Finding[], headings: string[], rows: AuditRow[] } | null} audit Null while it is being made.
 * @property {Rewrite | null} rewrite
 * @property {boolean} busy Whether a rewrite is under way.
 * @property {string | null} error
 */

/** @typedef {(name: string, values?: object) => void} Send */

const GRAVE = ["invalid", "wrong", "refused"];
const TONES = { fails: "bad", untested: "warn", passes: "good" };

/**
 * @param {State} state
 * @param {Send} send
 */
function controls({ targets, target, operators, avoided, busy }, send) {
  const choices = targets.map((name) => /** @type {[string | null, string]} */ ([name, name ?? "any"]));
  const boxes = operators.map((operator) => {
    const checked = avoided.includes(operator);
    const onchange = () => send("avoid", { operator, is_avoided: !checked });
    const box = h("input", { type: "checkbox", checked, "data-key": operator, onchange });
    return h("label.avoid", {}, box, `Avoid ${operator}`);
  });
  const action = busy ? ["Stop", "stop"] : ["Rewrite", "rewrite"];
  return [
    h("h2", {}, "Audit"),
    labelled(
      "target",
      select("Target", choices, target, (chosen) => send("target", { target: chosen })),
    ),
    boxes,
    h("span.muted.push", { role: "status" }, busy && "Rewriting and checking…"),
    button(String(action[0]), () => send(String(action[1])), { class: "primary", "data-key": "action" }),
  ];
}

/** @param {Finding} finding */
function findingLine({ severity, text, nodes, command }) {
  const tone = GRAVE.includes(severity) ? "bad" : severity === "slow" ? "muted" : "warn";
  const words = [h(`b.${tone}`, {}, severity), ` ${text} `, h("span.muted", {}, nodes)];
  return h("li", {}, words, command && h("code", {}, command));
}

/** @param {AuditRow} row */
function auditLine({ cells, remarks }) {
  return h(
    "tr",
    {},
    cells.map((cell) => h("td", {}, cell)),
    h("td.remarks.muted", {}, remarks.join(" ")),
  );
}

/** @param {State} state */
function auditTable({ audit, error }) {
  if (!audit) return !error && h("p.muted", {}, "Auditing…");
  const headings = audit.headings.map((name) => h("th", { scope: "col" }, name));
  const table = h("table", {}, h("tr", {}, headings), audit.rows.map(auditLine));
  return [
    h("p", {}, audit.summary),
    audit.findings.length > 0 && h("ul.findings", { tabindex: 0 }, audit.findings.map(findingLine)),
    audit.rows.length > 0 && h(".rows", { tabindex: 0 }, table),
  ];
}

/**
 * @param {Rewrite} rewrite
 * @param {() => unknown} save
 * @param {(operator: string) => unknown} remove
 */
function rewriteLines({ conclusion, sentences: [checked, summary, ...notes], changes, keptOperators }, save, remove) {
  const offers = keptOperators.map((operator) => button(`Avoid ${operator} and rewrite`, () => remove(operator)));
  return [
    h(".bar", {}, h(`b.${TONES[conclusion]}`, {}, checked), button("Download the new model", save, { class: "push" })),
    h("p", {}, summary),
    h(
      "ul",
      {},
      changes.map((text) => h("li", {}, text)),
    ),
    offers.length > 0 && h(".bar", {}, "A scatter that was kept goes if its operator is avoided.", offers),
    h("p.muted", {}, notes.join(" ")),
  ];
}

/**
 * @param {PaneContext} context
 * @returns {(state: State) => void}
 */
function buildPane({ root, request }) {
  const bar = h(".bar");
  const message = h(".error", { role: "alert" });
  const table = h(".stack");
  const result = h(".stack.rewritten", { "aria-live": "polite" });
  root.append(bar, h(".body.stack", {}, message, table, result));

  /** @param {Error} error */
  const complain = (error) => setText(message, error.message);
  /** @type {Send} */
  const send = (name, values) => request(name, values).catch(complain);
  const save = () =>
    request("model").then((bytes) => download("rewritten.onnx", /** @type {BlobPart} */ (bytes)), complain);
  /** @param {string} operator */
  const remove = (operator) => request("avoid", { operator, is_avoided: true }).then(() => send("rewrite"), complain);

  return (state) => {
    const { shown, target, avoided, audit, rewrite, busy, error } = state;
    root.hidden = !shown;
    if (!shown) return;
    rebuild(bar, [target, avoided, busy], () => controls(state, send));
    setText(message, error ?? "");
    rebuild(table, [audit, error], () => auditTable(state));
    rebuild(result, rewrite, () => rewrite && rewriteLines(rewrite, save, remove));
    result.hidden = !rewrite;
  };
}

export default pane("audit", [style], buildPane);
