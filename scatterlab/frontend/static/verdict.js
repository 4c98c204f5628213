// A verdict is always a sign and a word, never a colour alone.
import { h } from "./dom.js";

/** @typedef {keyof typeof VERDICTS} Verdict */

const VERDICTS = {
  match: { sign: "✓", tone: "good", meaning: "It equals the reference." },
  allowed: { sign: "≈", tone: "good", meaning: "It differs, but in a way that the operation leaves open." },
  fallback: { sign: "↪", tone: "warn", meaning: "The values are right, but a scatter ran on another provider." },
  invalid: { sign: "!", tone: "warn", meaning: "The subject breaks its own rules, so no answer is right." },
  wrong: { sign: "✗", tone: "bad", meaning: "It is not what the reference gives." },
  error: { sign: "✗", tone: "bad", meaning: "It raised an error." },
  crash: { sign: "✗", tone: "bad", meaning: "The worker died or ran out of memory." },
  unsupported: { sign: "–", tone: "quiet", meaning: "There is no such operator, dtype or opset on this route." },
  unjudged: { sign: "?", tone: "warn", meaning: "It ran, but there is nothing to judge its answer against." },
  unavailable: { sign: "∅", tone: "quiet", meaning: "The provider cannot start on this machine." },
};

/**
 * @param {Verdict | null | undefined} verdict Absent while the route has no result.
 * @param {string} pending What to say then.
 */
export function verdictChip(verdict, pending = "running…") {
  if (!verdict) return h("span.verdict.quiet.pending", {}, pending);
  const { sign, tone } = VERDICTS[verdict];
  const decoration = h("span", { "aria-hidden": "true" }, `${sign} `);
  return h(`span.verdict.${tone}`, { "data-verdict": verdict }, decoration, verdict);
}

/** @param {Verdict} verdict */
export function meaningOf(verdict) {
  return VERDICTS[verdict].meaning;
}

/**
 * Such as "dynamo · opset 18 · cpu", without the parts that the route lacks.
 * @param {string | null} exporter
 * @param {number | null} opset
 * @param {string} [provider]
 */
export function routeText(exporter, opset, provider) {
  return [exporter, opset && `opset ${opset}`, provider].filter(Boolean).join(" · ");
}
