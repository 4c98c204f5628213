// The module that anywidget loads. It has only two seconds for that, so the pane's own code is unpacked later.
// widgets/base.py puts that code, compressed, in place of the text below.
const PACKED = "the packed pane";

/** @typedef {{ render: (parts: object) => Promise<() => void> }} Pane */

async function unpack() {
  const bytes = Uint8Array.from(atob(PACKED), (character) => character.charCodeAt(0));
  const text = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).text();
  const address = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  try {
    return /** @type {Pane} */ ((await import(address)).default);
  } finally {
    URL.revokeObjectURL(address);
  }
}

export default {
  /** @param {object} parts */
  async render(parts) {
    // A lesson has many exercises, and they share one copy.
    const page = /** @type {Record<symbol, Promise<Pane> | undefined>} */ (/** @type {unknown} */ (globalThis));
    const key = Symbol.for(PACKED);
    page[key] ??= unpack();
    return (await page[key]).render(parts);
  },
};
