// Approving, rejecting and withdrawing, for calls and plans alike.

import { toast, typed } from "./actions.js";
import { get, post } from "./api.js";
import { confirm } from "./dialog.js";
import { fill, h } from "./dom.js";
import { grantFields, grantTerms } from "./grant-form.js";
import { isPlan, isQuestion, pathOf, titleOf } from "./items.js";
import { repeatWarning, repeatsOf } from "./repeats.js";
import { field } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { GrantTerms, Item } from "./types.js" */
/** @typedef {(item: Item) => void} Changed */

/**
 * @param {Item} item As it was shown: the approval names that digest.
 * @param {{reason?: string, grant?: GrantTerms}} [extra]
 * @returns {Promise<Item>}
 */
export function approve(item, extra = {}) {
  return post(`/v1${pathOf(item)}/approve`, { digest: item.approval?.digest, ...extra });
}

/**
 * @param {Item} item
 * @param {string | undefined} reason
 * @returns {Promise<Item>}
 */
export function reject(item, reason) {
  return post(`/v1${pathOf(item)}/reject`, { reason });
}

/**
 * @param {Item} item
 * @param {Changed} changed
 */
export function tellApproved(item, changed) {
  toast(item.state === "pending" ? "Your approval is recorded. More are needed." : "Approved.");
  changed(item);
}

export function reasonField() {
  const input = h("textarea", { name: "reason", rows: 3, autofocus: true });
  return field("Reason", input, "Optional. The agent reads it, so say what to do instead.");
}

/** @param {Item} item */
export function subject(item) {
  return h("p", "", h("strong", "", titleOf(item)), !isQuestion(item) && `, by ${item.agent}`);
}

/**
 * @param {Item} item
 * @param {Child} shown What is being approved.
 * @param {Changed} changed
 * @param {"once" | "grant" | "raise"} [scope] What is chosen at first.
 */
export function askToApprove(item, shown, changed, scope = "once") {
  let told = repeatsOf(item).join();
  const warning = h("div", "slot", repeatWarning(item));
  /** @param {FormData} data */
  async function task(data) {
    // The digest does not cover an earlier call's outcome, which may change while this is open.
    /** @type {Item} */
    const latest = await get(`/v1${pathOf(item)}`);
    if (latest.state === "pending" && repeatsOf(latest).join() !== told) {
      told = repeatsOf(latest).join();
      fill(warning, repeatWarning(latest));
      throw new Error("nothing was approved: the outcome of an identical call has just changed");
    }
    return approve(item, { grant: grantTerms(data) });
  }
  confirm({
    title: isPlan(item) ? "Approve this plan?" : "Approve this call?",
    body: [subject(item), warning, shown, !isPlan(item) && grantFields(item, scope)],
    verb: "Approve",
    task,
    after: (approved) => tellApproved(approved, changed),
  });
}

/**
 * @param {Item} item
 * @param {Changed} changed
 */
export function askToReject(item, changed) {
  const [verb, done] = isQuestion(item) ? ["Decline", "Declined."] : ["Reject", "Rejected."];
  confirm({
    title: `${verb} this ${nounOf(item)}?`,
    body: [subject(item), reasonField()],
    verb,
    look: "danger",
    task: (data) => reject(item, typed(data, "reason")),
    after: (rejected) => {
      toast(done);
      changed(rejected);
    },
  });
}

/**
 * @param {Item} item
 * @param {Changed} changed
 */
export function askToWithdraw(item, changed) {
  const warning = h("p", "quiet", "What has not been sent never will be. Nothing is undone.");
  confirm({
    title: `Withdraw this ${nounOf(item)}?`,
    body: [subject(item), warning, reasonField()],
    verb: "Withdraw",
    look: "danger",
    task: (data) => post(`/v1${pathOf(item)}/cancel`, { reason: typed(data, "reason") }),
    after: (withdrawn) => {
      toast("Withdrawn.");
      changed(withdrawn);
    },
  });
}

/** @param {Item} item */
function nounOf(item) {
  if (isPlan(item)) return "plan";
  return isQuestion(item) ? "question" : "call";
}
