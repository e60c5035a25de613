// Parts of a page that load by themselves, each with its loading, empty and error states.

import { button } from "./actions.js";
import { append, fill, h } from "./dom.js";
import { errorState, skeleton } from "./widgets.js";

/** @import { Child } from "./dom.js" */

/**
 * A place for what `draw` gives. If `load` is called again meanwhile, the last call wins.
 * @param {() => Promise<Child>} draw
 */
export function loader(draw) {
  const element = h("div", "stack", skeleton());
  let latest = 0;
  async function load() {
    const turn = ++latest;
    element.setAttribute("aria-busy", "true");
    const content = await draw().catch((error) => errorState(error, load));
    if (turn !== latest) return;
    element.removeAttribute("aria-busy");
    fill(element, content);
  }
  load();
  return { element, load };
}

/**
 * A list that comes in pages.
 * @param {object} parts
 * @param {(cursor: string | null) => Promise<{rows: HTMLElement[], cursor: string | null}>} parts.next
 * @param {(body: HTMLTableSectionElement) => Child} parts.frame
 * @param {() => Child} parts.empty
 */
export async function pages({ next, frame, empty }) {
  let { rows, cursor } = await next(null);
  if (rows.length === 0 && !cursor) return empty();
  const body = h("tbody", "", rows);
  const more = button("Show more", async () => {
    ({ rows, cursor } = await next(cursor));
    append(body, rows);
    rows[0]?.querySelector("a")?.focus();
    more.hidden = !cursor;
  });
  more.hidden = !cursor;
  return [frame(body), more];
}

/**
 * Puts a filter in the address, so that it can be shared, and leaves the focus where it is.
 * @param {URLSearchParams} query
 * @param {string} name
 * @param {string} value
 */
export function setFilter(query, name, value) {
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", query.size > 0 ? `?${query}` : location.pathname);
}
