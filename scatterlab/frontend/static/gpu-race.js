// The race pane's experiments on the reader's own GPU. They run in the browser, and need no kernel.
import { button, h, put, setText } from "./dom.js";
import { Gpu, possibleMethod } from "./gpu-scatter.js";

/** @import { Scatter } from "./gpu-scatter.js" */

/** @typedef {[value: string, isRight: boolean]} Outcome */

/**
 * The race that the pane simulates.
 * @typedef {Pick<Scatter, "method" | "combine"> & { start: string, values: string[], dtype: string, outcomes: Outcome[] }} Settings
 */

const COPIES = 16_000;
const CROWD = 64_000;
/** Each thread that loses a swap tries again, so a larger crowd could stall a small GPU. */
const SWAPPING_CROWD = 4096;
const SUMS = 30;
const TIMED_WRITES = 2 ** 20;
const TIMED_CELLS = [2 ** 20, 2 ** 15, 2 ** 10, 2 ** 5, 1];
const MOST_LISTED = 6;
/** @type {Record<string, number>} */
const SPELLED = { True: 1, False: 0, inf: Infinity, "-inf": -Infinity };
const NO_GPU =
  "This browser gives the page no WebGPU adapter, so only the simulation above can run. " +
  "WebGPU needs a recent browser, and a page from localhost or over HTTPS.";

/** @param {number} number */
const count = (number) => number.toLocaleString("en");

/**
 * The shortest decimal that a float32 reads back as this number.
 * @param {number} number
 */
function numberText(number) {
  const texts = [1, 2, 3, 4, 5, 6, 7, 8, 9].map((digits) => Number(number.toPrecision(digits)));
  return String(Number.isInteger(number) ? number : (texts.find((each) => Math.fround(each) === number) ?? number));
}

/**
 * Each distinct value with its count, the commonest first.
 * @param {Iterable<number>} values
 */
function tally(values) {
  /** @type {Map<number, number>} */
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return [...counts].sort((first, second) => second[1] - first[1]);
}

/**
 * @param {string} name
 * @param {string} words
 * @param {string[]} headings
 * @param {(string | Node)[][]} rows
 */
function finding(name, words, headings, rows) {
  const head = h(
    "tr",
    {},
    headings.map((text) => h("th", { scope: "col" }, text)),
  );
  const lines = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((part) => h("td", {}, part)),
    ),
  );
  return h(".finding", { "data-finding": name }, h("p", {}, words), h("table", {}, head, lines));
}

/**
 * @param {number} value
 * @param {Outcome[]} outcomes All that the simulation can end at.
 */
function meaningOf(value, outcomes) {
  const outcome = outcomes.find(([text]) => Object.is(Math.fround(SPELLED[text] ?? Number(text)), Math.fround(value)));
  if (!outcome) return "none of the simulation's results";
  return outcome[1] ? h("span.verdict.good", {}, "✓ right") : h("span.verdict.bad", {}, "✗ a lost update");
}

/**
 * @param {Gpu} gpu
 * @param {Settings} settings
 */
async function thisRace(gpu, { start, values, dtype, combine, method: asked, outcomes }) {
  const isFloat = dtype.includes("float");
  const Type = isFloat ? Float32Array : Int32Array;
  const [first = 0, ...numbers] = [start, ...values].map((text) => SPELLED[text] ?? Number(text));
  const method = possibleMethod(asked, combine, isFloat);
  const threads = COPIES * numbers.length;
  const { result } = await gpu.run({
    method,
    combine,
    data: new Type(COPIES).fill(first),
    index: Uint32Array.from({ length: threads }, (_, thread) => Math.floor(thread / numbers.length)),
    values: new Type(threads).map((_, thread) => numbers[thread % numbers.length] ?? 0),
  });
  const type = isFloat ? "float32" : "int32";
  const remarks = [
    `The race above, ${count(COPIES)} times at once, by ${method}.`,
    method !== asked && "WebGPU has no atomic for this.",
    type !== dtype && `It ran in ${type}, not ${dtype}, so it may round or overflow differently.`,
  ];
  const rows = tally(result)
    .slice(0, MOST_LISTED)
    .map(([value, times]) => [numberText(value), count(times), meaningOf(value, outcomes)]);
  return finding("race", remarks.filter(Boolean).join(" "), ["the cell ended at", "times", "which is"], rows);
}

