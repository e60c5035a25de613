// The part of an approval that leaves a grant behind, or raises the agent.

import { typed } from "./actions.js";
import { h } from "./dom.js";
import { choice, choices, field, select } from "./widgets.js";

/** @import { Call, GrantTerms } from "./types.js" */

/** @type {[string, string][]} */
const LIFETIMES = [
  ["15m", "15 minutes"],
  ["1h", "1 hour"],
  ["8h", "8 hours"],
  ["24h", "1 day"],
  ["7d", "7 days"],
  ["30d", "30 days"],
];

/**
 * Nothing, if the gate allows neither.
 * @param {Call} call
 * @param {string} scope What is chosen at first.
 */
export function grantFields({ agent, tool, review }, scope) {
  if (!review?.may_grant && !review?.may_raise) return null;
  /** @type {(value: string, label: string, hint: string) => HTMLElement} */
  const option = (value, label, hint) =>
    choice({ name: "scope", value, checked: value === scope }, label, hint);
  const scopes = choices(
    "What this approval covers",
    option("once", "Only this call", "The next one asks again."),
    review.may_grant &&
      option("grant", "Also later calls to this tool", `${agent} may call ${tool} without asking.`),
    review.may_raise &&
      option(
        "raise",
        `Also raise the agent to level ${review.level}`,
        `${agent} may call any tool up to that level without asking.`,
      ),
  );
  const limits = limitFields();
  /** @param {string} chosen */
  const reveal = (chosen) => (limits.hidden = limits.disabled = chosen === "once");
  scopes.addEventListener("change", (event) =>
    reveal(/** @type {HTMLInputElement} */ (event.target).value),
  );
  reveal(scope);
  return [scopes, limits];
}

function limitFields() {
  const uses = h("input", {
    name: "uses",
    type: "number",
    min: 1,
    max: 10000,
    value: 10,
    required: true,
  });
  const when = h("input", {
    name: "when",
    class: "mono",
    autocapitalize: "off",
    autocomplete: "off",
    spellcheck: "false",
  });
  const hint = [
    "Optional. A CEL condition, such as ",
    h("code", "", "args.body.amount <= 5000"),
    ".",
  ];
  return h(
    "fieldset",
    { class: "limits", "aria-label": "Limits" },
    field("Uses", uses),
    field("Lasts", select(LIFETIMES, "1h", { name: "ttl" })),
    field("Only when", when, hint),
  );
}

/**
 * @param {FormData} data
 * @returns {GrantTerms | undefined}
 */
export function grantTerms(data) {
  const scope = typed(data, "scope") ?? "once";
  if (scope === "once") return undefined;
  return {
    uses: Number(data.get("uses")),
    ttl: String(data.get("ttl")),
    when: typed(data, "when"),
    raise: scope === "raise" || undefined,
  };
}
