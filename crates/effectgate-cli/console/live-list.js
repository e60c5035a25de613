// A list of runs or schedules, with its filters. Its rows follow the gate, and no update moves one.

import { button } from "./actions.js";
import { get } from "./api.js";
import { focus, h } from "./dom.js";
import { sentence } from "./format.js";
import { agentNames, filterMenu } from "./inputs.js";
import { loader, pages, setFilter } from "./loading.js";
import { follow } from "./poll.js";
import { emptyState, table } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Visit } from "./types.js" */

const PAGE_SIZE = 50;

/**
 * Only the newest page is read again, so older rows stay as they were loaded.
 * @template {{id: string}} Each
 * @param {Visit} visit
 * @param {object} parts
 * @param {"runs" | "schedules"} parts.name The route, and the list's key in its reply.
 * @param {string[]} parts.states
 * @param {string[]} parts.filters Those of the address that go to the gate.
 * @param {string[]} parts.headings
 * @param {(first: Each, changed: () => void) => {element: HTMLElement, update: (now: Each) => void}} parts.row
 * @param {Child} parts.empty
 */
export function liveList({ me, query, signal }, { name, states, filters, headings, row, empty }) {
  /** @type {Map<string, (now: Each) => void>} */
  let shown = new Map();
  const changed = follow(signal, () => read(null), update);
  const newer = button("Show newer", showNewer, { class: "button subtle", hidden: true });
  const list = loader(draw);

  /** @param {string | null} cursor */
  async function read(cursor) {
    const filter = Object.fromEntries(filters.map((each) => [each, query.get(each)]));
    const page = await get(`/v1/${name}`, { ...filter, cursor, limit: PAGE_SIZE });
    return { items: /** @type {Each[]} */ (page[name]), cursor: page.next_cursor };
  }

  function draw() {
    const rows = (shown = new Map());
    changed();
    newer.hidden = true;
    /** @param {Each} item */
    function add(item) {
      const { element, update } = row(item, changed);
      rows.set(item.id, update);
      return element;
    }
    const clear = h("a", { class: "button", href: `/${name}` }, "Clear the filters");
    return pages({
      next: async (after) => {
        const { items, cursor } = await read(after);
        return { rows: items.map(add), cursor };
      },
      frame: (body) => table(headings, body, name),
      empty: () =>
        filters.some((each) => query.get(each))
          ? emptyState("search", `No ${name} match`, clear)
          : empty,
    });
  }

  /** @param {{items: Each[]}} page */
  function update({ items }) {
    if (list.element.ariaBusy) return;
    items.forEach((item) => shown.get(item.id)?.(item));
    if (items.length === 0 || shown.has(items[0].id)) return;
    if (shown.size === 0) list.load();
    else newer.hidden = false;
  }

  function showNewer() {
    focus(list.element, { preventScroll: true });
    return list.load();
  }

  /** @param {Event} event */
  function filtered(event) {
    const { name, value } = /** @type {HTMLSelectElement} */ (event.target);
    setFilter(query, name, value);
    list.load();
  }

  const menus = h(
    "div",
    { class: "list-filters", role: "search", onchange: filtered },
    filterMenu(query, "state", states, sentence),
    filterMenu(query, "agent", agentNames(me)),
    newer,
  );
  return h("div", "card", menus, list.element);
}
