// One plan: every step with its arguments, and one decision for all of them.

import { get } from "./api.js";
import { decisionPanel } from "./decision-panel.js";
import { h, slot } from "./dom.js";
import { fields } from "./fields.js";
import { fileChanges, fileChangesOf } from "./file-changes.js";
import { digits, duration, plural, relativeTime } from "./format.js";
import { isFinal, isStale, pathOf, titleOf } from "./items.js";
import { ignoreRefusal, poll } from "./poll.js";
import { repeatWarning, repeatsOf } from "./repeats.js";
import { requestView } from "./request-view.js";
import {
  backLink,
  badge,
  callBadge,
  card,
  disclosure,
  facts,
  meta,
  meter,
  pageHead,
} from "./widgets.js";

/** @import { Amount, Call, Plan, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function planPage({ id, me, signal }) {
  const path = `/v1/plans/${encodeURIComponent(id)}`;
  /** @type {Plan} */
  let plan = await get(path);
  const [state, progress] = [slot(), slot()];
  const steps = (plan.calls ?? []).map(step);
  const panel = decisionPanel(plan, me, () => void refresh().catch(ignoreRefusal));

  function draw() {
    state.show(plan.state, () => badge(plan.state));
    progress.show([plan.done, plan.used], () => progressCard(plan));
    plan.calls?.forEach((call, index) => steps[index].update(call));
    panel.update(plan);
  }

  async function refresh() {
    /** @type {Plan} */
    const next = await get(path);
    if (!isStale(next, plan)) plan = next;
    draw();
  }

  draw();
  // A step that was being sent may outlast its plan.
  poll(signal, async () => [plan, ...(plan.calls ?? [])].every(isFinal) || refresh());
  const list = h(
    "ol",
    "steps",
    steps.map(({ element }) => element),
  );
  const byline = meta(["By ", h("strong", "", plan.agent)], relativeTime(plan.created_at));
  return [
    backLink("/", "Inbox"),
    pageHead(titleOf(plan), byline, state.element),
    h(
      "div",
      "detail",
      h(
        "div",
        "detail-top",
        card("Steps", "Arguments are written by the agent", overview(plan), list),
      ),
      h("div", "detail-side", panel.element, progress.element),
    ),
  ];
}

/**
 * How often each tool is called, so that one odd step among hundreds stands out.
 * @param {Plan} plan
 */
function overview({ calls = [] }) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const { tool } of calls) counts.set(tool, (counts.get(tool) ?? 0) + 1);
  const parts = [...counts].map(([tool, count]) => `${plural(count, "call")} to ${tool}`);
  return h("p", "summary", `${new Intl.ListFormat("en").format(parts)}.`);
}

/** @param {Call} call */
function step(call) {
  const [state, warning] = [slot(), slot()];
  const { review, request } = call;
  const element = h(
    "li",
    "",
    h(
      "div",
      "card-head",
      h("h3", "", h("a", { href: pathOf(call) }, titleOf(call))),
      state.element,
    ),
    meta(h("code", "", call.tool), review?.effect, review?.level && `level ${review.level}`),
    warning.element,
    call.arguments && fields(call.arguments),
    confirmation(call),
    request && disclosure("Exact request", requestView(request)),
  );
  /** @param {Call} now */
  function update(now) {
    state.show([now.state, now.possibly_effective], () => callBadge(now));
    warning.show(repeatsOf(now), () => repeatWarning(now));
  }
  return { element, update };
}

/** @param {Call} call */
function confirmation(call) {
  const changes = fileChangesOf(call);
  if (changes) {
    return [h("p", "note", "Changes to files, when the plan was submitted"), fileChanges(changes)];
  }
  const read = call.review?.confirmation;
  if (read === undefined) return null;
  return [h("p", "note", "Confirmation, read from the service"), fields(read)];
}

/** @param {Plan} plan */
function progressCard({ done, steps, used, budget, run, read_only }) {
  /** @type {(spent: Amount, limit: Amount | null) => string} */
  const usage = (spent, limit) => digits(spent) + (limit === null ? "" : ` of ${digits(limit)}`);
  return card(
    "Progress",
    `${digits(done)} of ${digits(steps)} done`,
    meter(done / steps, "good"),
    facts(
      ["Sent by", run === "gate" ? "The gate, on approval" : "The agent, in order"],
      read_only && ["Effect", "Reads only"],
      ["Requests", usage(used.requests, budget.requests)],
      ["Bytes out", usage(used.bytes_out, budget.bytes_out)],
      ["Bytes in", usage(used.bytes_in, budget.bytes_in)],
      budget.deadline !== null && [
        "Deadline",
        `${duration(Number(budget.deadline))} from approval`,
      ],
    ),
  );
}
