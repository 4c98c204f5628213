// Keeps the caption where it can be read while the pointer is on a cell, and so cannot go to scroll it.

const GAP = 8;

/**
 * The stretch of the window in which the element is not scrolled out of sight.
 * @param {Element} element
 */
function visibleStretch(element) {
  let [top, bottom] = [0, innerHeight];
  /** @param {Element} inner */
  const parentOf = (inner) => inner.parentElement ?? /** @type {ShadowRoot} */ (inner.getRootNode()).host;
  for (let outer = parentOf(element); outer && outer !== document.body; outer = parentOf(outer)) {
    if (getComputedStyle(outer).overflowY === "visible") continue;
    const box = outer.getBoundingClientRect();
    [top, bottom] = [Math.max(top, box.top), Math.min(bottom, box.bottom)];
  }
  return { top, bottom };
}

/**
 * @param {HTMLElement} slot The caption's usual place. It only ever grows, so that nothing moves under the pointer.
 * @param {HTMLElement} caption
 * @param {HTMLElement} [cell] The cell that the caption is about.
 */
export function placeCaption(slot, caption, cell) {
  const { top, height } = slot.getBoundingClientRect();
  const needed = Math.max(height, caption.offsetHeight);
  if (needed > height + 1) slot.style.height = `${needed}px`;
  let rise = 0;
  if (cell) {
    const visible = visibleStretch(slot);
    const wanted = Math.max(top + needed + GAP - visible.bottom, 0);
    /** @param {Element | null} part The rise at which the caption leaves it free, if there is one. */
    const clearOf = (part) => {
      const box = (part ?? cell).getBoundingClientRect();
      if (wanted === 0 || top - wanted >= box.bottom + GAP) return wanted;
      return box.top - GAP - needed >= visible.top ? top + needed + GAP - box.top : undefined;
    };
    // Somebody who types into a grid needs to see that more than the caption.
    const card = cell.closest(".card");
    rise = clearOf(card) ?? (card?.matches(":focus-within") ? 0 : (clearOf(cell) ?? wanted));
  }
  caption.classList.toggle("floating", rise > 0);
  caption.style.translate = rise > 0 ? `0 ${-rise}px` : "";
}
