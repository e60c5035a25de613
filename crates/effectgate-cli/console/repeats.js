// What a person is told of a call, or of a plan's steps, that would repeat an identical call.

import { h } from "./dom.js";
import { plural } from "./format.js";
import { isPlan } from "./items.js";
import { callout } from "./widgets.js";

/** @import { Item } from "./types.js" */

/** A plan's other repeats are counted, and each has its warning in the list of steps. */
const LISTED_STEPS = 3;

/**
 * A line for each repeat in the item, with the present outcome of the call that it repeats.
 * @param {Item} item
 * @returns {string[]}
 */
export function repeatsOf(item) {
  if (!isPlan(item)) return item.approval?.repeats ? [item.approval.repeats.summary] : [];
  return (item.calls ?? []).flatMap((call, index) =>
    repeatsOf(call).map((line) => `Step ${index + 1}: ${line}`),
  );
}

/** @param {Item} item */
export function isRepeat(item) {
  return repeatsOf(item).length > 0;
}

/**
 * @param {Item} item
 * @param {string} [advice] Goes below the outcome.
 */
export function repeatWarning(item, advice) {
  const lines = repeatsOf(item);
  if (lines.length === 0) return null;
  const rest = lines.length - LISTED_STEPS;
  return callout(
    "warn",
    lines.slice(0, LISTED_STEPS).map((line) => h("p", "", withLinks(line))),
    rest > 0 && h("p", "", `The plan has ${plural(rest, "more repeat")}.`),
    advice && h("p", "", advice),
  );
}

/** @param {string} line The gate's own words, in which each call's id becomes a link. */
function withLinks(line) {
  return line
    .split(/(call_[0-9a-f]{32})/)
    .map((part, index) => (index % 2 ? h("a", { href: `/calls/${part}` }, part) : part));
}
