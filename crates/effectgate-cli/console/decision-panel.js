// The card in which a call, a question or a plan is decided, and which then says what came of it.

import { button, form, submitButton, toast, typed } from "./actions.js";
import { answerForm } from "./answer-form.js";
import { post } from "./api.js";
import { approveButton } from "./approve-button.js";
import { approve, askToApprove, askToReject, askToWithdraw, tellApproved } from "./decisions.js";
import { h, slot } from "./dom.js";
import { fields } from "./fields.js";
import { relativeTime } from "./format.js";
import { awaits, isPlan, isQuestion, pathOf, questionOf } from "./items.js";
import { isRepeat, repeatWarning, repeatsOf } from "./repeats.js";
import { quorumProgress, standing } from "./standing.js";
import { callout, card, choice, choices, field } from "./widgets.js";

/** @import { Changed } from "./decisions.js" */
/** @import { Call, Item, Me, Question } from "./types.js" */

/**
 * @param {Item} first
 * @param {Me} me
 * @param {Changed} changed
 */
export function decisionPanel(first, me, changed) {
  const [words, controls, progress] = [slot(), slot("slot stack"), slot("slot stack")];
  const warning = slot();
  const title = isQuestion(first) ? "Answer" : "Decision";
  // Progress grows as others approve, so it goes below the buttons.
  const parts = [warning, words, controls, progress].map(({ element }) => element);
  const element = card(title, null, parts);
  element.classList.add("decision");
  let isDraft = false;
  element.addEventListener("input", () => (isDraft = true));

  /** @type {Changed} */
  const decided = (item) => {
    isDraft = false;
    changed(item);
  };

  /** @param {Item} item */
  function update(item) {
    const step = [item.state, awaits(item, me)];
    const repeats = repeatsOf(item);
    warning.show(repeats, () => repeatWarning(item));
    words.show([step, item.error, item.approval?.votes], () => standing(item, me));
    progress.show([step, item.approval], () => item.state === "pending" && waitingNotes(item));
    // If someone else is quicker, what was typed stays there to be copied.
    if (isDraft && item.state !== "pending" && item.state !== "unknown") freeze(controls.element);
    else controls.show([step, asksApproval(item) && repeats], () => controlsFor(item, me, decided));
  }
  return { element, update };
}

/** @param {Item} item */
function asksApproval(item) {
  return item.state === "pending" && !isQuestion(item);
}

/** @param {HTMLElement} draft */
function freeze(draft) {
  draft.querySelectorAll("button").forEach((control) => (control.disabled = true));
}

/** @param {Item} item */
function waitingNotes({ approval }) {
  if (!approval) return null;
  return [
    quorumProgress(approval),
    approval.voided > 0 &&
      h("p", "hint", "An earlier approval stopped counting: its approver may no longer approve."),
    approval.shortfall && callout("doubt", approval.shortfall),
    h("p", "hint", "Expires ", relativeTime(approval.expires_at), "."),
  ];
}

/**
 * @param {Item} item
 * @param {Me} me
 * @param {Changed} changed
 */
function controlsFor(item, me, changed) {
  if (["ready", "running", "paused"].includes(item.state)) {
    return button("Withdraw…", () => askToWithdraw(item, changed));
  }
  if (!isPlan(item) && item.state === "unknown") return settleForm(item, changed);
  if (item.state !== "pending" || (!isPlan(item) && item.plan)) return null;

  const verb = isQuestion(item) ? "Decline…" : "Reject…";
  const refuse = button(verb, () => askToReject(item, changed), { "data-key": "r" });
  const question = !isPlan(item) && questionOf(item);
  if (question) return answerControls(item, question, refuse, changed);
  return awaits(item, me) ? approvalControls(item, refuse, changed) : refuse;
}

/**
 * @param {Item} item
 * @param {HTMLElement} refuse
 * @param {Changed} changed
 */
function approvalControls(item, refuse, changed) {
  const review = isPlan(item) ? undefined : item.review;
  const shown = () => !isPlan(item) && fields(item.arguments ?? {});
  const now = async () => tellApproved(await approve(item), changed);
  const scope = review?.may_grant ? "grant" : "raise";
  const ask = () => askToApprove(item, shown(), changed);
  // A repeat is never approved with one click.
  const accept = isRepeat(item)
    ? button("Approve…", ask, { class: "button primary", "data-key": "a" })
    : approveButton(now, ask);
  return [
    h("div", "buttons even", refuse, accept),
    (review?.may_grant || review?.may_raise) &&
      button("Approve and ask less…", () => askToApprove(item, shown(), changed, scope), {
        class: "button subtle",
      }),
  ];
}

/**
 * @param {Item} item
 * @param {Question} question
 * @param {HTMLElement} decline
 * @param {Changed} changed
 */
function answerControls(item, question, decline, changed) {
  /** @param {unknown} answer */
  async function send(answer) {
    changed(await post(`/v1${pathOf(item)}/respond`, { answer }));
    toast("Answer sent.");
  }
  return answerForm(question, send, decline);
}

/**
 * @param {Call} call
 * @param {Changed} changed
 */
function settleForm(call, changed) {
  const radio = { name: "outcome", required: true };
  const body = [
    choices(
      "What does the service show?",
      choice({ ...radio, value: "happened" }, "It happened", "The call counts as succeeded."),
      choice(
        { ...radio, value: "did_not_happen" },
        "It did not happen",
        "It counts as failed, and the agent may try again.",
      ),
    ),
    field(
      "How you know",
      h("textarea", { name: "reason", rows: 2 }),
      "Optional. It goes in the audit log.",
    ),
  ];
  /** @param {FormData} data */
  async function task(data) {
    const verdict = { outcome: data.get("outcome"), reason: typed(data, "reason") };
    changed(await post(`/v1${pathOf(call)}/resolve`, verdict));
    toast("Settled.");
  }
  return form({ body, submit: submitButton("Settle"), task });
}
