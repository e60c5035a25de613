// Deciding the selected rows of the inbox at once.

import { button, toast, typed } from "./actions.js";
import { deafenApproveButtons } from "./approve-button.js";
import { approve, reasonField, reject, subject } from "./decisions.js";
import { confirm, openDialog } from "./dialog.js";
import { focus, h } from "./dom.js";
import { plural } from "./format.js";
import { isRepeat, repeatWarning } from "./repeats.js";
import { callout, disclosure, explain } from "./widgets.js";

/** @import { InboxRow } from "./inbox-row.js" */
/** @import { Item } from "./types.js" */

/**
 * The bar that floats over the inbox while rows are selected.
 * @param {() => InboxRow[]} selected
 * @param {() => void} clear
 */
export function bulkBar(selected, clear) {
  const count = h("strong");
  const approveAll = button("Approve…", () => askToApproveAll(selected()), {
    class: "button primary",
    "data-key": "a",
  });
  const element = h(
    "section",
    { class: "bulk", "aria-label": "Selection", hidden: true },
    count,
    button("Clear", clear, { class: "button subtle" }),
    button("Reject…", () => askToRejectAll(selected()), { "data-key": "r" }),
    approveAll,
  );
  function update() {
    const rows = selected();
    const words = `${rows.length} selected`;
    if (count.textContent !== words) count.textContent = words;
    if (!element.hidden && rows.length === 0) deafenApproveButtons();
    element.hidden = rows.length === 0;
    // With only repeats selected, the button says why it approves none.
    approveAll.disabled = !rows.some((row) => row.mayApprove || isRepeat(row.item));
  }
  return { element, update };
}

/** @param {InboxRow[]} selected */
function askToApproveAll(selected) {
  const rows = selected.filter((row) => row.mayApprove);
  const repeats = selected.map((row) => row.item).filter(isRepeat);
  if (rows.length === 0) return sayNoneIsApproved(repeats);
  const left = selected.length - rows.length - repeats.length;
  const why =
    "Plans, questions, pushes, large calls and those with a confirmation or a diff have to be " +
    "opened, and nobody approves twice.";
  confirm({
    title: `Approve ${plural(rows.length, "call")}?`,
    body: [
      repeats.length > 0 && leftOut(repeats),
      left > 0 && callout("info", `This leaves out ${left} of the selected. ${why}`),
      list(rows.map((row) => h("li", "stack", subject(row.item), row.shown()))),
    ],
    verb: `Approve ${plural(rows.length, "call")}`,
    task: (_, isOpen) => decideEach(rows, approveUnlessRepeat, isOpen),
    after: (tally) => report("Approved", rows, tally),
  });
}

/** @param {Item[]} repeats */
function leftOut(repeats) {
  const words = `This leaves out ${plural(repeats.length, "repeat")}. Open each to approve it.`;
  const warnings = repeats.map((item) => repeatWarning(item));
  return [callout("warn", words), disclosure("The earlier calls", h("div", "stack", warnings))];
}

/** @param {Item[]} repeats */
function sayNoneIsApproved(repeats) {
  openDialog("None of these can be approved here", (close) => {
    const buttons = h("div", "buttons", button("Close", close, { autofocus: true }));
    return h("div", "form", h("div", "form-body", leftOut(repeats)), buttons);
  });
}

/** @param {Item} item It may have become a repeat since the dialog opened. */
async function approveUnlessRepeat(item) {
  if (isRepeat(item)) throw new Error("a call that has become a repeat was left out");
  return approve(item);
}

/** @param {InboxRow[]} rows */
function askToRejectAll(rows) {
  confirm({
    title: `Reject ${plural(rows.length, "item")}?`,
    body: [reasonField(), list(rows.map((row) => h("li", "", subject(row.item))))],
    verb: `Reject ${plural(rows.length, "item")}`,
    look: "danger",
    task: (data, isOpen) => decideEach(rows, (item) => reject(item, typed(data, "reason")), isOpen),
    after: (tally) => report("Rejected", rows, tally),
  });
}

/** @param {HTMLElement[]} items It takes the focus, so that the keyboard can scroll it. */
function list(items) {
  return h("ul", { class: "rows", tabindex: 0, "aria-label": "Selected" }, items);
}

/**
 * One at a time, since calls are sent in the order of their approval. Closing the dialog stops it.
 * Rows that were not decided stay selected.
 * @param {InboxRow[]} rows
 * @param {(item: Item) => Promise<Item>} decide
 * @param {() => boolean} isOpen
 */
async function decideEach(rows, decide, isOpen) {
  const tally = { done: 0, failure: "" };
  for (const row of rows) {
    if (!isOpen()) break;
    try {
      const decided = await decide(row.item);
      row.checkbox.checked = false;
      row.update(decided);
      tally.done++;
    } catch (error) {
      tally.failure ||= explain(error);
    }
  }
  return tally;
}

/**
 * @param {string} verb
 * @param {InboxRow[]} rows
 * @param {{done: number, failure: string}} tally
 */
function report(verb, rows, { done, failure }) {
  if (done === rows.length) toast(`${verb} ${done}.`);
  else toast(`${verb} ${done} of ${rows.length}. ${failure}`, "bad");
  focus(rows[0].element, { preventScroll: true });
}
