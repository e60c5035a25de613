// One run: its task, where it stands, and all that has happened in it.

import { button, toast } from "./actions.js";
import { get } from "./api.js";
import { openDialog } from "./dialog.js";
import { focus, h, slot } from "./dom.js";
import { codeBlock, jsonBlock, quote } from "./fields.js";
import { digits, exactTime, plural, relativeTime, sentence } from "./format.js";
import { stringify } from "./json.js";
import { runTitle } from "./page-runs.js";
import { levelBadge } from "./page-tools.js";
import { poll } from "./poll.js";
import { askToCancel } from "./run-forms.js";
import { runTimeline } from "./run-timeline.js";
import {
  asSentence,
  backLink,
  badge,
  callout,
  card,
  facts,
  meta,
  meter,
  pageHead,
  toneOf,
} from "./widgets.js";

/** @import { Amount, Artifact, Json, Problem, Run, Schedule, Visit } from "./types.js" */

/** @type {Record<string, string>} */
const STANDING = {
  queued: "It waits for its agent to be started.",
  running: "It is at work.",
  waiting: "It waits for a person.",
  succeeded: "It succeeded.",
  failed: "It failed. What it had done is not undone.",
  cancelled: "It was cancelled. What it had done is not undone.",
};

/** With more than this share used, a bar changes colour. */
const HIGH = 0.8;

/** @param {Run} run */
function hasEnded({ state }) {
  return ["succeeded", "failed", "cancelled"].includes(state);
}

/** @param {Visit} visit */
export async function runPage({ id, signal }) {
  const path = `/v1/runs/${encodeURIComponent(id)}`;
  /** @type {Run} */
  let run = await get(path);
  const [state, controls, output, budget, artifacts] = [slot(), slot(), slot(), slot(), slot()];
  const standing = slot("slot stack");
  const timeline = runTimeline(path, signal);

  /** @param {Run} next */
  function draw(next) {
    // A poll's reply may arrive after that to a cancellation.
    if (hasEnded(next) || !hasEnded(run)) run = next;
    state.show(run.state, () => badge(run.state));
    standing.show([run.state, run.refusal, run.error], () => standingOf(run));
    controls.show(hasEnded(run), () => !hasEnded(run) && button("Cancel…", cancel));
    output.show(run.state, () => outputCard(run));
    budget.show([run.used, run.attempts, hasEnded(run)], () => budgetCard(run));
    artifacts.show(run.artifacts, () => artifactsCard(run.artifacts, path));
  }

  function cancel() {
    askToCancel(run, (ended) => {
      // The button is about to go, and the focus must not go with it.
      focus(standing.element, { preventScroll: true });
      draw(ended);
      if (ended.state === "cancelled") toast("Cancelled.");
      timeline.read();
    });
  }

  draw(run);
  timeline.read();
  poll(signal, async () => {
    if (hasEnded(run) && timeline.isComplete()) return;
    draw(await get(path));
    await timeline.read();
  });
  standing.element.role = "status";
  const status = card("Status", controls.element, standing.element, timeline.waiting);
  status.classList.add("status");
  return [
    backLink("/runs", "Runs"),
    pageHead(runTitle(run), byline(run), state.element),
    h(
      "div",
      "detail",
      h("div", "detail-top", status, taskCard(run, run.input), output.element),
      h("div", "detail-side", budget.element, artifacts.element, recordCard(run)),
      h("div", "detail-rest", timeline.element),
    ),
  ];
}

/** @param {Run} run */
function byline({ created_at, schedule }) {
  return meta(
    ["Started ", relativeTime(created_at)],
    schedule && ["Unattended, by ", h("a", { href: `/schedules/${schedule}` }, "a schedule")],
  );
}

/** @param {Run} run */
function standingOf({ state, refusal, error }) {
  const isSame = refusal?.code === error?.code && refusal?.message === error?.message;
  return [
    callout(toneOf(state), STANDING[state] ?? sentence(state)),
    refusal && problem("Refused, which blocks every later tool", refusal),
    error && !isSame && problem("Why it ended", error),
  ];
}

