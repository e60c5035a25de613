// What calls, questions and plans have in common.

import { plural } from "./format.js";

/** @import { Call, Item, Me, Plan, Question } from "./types.js" */

const OPEN = ["pending", "ready", "sending", "unknown", "running", "paused"];

/**
 * @param {Item} item
 * @returns {item is Plan}
 */
export function isPlan(item) {
  return "steps" in item;
}

/** @param {Item} item */
export function isQuestion(item) {
  return !isPlan(item) && item.tool === "gate_ask";
}

/** @param {Call} call */
export function questionOf(call) {
  return /** @type {Question | undefined} */ (isQuestion(call) ? call.arguments : undefined);
}

/** @param {Item} item */
export function isFinal(item) {
  return !OPEN.includes(item.state);
}

/**
 * Whether it waits for a person, as all in the inbox do.
 * @param {Item} item
 */
export function isWaiting(item) {
  return ["pending", "unknown", "paused"].includes(item.state);
}

/**
 * Whether this person's approval could still count.
 * @param {Item} item
 * @param {Me} me
 */
export function awaits(item, me) {
  return item.state === "pending" && !item.approval?.decided_by.includes(me.name);
}

/**
 * Whether `next` is older than `shown`: a poll's reply may arrive after a decision's.
 * @param {Item} next
 * @param {Item} shown
 */
export function isStale(next, shown) {
  if (isFinal(shown) && !isFinal(next)) return true;
  if (isFinal(next)) return false;
  // Only a voided approval takes an item back.
  const voided = (next.approval?.voided ?? 0) - (shown.approval?.voided ?? 0);
  if (voided !== 0) return voided < 0;
  if (next.state !== "pending") return false;
  // A plan's steps are held again at once, and the plan only when it reaches the first of them.
  if (isPlan(next) && shown.state !== "pending" && next.approval?.voided) return false;
  /** @param {Item} item */
  const approvals = (item) => item.approval?.decided_by.length ?? 0;
  return shown.state !== "pending" || approvals(next) < approvals(shown);
}

/**
 * Its page. With `/v1` in front, its place in the API.
 * @param {Item} item
 */
export function pathOf(item) {
  return `/${isPlan(item) ? "plans" : "calls"}/${encodeURIComponent(item.id)}`;
}

/** @param {Item} item */
export function titleOf(item) {
  if (isPlan(item)) return `A plan of ${plural(item.steps, "step")}`;
  if (isQuestion(item)) return `A question from ${item.agent}`;
  return item.review?.title ?? item.tool;
}
