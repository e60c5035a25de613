// One call or question: all that a person needs in order to decide it.

import { get } from "./api.js";
import { similarCard, timelineCard } from "./call-past.js";
import { decisionPanel } from "./decision-panel.js";
import { h, slot } from "./dom.js";
import { codeBlock, fields, jsonBlock, leafRows, leavesOf, quote } from "./fields.js";
import { fileChanges, fileChangesOf } from "./file-changes.js";
import { exactTime, plural, relativeTime, sentence } from "./format.js";
import { isFinal, isQuestion, isStale, questionOf, titleOf } from "./items.js";
import { isObject, stringify } from "./json.js";
import { ignoreRefusal, poll } from "./poll.js";
import { pushArguments, pushReview, pushReviewOf, pushWarning } from "./push-review.js";
import { requestView } from "./request-view.js";
import { asSentence, backLink, callBadge, callout, card, facts, meta, pageHead } from "./widgets.js";

/** @import { Call, JsonObject, Me, Past, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function callPage({ id, me, signal }) {
  const path = `/v1/calls/${encodeURIComponent(id)}`;
  /** @type {[Call, Past]} */
  const [first, past] = await Promise.all([get(path), get(`${path}/history`)]);
  let call = first;
  const [state, summary, result, timeline] = [slot(), slot("slot summary"), slot(), slot()];
  const panel = decisionPanel(call, me, () => void refresh().catch(ignoreRefusal));

  /** @param {Past} past */
  function draw({ timeline: moments }) {
    state.show([call.state, call.possibly_effective], () => callBadge(call));
    summary.show(call.review?.summary, () => call.review?.summary);
    result.show([call.state, Boolean(call.result)], () => resultCard(call));
    timeline.show(moments.length, () => timelineCard(moments));
    panel.update(call);
  }

  async function refresh() {
    /** @type {Call} */
    const next = await get(path);
    // Read second, so that it is never behind a call that has ended.
    const past = await get(`${path}/history`);
    if (!isStale(next, call)) call = next;
    draw(past);
  }

  draw(past);
  poll(signal, async () => isFinal(call) || refresh());
  const details = [
    requestCard(call),
    !isQuestion(call) && similarCard(past.similar),
    recordCard(call),
  ];
  return [
    call.plan
      ? backLink(`/plans/${call.plan.id}`, `Step ${call.plan.step} of a plan`)
      : backLink("/", "Inbox"),
    pageHead(titleOf(call), byline(call, me), state.element),
    h(
      "div",
      "detail",
      h(
        "div",
        "detail-top",
        proposalCard(call, summary.element),
        confirmationCard(call),
        isQuestion(call) && panel.element,
        result.element,
      ),
      h(
        "div",
        "detail-side",
        !isQuestion(call) && panel.element,
        reasonCard(call),
        timeline.element,
      ),
      h("div", "detail-rest", details),
    ),
  ];
}

/**
 * @param {Call} call
 * @param {Me} me
 */
function byline(call, me) {
  const tool = h(
    "a",
    { class: "mono", href: `/tools/${encodeURIComponent(call.tool)}` },
    call.tool,
  );
  return meta(
    ["By ", h("strong", "", call.agent)],
    !isQuestion(call) && tool,
    relativeTime(call.created_at),
    call.run &&
      (me.admin ? h("a", { href: `/runs/${call.run}` }, "Part of a run") : "Part of a run"),
    call.follows && h("a", { href: `/calls/${call.follows}` }, "What came before"),
    call.followed_by && h("a", { href: `/calls/${call.followed_by}` }, "What followed"),
  );
}

/**
 * @param {Call} call
 * @param {HTMLElement} summary It follows the call's state.
 */
function proposalCard(call, summary) {
  const question = questionOf(call);
  const author = call.follows ? "an MCP server" : "the agent";
  if (question) return card("Question", `Written by ${author}`, quote(question.question));
  if (!call.arguments) {
    return card(
      "What it does",
      null,
      summary,
      h("p", "quiet", "Its arguments are no longer kept."),
    );
  }
  const leaves = leavesOf(call.arguments);
  const note = h("div", "note", `${plural(leaves.length, "field")}, written by the agent`);
  const head = h("div", "card-head", h("h3", "", "Arguments"), note);
  const rows = pushReviewOf(call) ? pushArguments(leaves) : leafRows(leaves);
  return card("What it does", "In the gate's words", summary, pushWarning(call), head, rows);
}

/** @param {Call} call */
function confirmationCard(call) {
  const push = pushReviewOf(call);
  if (push) {
    return card("Commits and changes", "Read when the push was held", pushReview(push, call));
  }
  const changes = fileChangesOf(call);
  if (changes) {
    return card("Changes to files", "Compared when the call was held", fileChanges(changes));
  }
  const { review } = call;
  if (review?.confirmation === undefined) return null;
  return card(
    "Confirmation",
    "Read from the service when the call was held",
    fields(review.confirmation),
  );
}

/** @param {Call} call */
function requestCard({ request, review }) {
  if (!request) return null;
  const pack =
    "The body is git's commands for the refs, in base64. Unless the push only deletes, its pack " +
    "of commits and files follows that body. The pack is not shown here.";
  const hint = review?.is_push && h("p", "hint", pack);
  return card("Exact request", "Without its credential", requestView(request), hint);
}

/** @param {Call} call */
function resultCard(call) {
  const { result } = call;
  if (!result) return null;
  if (isQuestion(call)) return card("The answer given", null, fields(result.body));
  return card(
    "Result",
    result.status ? `HTTP ${result.status}, from the service` : "From the tool",
    result.note && callout("info", result.note),
    result.body === null ? h("p", "quiet", "No body.") : jsonBlock("The result", result.body),
  );
}

/** @param {Call} call */
function reasonCard(call) {
  const { review, approval } = call;
  if (!review || !approval || isQuestion(call)) return null;
  return card(
    "Why it was held",
    null,
    review.why && h("p", "", asSentence(review.why.replace(/^rule \d+$/, "$& of the policy asks"))),
    isObject(review.rule) && codeBlock("The rule", ruleText(review.rule), "own"),
    facts(
      review.level && ["Level", sentence(review.level)],
      review.effect && ["Effect", sentence(review.effect)],
    ),
  );
}

/**
 * A rule much as the configuration has it, a key to a line.
 * @param {JsonObject} rule
 */
function ruleText(rule) {
  return Object.entries(rule)
    .filter(([, value]) => value !== null)
    .map(([key, value]) => `${key}: ${typeof value === "string" ? value : stringify(value)}`)
    .join("\n");
}

/** @param {Call} call */
function recordCard(call) {
  const all = facts(
    ["Id", h("code", "", call.id)],
    ["Tenant", call.tenant],
    ["Made", exactTime(call.created_at)],
    call.approval && ["Digest", h("code", "", call.approval.digest)],
  );
  const hint = "The id goes to the service as the idempotency key, so look for it there.";
  return card("Record", null, all, call.state === "unknown" && h("p", "hint", hint));
}
