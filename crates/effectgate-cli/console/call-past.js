// A call's timeline, and the recent calls that are like it.

import { h } from "./dom.js";
import { isLong, leavesOf, quoted } from "./fields.js";
import { exactTime, relativeTime, sentence } from "./format.js";
import { pathOf } from "./items.js";
import { stringify } from "./json.js";
import { voter } from "./standing.js";
import { asSentence, callBadge, card, meta, toneOf } from "./widgets.js";

/** @import { Call, Moment } from "./types.js" */

const GLIMPSED_FIELDS = 3;

/** @type {Record<string, string>} */
const ACTIONS = {
  held: "Held for a person",
  endorsed: "One approval given",
  claimed: "Sending began",
  unknown: "Outcome unknown",
  cancelled: "Withdrawn",
};

/** @param {Moment[]} moments */
export function timelineCard(moments) {
  return moments.length > 0 && card("Timeline", null, h("ol", "timeline", moments.map(moment)));
}

/** @param {Moment} moment */
function moment({ at, action, by, via, why }) {
  return h(
    "li",
    toneOf(action),
    h("strong", "", ACTIONS[action] ?? sentence(action)),
    meta(by && voter({ by, via }), exactTime(at)),
    // Any other reason may be an agent's, or quote a service.
    why &&
      (["held", "grant_made", "approval_voided"].includes(action)
        ? h("p", "hint", asSentence(why))
        : h("p", "", quoted(why))),
  );
}

/** @param {Call[]} calls */
export function similarCard(calls) {
  if (calls.length === 0) return null;
  return card("Similar recent calls", "To the same tool", h("ul", "rows", calls.map(similar)));
}

/** @param {Call} call */
function similar(call) {
  const link = h("a", { href: pathOf(call) }, `${call.agent}, `, relativeTime(call.created_at));
  return h("li", "similar", link, callBadge(call), glimpse(call));
}

/** @param {Call} call */
function glimpse(call) {
  if (!call.arguments) return h("p", "glimpse quiet", "Open it to see its arguments.");
  const leaves = leavesOf(call.arguments);
  const few = leaves.filter((leaf) => !isLong(leaf)).slice(0, GLIMPSED_FIELDS);
  const rest = leaves.length - few.length;
  const shown = few.map(({ path, value }) => quoted(`${path}: ${stringify(value)}`));
  return h("p", "glimpse", shown, rest > 0 && h("span", "quiet", `and ${rest} more`));
}