/** @param {Gpu} gpu */
async function lostUpdates(gpu) {
  const rows = [];
  for (const method of /** @type {const} */ (["plain", "atomic", "compare-and-swap"])) {
    const [Type, threads] = method === "compare-and-swap" ? [Float32Array, SWAPPING_CROWD] : [Int32Array, CROWD];
    const writes = { index: new Uint32Array(threads), values: new Type(threads).fill(1) };
    const { result } = await gpu.run({ method, combine: "add", data: new Type(1), ...writes });
    const lost = threads - (result[0] ?? 0);
    const verdict = h(`span.verdict.${lost ? "bad" : "good"}`, {}, lost ? `✗ ${count(lost)}` : "✓ none");
    rows.push([method, count(threads), count(result[0] ?? 0), verdict]);
  }
  return finding("lost", "Every thread adds 1 to the same cell.", ["method", "threads", "kept", "lost"], rows);
}

/** @param {Gpu} gpu */
async function floatSums(gpu) {
  const values = Float32Array.from({ length: SWAPPING_CROWD }, (_, thread) => Math.sin(thread) * 10 ** (thread % 4));
  const scatter = { data: new Float32Array(1), index: new Uint32Array(values.length), values };
  const sums = [];
  while (sums.length < SUMS)
    sums.push(...(await gpu.run({ method: "compare-and-swap", combine: "add", ...scatter })).result);
  const exact = values.reduce((sum, value) => sum + value, 0);
  const distinct = tally(sums).length;
  const words = `The same ${count(values.length)} floats, summed ${SUMS} times by compare-and-swap. No update is lost`;
  const ending = distinct > 1 ? ", but each order rounds differently." : ", and this time every run rounded alike.";
  const row = [String(distinct), numberText(Math.min(...sums)), numberText(Math.max(...sums)), exact.toPrecision(9)];
  return finding("sums", words + ending, ["different sums", "lowest", "highest", "exact"], [row]);
}

/** @param {Gpu} gpu */
async function timeAgainstDuplicates(gpu) {
  const values = new Int32Array(TIMED_WRITES).fill(1);
  const scatters = TIMED_CELLS.map((cells) => ({
    data: new Int32Array(cells),
    index: new Uint32Array(TIMED_WRITES).map((_, thread) => thread % cells),
    times: /** @type {number[]} */ ([]),
  }));
  // They take turns, so that whatever else the machine does falls on all alike.
  for (let round = 0; round < 5; round++) {
    for (const { data, index, times } of scatters) {
      times.push((await gpu.run({ method: "atomic", combine: "add", data, index, values })).milliseconds);
    }
  }
  const least = scatters.map(({ times }) => Math.min(...times));
  const rows = least.map((time, place) => [
    count(TIMED_WRITES / (TIMED_CELLS[place] ?? 1)),
    `${time.toFixed(1)} ms`,
    h("meter", { value: time, max: Math.max(...least), "aria-hidden": "true" }),
  ]);
  const words = `${count(TIMED_WRITES)} atomic adds, into fewer and fewer cells. Each time is the best of five.`;
  return finding("time", words, ["writes to each cell", "time", ""], rows);
}

export function gpuSection() {
  /** @type {Settings | undefined} */
  let settings;
  const status = h("span.muted", { role: "status" }, "Real threads, in this browser, through WebGPU.");
  const [own, others, message] = [h(".contents"), h(".contents"), h(".note", { role: "alert" })];

  async function run() {
    const asked = settings;
    if (!asked || start.ariaDisabled === "true") return;
    start.ariaDisabled = "true";
    put(own);
    put(others);
    setText(message, "");
    let gpu = null;
    try {
      gpu = await Gpu.open();
      if (!gpu) throw new Error(NO_GPU);
      const adapter = `${gpu.name}${gpu.isSoftware ? ", a software adapter whose threads are the CPU's" : ""}`;
      setText(status, `Running on ${adapter}…`);
      const found = await thisRace(gpu, asked);
      if (asked === settings) put(own, found);
      for (const experiment of [lostUpdates, floatSums, timeAgainstDuplicates]) others.append(await experiment(gpu));
      setText(status, `It ran on ${adapter}.`);
    } catch (error) {
      const { message: reason } = /** @type {Error} */ (error);
      setText(message, gpu ? `The GPU stopped: ${reason}` : reason);
      setText(status, "");
    } finally {
      gpu?.close();
      start.ariaDisabled = "false";
    }
  }

  const start = button("Run it on my GPU", run, { class: "push" });
  const bar = h(".bar", {}, h("h2", {}, "For real"), status, start);
  return {
    element: h(".body.stack.gpu", {}, bar, message, h(".findings", {}, own, others)),
    /** @param {Settings} next */
    update(next) {
      if (JSON.stringify(next) === JSON.stringify(settings)) return;
      settings = next;
      put(own);
    },
  };
}
