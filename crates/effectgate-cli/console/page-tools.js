// The tools that agents can call, and a search of them.

import { announce } from "./actions.js";
import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { plural, sentence } from "./format.js";
import { icon } from "./icons.js";
import { loader, pages, setFilter } from "./loading.js";
import { changeCards } from "./tool-changes.js";
import { emptyState, pageHead, table, tableRow } from "./widgets.js";

/** @import { Tone } from "./widgets.js" */
/** @import { Tool, Visit } from "./types.js" */

const TYPING_PAUSE_MS = 200;
const PAGE_SIZE = 50;
/** @type {Record<string, Tone>} */
const LEVELS = { safe: "good", low: "info", medium: "warn", high: "bad" };

/** @param {Visit} visit */
export async function toolsPage({ me, query, signal }) {
  const list = loader(() => drawList(query.get("q")));
  const changes = h("div", "stack wide");
  async function drawChanges() {
    const cards = await changeCards(me, () => Promise.all([drawChanges(), list.load()]));
    fill(changes, cards);
    changes.hidden = !cards?.length;
  }
  await drawChanges();
  const input = h("input", {
    type: "search",
    value: query.get("q"),
    "aria-label": "Search tools",
    placeholder: "Search by words, name or path",
    autocapitalize: "off",
    spellcheck: "false",
  });
  let timer = 0;
  signal.addEventListener("abort", () => clearTimeout(timer));
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      setFilter(query, "q", input.value.trim());
      list.load();
    }, TYPING_PAUSE_MS);
  });
  return [
    pageHead("Tools", "What agents can call, and the level that each needs."),
    h(
      "div",
      "stack wide",
      changes,
      h(
        "div",
        "card",
        h("div", { class: "search", role: "search" }, icon("search"), input),
        list.element,
      ),
    ),
  ];
}

/** @param {string | null} q */
function drawList(q) {
  return pages({
    next: async (cursor) => {
      /** @type {{tools: Tool[], next_cursor: string | null}} */
      const page = await get("/v1/tools", { q, cursor, limit: PAGE_SIZE });
      if (q) announce(`${plural(page.tools.length, "tool")} found.`);
      return { rows: page.tools.map(row), cursor: page.next_cursor };
    },
    frame: (body) => table(["Tool", "Level", "Effect", "Route"], body, "tools"),
    empty: () =>
      q
        ? emptyState("search", "No tool matches", h("p", "", "Try other words, or part of a path."))
        : emptyState("tools", "No tools", h("p", "", "Add a source to the gate's configuration.")),
  });
}

/** @param {Tool} tool */
function row(tool) {
  const href = `/tools/${encodeURIComponent(tool.name)}`;
  const link = h("a", { class: "mono", href, "data-row": true }, tool.name);
  return tableRow(
    [link, h("p", "quiet", h("bdi", "", tool.summary))],
    levelBadge(tool),
    sentence(tool.effect),
    route(tool),
  );
}

/** @param {{level: string | null}} leveled */
export function levelBadge({ level }) {
  return h("span", `badge ${LEVELS[level ?? ""] ?? "plain"}`, level ? sentence(level) : "Computed");
}

/** @param {Tool} tool */
export function route({ method, path }) {
  return method && h("code", "", `${method} ${path}`);
}
