// What agents may do without asking, and how much of that is left.

import { button, toast } from "./actions.js";
import { get, post } from "./api.js";
import { confirm } from "./dialog.js";
import { focus, h } from "./dom.js";
import { digits, duration, relativeTime } from "./format.js";
import { loader, pages, setFilter } from "./loading.js";
import {
  badge,
  card,
  emptyState,
  facts,
  meta,
  meter,
  pageHead,
  select,
  table,
  tableRow,
} from "./widgets.js";

/** @import { Budget, Grant, Me, Visit } from "./types.js" */

/** With less than this share left, a bar changes colour. */
const LOW = 0.2;

/** @param {Visit} visit */
export async function grantsPage({ me, query }) {
  const grants = loader(() => drawGrants(query.get("state") === "all", me));
  const budgets = loader(() => drawBudgets(me));
  const which = select(
    [
      ["", "Active"],
      ["all", "All"],
    ],
    query.get("state"),
    { "aria-label": "Grants to show" },
  );
  which.addEventListener("change", () => {
    setFilter(query, "state", which.value);
    grants.load();
  });
  return [
    pageHead("Grants and budgets", "What agents may do without asking, and how much is left."),
    h(
      "div",
      "stack wide",
      card("Grants", which, grants.element),
      card("Budgets", "Set by policy", budgets.element),
    ),
  ];
}

/** @param {number} share */
function leftMeter(share) {
  return meter(share, share < LOW ? "warn" : "info");
}

/**
 * @param {boolean} all
 * @param {Me} me
 */
function drawGrants(all, me) {
  const how = h("p", "", "To leave one, choose “Approve and ask less” on a held call.");
  return pages({
    next: async (cursor) => {
      /** @type {{grants: Grant[], next_cursor: string | null}} */
      const page = await get("/v1/grants", { state: all ? "all" : "active", cursor });
      return { rows: page.grants.map((grant) => grantRow(grant, me)), cursor: page.next_cursor };
    },
    frame: (body) => table(["Allows", "State", "Uses left", "Ends", "Action"], body, "grants"),
    empty: () => emptyState("key", all ? "No grants" : "No active grants", how),
  });
}

/** @param {Grant} grant */
function allowance({ agent, tool, level, when }) {
  const what = tool ? h("code", "", tool) : `any tool up to level ${level}`;
  return h(
    "p",
    "",
    h("strong", "", agent),
    " may call ",
    what,
    when && [" when ", h("code", "condition", when)],
  );
}

/**
 * @param {Grant} grant
 * @param {Me} me
 */
function grantRow(grant, me) {
  const isActive = grant.state === "active";
  const origin = h("a", { href: `/calls/${grant.call}`, "data-row": true }, "The approved call");
  /** @param {Grant} revoked */
  function after(revoked) {
    const next = grantRow(revoked, me);
    row.replaceWith(next);
    focus(next);
    toast("Revoked.");
  }
  /** @type {HTMLElement} */
  const row = tableRow(
    [allowance(grant), meta(`Given by ${grant.by}`, me.tenants.length > 1 && grant.tenant, origin)],
    badge(grant.state),
    [
      `${digits(grant.uses_left)} of ${digits(grant.uses)} left`,
      isActive && leftMeter(grant.uses_left / grant.uses),
    ],
    (isActive || grant.state === "expired") && relativeTime(grant.expires_at),
    isActive && button("Revoke…", () => askToRevoke(grant, after)),
  );
  return row;
}

/**
 * @param {Grant} grant
 * @param {(revoked: Grant) => void} after
 */
function askToRevoke(grant, after) {
  confirm({
    title: "Revoke this grant?",
    body: [allowance(grant), h("p", "quiet", "Such calls will ask again.")],
    verb: "Revoke",
    look: "danger",
    task: () => post(`/v1/grants/${encodeURIComponent(grant.id)}/revoke`),
    after,
  });
}

/** @param {Me} me */
async function drawBudgets(me) {
  /** @type {{budgets: Budget[]}} */
  const { budgets } = await get("/v1/budgets");
  if (budgets.length > 0)
    return h(
      "ul",
      "budgets",
      budgets.map((each) => budget(each, me)),
    );
  return emptyState(
    "history",
    "No budgets",
    h("p", "", "A rule of the policy can cap calls by count or by sum."),
  );
}

/**
 * @param {Budget} budget
 * @param {Me} me
 */
function budget({ rule, name, tenant, tools, agents, sum, max, left, per, over }, me) {
  return h(
    "li",
    "stack",
    h(
      "div",
      "card-head",
      h("h3", "", name ?? `Rule ${rule}`),
      name && h("span", "note", `Rule ${rule}`),
    ),
    h("p", "quiet", h("strong", "figure", digits(left)), ` left of ${digits(max)}`),
    leftMeter(Number(left) / Number(max)),
    facts(
      ["Counts", sum ? h("code", "", sum) : "Calls"],
      ["Window", `${duration(per)}, rolling`],
      ["Tools", tools ? h("code", "", tools.join(", ")) : "All"],
      ["Agents", agents?.join(", ") ?? "All"],
      me.tenants.length > 1 && ["Tenant", tenant],
      ["When spent", over === "ask" ? "Asks a person" : "Denies"],
    ),
  );
}
