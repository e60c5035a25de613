// Past calls, with filters that live in the address.

import { get } from "./api.js";
import { outcomeChart } from "./chart.js";
import { h } from "./dom.js";
import { relativeTime, sentence } from "./format.js";
import { agentNames, filterMenu } from "./inputs.js";
import { pathOf } from "./items.js";
import { loader, pages, setFilter } from "./loading.js";
import {
  callBadge,
  card,
  emptyState,
  field,
  pageHead,
  select,
  table,
  tableRow,
} from "./widgets.js";

/** @import { Call, Me, Visit } from "./types.js" */

const STATES = [
  "pending",
  "ready",
  "sending",
  "unknown",
  "succeeded",
  "failed",
  "rejected",
  "expired",
  "cancelled",
];
const FILTERS = ["state", "agent", "tool", "session", "tenant"];
const PAGE_SIZE = 50;
/** @type {[hours: string, label: string][]} */
const PERIODS = [
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
  ["720", "Last 30 days"],
  ["2160", "Last 90 days"],
];

/** @param {Visit} visit */
export async function historyPage({ me, query }) {
  const chart = loader(() => drawChart(query));
  const list = loader(() => drawList(query, me));

  /** @param {Event} event */
  function changed(event) {
    const { name, value } = /** @type {HTMLInputElement} */ (event.target);
    setFilter(query, name, value.trim());
    if (["hours", "agent", "tenant"].includes(name)) chart.load();
    if (FILTERS.includes(name)) list.load();
  }

  const period = select(PERIODS, query.get("hours"), {
    name: "hours",
    "aria-label": "Period",
    onchange: changed,
  });
  return [
    pageHead("History", "Every stored call. Plain reads are not stored."),
    h(
      "div",
      "stack wide",
      card("Calls by outcome", period, chart.element),
      card(
        "Calls",
        null,
        h("div", { class: "filters", role: "search", onchange: changed }, filters(query, me)),
        list.element,
      ),
    ),
  ];
}

/**
 * @param {URLSearchParams} query
 * @param {Me} me
 */
function filters(query, me) {
  /** @param {string} name */
  const text = (name) => {
    const attributes = {
      type: "search",
      placeholder: "Exact name",
      autocapitalize: "off",
      spellcheck: "false",
    };
    return field(sentence(name), h("input", { name, value: query.get(name), ...attributes }));
  };
  return [
    filterMenu(query, "state", STATES, sentence),
    filterMenu(query, "agent", agentNames(me)),
    me.tenants.length > 1 && filterMenu(query, "tenant", me.tenants),
    text("tool"),
    text("session"),
  ];
}

/** @param {URLSearchParams} query */
async function drawChart(query) {
  const [period] = PERIODS.find(([hours]) => hours === query.get("hours")) ?? PERIODS[0];
  const [agent, tenant] = [query.get("agent"), query.get("tenant")];
  const { hours } = await get("/v1/outcomes", { hours: period, agent, tenant });
  const scope = [agent && `agent ${agent}`, tenant && `tenant ${tenant}`]
    .filter(Boolean)
    .join(" in ");
  return [outcomeChart(hours, Number(period)), scope && h("p", "hint", `Only ${scope}.`)];
}

/**
 * @param {URLSearchParams} query
 * @param {Me} me
 */
function drawList(query, me) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query.get(name)]));
  const clear = h("a", { class: "button", href: "/history" }, "Clear the filters");
  return pages({
    next: async (cursor) => {
      /** @type {{calls: Call[], next_cursor: string | null}} */
      const page = await get("/v1/calls", { ...filter, cursor, limit: PAGE_SIZE });
      return { rows: page.calls.map((call) => row(call, me)), cursor: page.next_cursor };
    },
    frame: (body) => table(["Tool", "State", "Agent", "Decided by", "Made"], body, "calls"),
    empty: () =>
      Object.values(filter).some(Boolean)
        ? emptyState("search", "No call matches", clear)
        : emptyState("history", "No calls yet", h("p", "", "Writes and held calls appear here.")),
  });
}

/**
 * @param {Call} call
 * @param {Me} me
 */
function row(call, me) {
  return tableRow(
    h("a", { class: "mono", href: pathOf(call), "data-row": true }, call.tool),
    callBadge(call),
    me.tenants.length > 1 ? `${call.agent} (${call.tenant})` : call.agent,
    call.approval?.decided_by.join(", "),
    relativeTime(call.created_at),
  );
}
