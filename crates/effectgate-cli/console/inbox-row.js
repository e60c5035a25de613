// One row of the inbox. Only a warning of a repeat changes its height, and so moves the rows below.

import { button, toast } from "./actions.js";
import { approveButton, deafenApproveButtons } from "./approve-button.js";
import { approve, askToApprove, askToReject, tellApproved } from "./decisions.js";
import { focus, h, slot } from "./dom.js";
import { fields, isLong, leafRows, leavesOf, quote } from "./fields.js";
import { plural, relativeTime } from "./format.js";
import { icon } from "./icons.js";
import {
  awaits,
  isPlan,
  isQuestion,
  isStale,
  isWaiting,
  pathOf,
  questionOf,
  titleOf,
} from "./items.js";
import { pushWarning } from "./push-review.js";
import { isRepeat, repeatWarning, repeatsOf } from "./repeats.js";
import { quorumSummary } from "./standing.js";
import { escaped } from "./visible.js";
import { callBadge, meta } from "./widgets.js";

/** @import { Leaf } from "./fields.js" */
/** @import { Item, Me } from "./types.js" */
/** @typedef {"call" | "question" | "plan" | "unknown"} Kind */

/** A call with more fields has to be opened before it can be approved. */
const MOST_FIELDS = 10;
const FIELDS_OF_A_LARGE_CALL = 4;
const OPEN_THE_REPEAT = "A repeat is approved only on its own page.";

/**
 * @param {Item} item
 * @returns {Kind}
 */
function kindOf(item) {
  if (isPlan(item)) return "plan";
  if (item.state === "unknown") return "unknown";
  return isQuestion(item) ? "question" : "call";
}

/**
 * Whether a row shows this field of a push. The ids of commits tell a person nothing.
 * @param {Leaf} leaf
 */
function namesPush({ path }) {
  return !/^shallow\[|\.(old|new)$/.test(path);
}

/**
 * What a row shows of an item, and whether that is all of it.
 * @param {Item} item
 */
function preview(item) {
  /** @param {string} words */
  const note = (words) => h("p", "quiet", words);
  if (isPlan(item)) return { whole: false, body: note("Open it to see every step.") };
  if (item.review?.is_push) {
    const few = leavesOf(item.arguments ?? {}).filter(namesPush);
    const shown = few.length > 0 && few.length <= MOST_FIELDS && !few.some(isLong) && leafRows(few);
    const rest = note("Open it to see the commits and changes.");
    return { whole: false, body: [pushWarning(item), shown, rest] };
  }
  if (!item.arguments)
    return { whole: false, body: note("Too large to show here. Open it to see every field.") };
  const question = questionOf(item);
  if (question) return { whole: false, body: quote(question.question) };

  const leaves = leavesOf(item.arguments);
  if (leaves.length <= MOST_FIELDS && !leaves.some(isLong)) {
    if (item.review?.confirmation === undefined) return { whole: true, body: leafRows(leaves) };
    const unseen = item.review.is_diff ? "the changes to files" : "its confirmation";
    return { whole: false, body: [leafRows(leaves), note(`Open it to see ${unseen}.`)] };
  }
  const few = leaves.filter((leaf) => !isLong(leaf)).slice(0, FIELDS_OF_A_LARGE_CALL);
  const rest = note(`Open it to see ${plural(leaves.length - few.length, "more field")}.`);
  return { whole: false, body: [few.length > 0 && leafRows(few), rest] };
}

export class InboxRow {
  #me;
  #changed;
  #whole;
  #warning = slot();
  #status = slot("item-status");
  #actions = slot("item-actions");

  /**
   * @param {Item} item
   * @param {Me} me
   * @param {() => void} changed Called when its state or its selection changes.
   */
  constructor(item, me, changed) {
    const { whole, body } = preview(item);
    this.#me = me;
    this.#changed = changed;
    this.#whole = whole;
    this.item = item;
    const label = escaped(`Select: ${titleOf(item)}`);
    this.checkbox = h("input", {
      type: "checkbox",
      "aria-label": label,
      "data-key": "x",
      onchange: changed,
    });
    this.element = h(
      "li",
      { class: "item", "data-id": item.id },
      h("label", "item-check", this.checkbox),
      this.#heading(),
      h("div", "item-body", this.#warning.element, body),
      h("div", "item-side", this.#status.element, this.#actions.element),
    );
    this.#draw();
  }

  get isSelected() {
    return this.checkbox.checked;
  }

  /** Only what the row shows whole, and is no repeat, may be approved from the inbox. */
  get mayApprove() {
    return this.#whole && !isRepeat(this.item) && awaits(this.item, this.#me);
  }

  /** @param {Item} item */
  update(item) {
    if (isStale(item, this.item)) return;
    this.item = { ...this.item, ...item };
    this.#draw();
    this.#changed();
  }

  /** The row's arguments, for a dialog to show again. */
  shown() {
    return !isPlan(this.item) && fields(this.item.arguments ?? {});
  }

  #heading() {
    const { item } = this;
    const kind = kindOf(item);
    const link = h("a", { href: pathOf(item), "data-row": true }, titleOf(item));
    const tool = !isPlan(item) && !isQuestion(item) && h("code", "", item.tool);
    const tenant = this.#me.tenants.length > 1 && item.tenant;
    const about = meta(item.agent, tenant, tool, relativeTime(item.created_at));
    return h(
      "div",
      "item-head",
      h("span", `tile ${kind}-tile`, icon(kind)),
      h("div", "", h("h2", "", link), about),
    );
  }

  #draw() {
    const { item } = this;
    const isPending = item.state === "pending";
    const quorum = isPending && quorumSummary(item.approval);
    if (!isPending && document.activeElement === this.checkbox)
      focus(this.element, { preventScroll: true });
    this.checkbox.disabled = !isPending;
    this.checkbox.checked &&= isPending;
    this.element.classList.toggle("done", !isWaiting(item));
    this.#status.show([item.state, quorum], () =>
      quorum ? h("span", "badge warn", quorum) : callBadge(item),
    );
    this.#actions.show([item.state, this.mayApprove, isRepeat(item)], () => this.#buttons());
    if (isPending && !isQuestion(item)) this.#warn();
  }

  #warn() {
    const { item } = this;
    this.#warning.show(repeatsOf(item), () => {
      if (this.element.isConnected) deafenApproveButtons();
      return repeatWarning(item, OPEN_THE_REPEAT);
    });
  }

  #buttons() {
    const { item } = this;
    /** @param {string} label */
    const open = (label) => h("a", { class: "button", href: pathOf(item) }, label);
    if (!isWaiting(item)) return null;
    if (item.state !== "pending") return open("Settle");

    /** @param {Item} decided */
    const changed = (decided) => this.update(decided);
    const verb = isQuestion(item) ? "Decline" : "Reject";
    const refuse = button(verb, () => askToReject(item, changed), { "data-key": "r" });
    if (isQuestion(item)) return [refuse, open("Answer")];
    if (isRepeat(item)) {
      const onclick = () => toast(OPEN_THE_REPEAT, "bad");
      return [refuse, open("Review"), h("span", { "data-key": "a", hidden: true, onclick })];
    }
    if (!this.mayApprove) return [refuse, open("Review")];
    const now = async () => tellApproved(await approve(item), changed);
    return [refuse, approveButton(now, () => askToApprove(item, this.shown(), changed))];
  }
}
