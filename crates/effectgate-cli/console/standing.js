// Where a call or a plan stands, in the gate's words.

import { h } from "./dom.js";
import { quote } from "./fields.js";
import { awaits, isPlan, isQuestion } from "./items.js";
import { callout, meter, toneOf } from "./widgets.js";

/** @import { Approval, Item, Me, Quorum, Resolution, Vote } from "./types.js" */

/** @type {Record<string, string>} */
const CALL = {
  ready: "Approved, and waiting to be sent.",
  sending: "It is being sent.",
  unknown: "It was sent, and may or may not have had its effect. The gate will not send it again.",
  succeeded: "It was sent, and succeeded.",
  failed: "It failed.",
  rejected: "It was rejected. Nothing was sent.",
  expired: "Its time ran out. Nothing was sent.",
  cancelled: "It was withdrawn. Nothing was sent.",
};

const POSSIBLY_EFFECTIVE =
  "It failed, but may have had its effect. Check the service before you let it be repeated.";

/** @type {Record<string, string>} */
const QUESTION = {
  succeeded: "It has been answered.",
  rejected: "It was declined.",
  expired: "Nobody answered in time.",
  cancelled: "It was withdrawn.",
};

/** @type {Record<string, string>} */
const PLAN = {
  running: "Approved. Its steps go out one at a time.",
  paused: "A step's outcome is unknown. The rest wait until that step is settled.",
  succeeded: "Every step succeeded.",
  failed: "It failed. Steps that had succeeded are not undone.",
  rejected: "It was rejected. No further step is sent.",
  expired: "Its time ran out. No further step is sent.",
  cancelled: "It was withdrawn. No further step is sent.",
};

/** @type {Record<string, string>} */
const EVIDENCE = {
  lookup: "A lookup found its effect.",
  state_observed: "The resource is as the call would leave it.",
  absence: "A lookup found no trace of it, which is an inference.",
};

/** @type {Record<string, string>} */
const VIA = {
  console: "in the console",
  rest: "over REST",
  terminal: "at a terminal",
  script: "by a script",
  library: "through the library",
};

/**
 * Such as "ops, in the console".
 * @param {Vote} vote
 */
export function voter({ by, via }) {
  return via ? `${by}, ${VIA[via] ?? via}` : by;
}

/**
 * @param {Item} item
 * @param {Me} me
 */
export function standing(item, me) {
  if (item.state === "pending") return h("p", "quiet", whilePending(item, me));
  const resolution = isPlan(item) ? undefined : item.resolution;
  const inDoubt = !isPlan(item) && item.possibly_effective;
  const usual = inDoubt ? POSSIBLY_EFFECTIVE : wordsFor(item)[item.state];
  const words = resolution ? settled(resolution) : usual;
  // An error may quote the service, or the agent's reason for withdrawing.
  const detail = resolution ? resolution.reason : item.error?.message;
  const votes = item.approval?.votes ?? [];
  return h(
    "div",
    "stack",
    callout(inDoubt ? "doubt" : toneOf(item.state), words ?? item.state),
    detail && quote(detail),
    votes.length > 0 && h("p", "hint", `Decided by ${votes.map(voter).join("; ")}.`),
  );
}

/** @param {Item} item */
function wordsFor(item) {
  if (isPlan(item)) return PLAN;
  return isQuestion(item) ? QUESTION : CALL;
}

/**
 * @param {Item} item
 * @param {Me} me
 */
function whilePending(item, me) {
  if (isQuestion(item)) return "The agent reads your answer. The first one given counts.";
  if (!isPlan(item) && item.plan) return "This is a step of a plan, and is decided with it.";
  if (!awaits(item, me)) return "You have approved. It waits for other approvers.";
  if (isPlan(item)) return "One approval covers exactly these requests, in this order.";
  return "Nothing has been sent. If approved, exactly this request is sent, once.";
}

/** @param {Resolution} resolution */
function settled({ outcome, evidence, by, via }) {
  const verdict = outcome === "happened" ? "It happened." : "It did not happen.";
  return `${verdict} ${EVIDENCE[evidence] ?? `Settled by ${voter({ by, via })}.`}`;
}

/**
 * @param {Quorum} quorum
 * @param {Approval} approval
 */
function counted({ from }, { votes }) {
  return votes.filter(({ by }) => !from || from.includes(by));
}

/**
 * Such as "1 of 2 approvals", for the quorum that lacks the most.
 * @param {Approval | null} approval
 */
export function quorumSummary(approval) {
  if (!approval?.quorums?.length) return null;
  const [{ given, count }] = approval.quorums
    .map((quorum) => ({ given: counted(quorum, approval).length, count: quorum.count }))
    .sort((a, b) => b.count - b.given - (a.count - a.given));
  return `${given} of ${count} approvals${approval.shortfall ? ", too few approvers" : ""}`;
}

/** @param {Approval} approval */
export function quorumProgress(approval) {
  return (approval.quorums ?? []).map((quorum) => {
    const names = counted(quorum, approval).map(voter);
    return h(
      "div",
      "quorum",
      h("strong", "", `${Math.min(names.length, quorum.count)} of ${quorum.count} approvals`),
      meter(names.length / quorum.count, "good"),
      h(
        "p",
        "hint",
        quorum.from ? `From ${quorum.from.join(", ")}.` : "From any approvers.",
        names.length > 0 && ` Approved by ${names.join("; ")}.`,
      ),
    );
  });
}
