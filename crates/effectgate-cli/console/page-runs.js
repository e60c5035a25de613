// The runs, newest first.

import { button } from "./actions.js";
import { h, slot } from "./dom.js";
import { plural, relativeTime } from "./format.js";
import { liveList } from "./live-list.js";
import { askToStart } from "./run-forms.js";
import { backLink, badge, emptyState, meta, pageHead, tableRow } from "./widgets.js";

/** @import { Me, Run, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function runsPage(visit) {
  const { me, query, signal, navigate } = visit;
  const schedule = query.get("schedule");
  /** @param {Run} run */
  const started = (run) => signal.aborted || navigate(`/runs/${run.id}`);
  const start = button("Start a run…", () => askToStart(me, started), { class: "button primary" });
  const how = h("p", "", "Start one here, or let a schedule do it.");
  return [
    schedule && backLink(`/schedules/${encodeURIComponent(schedule)}`, "The schedule"),
    schedule
      ? pageHead("Runs of a schedule", "One for each time that it has fired.")
      : pageHead("Runs", "Tasks that the gate sees through.", start),
    liveList(visit, {
      name: "runs",
      states: ["queued", "running", "waiting", "succeeded", "failed", "cancelled"],
      filters: ["state", "agent", "schedule"],
      headings: ["Run", "State", "Used", "Started"],
      row: (/** @type {Run} */ run) => row(run, me),
      empty: emptyState("run", "No runs yet", how),
    }),
  ];
}

/** @param {Run} run */
export function runTitle({ agent, tool }) {
  return tool ? `A call by ${agent}` : `A run of ${agent}`;
}

/**
 * @param {Run} first
 * @param {Me} me
 */
function row(first, me) {
  const [state, used] = [slot(), slot()];
  const link = h(
    "a",
    { class: "title", href: `/runs/${first.id}`, "data-row": true },
    runTitle(first),
  );
  const about = meta(
    // An id begins with the time, so it is the end that tells two apart.
    h("code", "", `…${first.id.slice(-8)}`),
    first.tool && h("code", "", first.tool),
    me.tenants.length > 1 && first.tenant,
    first.schedule && h("a", { href: `/schedules/${first.schedule}` }, "Scheduled"),
  );
  /** @param {Run} run */
  function update(run) {
    const code = (run.refusal ?? run.error)?.code;
    const isTold = code && run.state !== "cancelled";
    state.show([run.state, code], () => [badge(run.state), isTold && h("code", "why", code)]);
    used.show([run.used, run.attempts], () =>
      meta(plural(run.used.calls, "call"), run.attempts > 1 && plural(run.attempts, "attempt")),
    );
  }
  update(first);
  const made = relativeTime(first.created_at);
  return { element: tableRow([link, about], state.element, used.element, made), update };
}