/**
 * @param {string} title
 * @param {Problem} problem Its message may quote the agent or a service.
 */
function problem(title, { code, message, hint }) {
  return [
    h("div", "card-head", h("h3", "", title), h("code", "", code)),
    quote(message),
    hint && h("p", "hint", asSentence(hint)),
  ];
}

/**
 * What a run or a schedule is to do.
 * @param {{goal: string | null, tool: string | null}} task
 * @param {Json} given The input, or the tool's arguments.
 */
export function taskCard({ goal, tool }, given) {
  const label = tool ? "Arguments" : "Input";
  const link = tool && h("a", { class: "mono", href: `/tools/${encodeURIComponent(tool)}` }, tool);
  const isEmpty = given === null || stringify(given) === "{}";
  return card(
    tool ? "Call" : "Goal",
    link,
    !tool && (goal === null ? h("p", "quiet", "It is no longer kept.") : quote(goal)),
    !isEmpty && [h("h3", "", label), jsonBlock(`The ${label.toLowerCase()}`, given)],
    isEmpty &&
      tool &&
      h("p", "quiet", given ? "No arguments." : "Its arguments are no longer kept."),
  );
}

/** @param {Run} run */
function outputCard({ output, tool }) {
  const source = tool ? "From the tool" : "Written by the agent";
  return output !== null && card("Output", source, jsonBlock("The output", output));
}

/** @param {Run} run */
function budgetCard(run) {
  const { used, budget, ceiling, deadline } = run;
  return card(
    "Budget",
    null,
    usage("Calls", used.calls, budget.calls),
    usage("Writes", used.writes, budget.writes),
    facts(
      ["Attempts", digits(run.attempts)],
      ceiling && ["Ceiling", levelBadge({ level: ceiling })],
      !hasEnded(run) && ["Deadline", relativeTime(deadline)],
    ),
  );
}

/**
 * @param {string} label
 * @param {number} used
 * @param {Amount | null} limit
 */
function usage(label, used, limit) {
  const share = used / Number(limit);
  const words = `${digits(used)}${limit === null ? ", with no limit" : ` of ${digits(limit)}`}`;
  return h(
    "div",
    "usage",
    h("div", "card-head", h("span", "quiet", label), h("span", "", words)),
    limit !== null && meter(share, share > HIGH ? "warn" : "info"),
  );
}

/**
 * @param {Artifact[]} artifacts
 * @param {string} path
 */
function artifactsCard(artifacts, path) {
  const rows = artifacts.map(({ name, sha256, size_bytes }) => {
    const attributes = { class: "button subtle", "aria-label": `Show the ${name}` };
    const show = button("Show", () => showArtifact(path, name), attributes);
    const title = meta(h("strong", "", sentence(name)), plural(size_bytes, "byte"));
    return h("li", "", h("div", "card-head", title, show), h("code", "checksum", sha256));
  });
  return rows.length > 0 && card("Artifacts", "With SHA-256", h("ul", "rows artifacts", rows));
}

/**
 * @param {string} path
 * @param {string} name
 */
async function showArtifact(path, name) {
  const value = await get(`${path}/artifacts/${encodeURIComponent(name)}`);
  const label = `The ${name}`;
  const shown = typeof value === "string" ? codeBlock(label, value) : jsonBlock(label, value);
  openDialog(label, (close) => {
    const buttons = h("div", "buttons", button("Close", close, { autofocus: true }));
    return h("div", "form", h("div", "form-body", shown), buttons);
  });
}

/** @param {Run | Schedule} record */
export function recordCard({ id, tenant, created_at }) {
  const all = facts(["Id", h("code", "", id)], ["Tenant", tenant], ["Made", exactTime(created_at)]);
  return card("Record", null, all);
}
