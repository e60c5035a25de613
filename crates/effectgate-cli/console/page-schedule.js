// One schedule: what it starts, when, and how that has gone.

import { get } from "./api.js";
import { h, slot } from "./dom.js";
import { quoted } from "./fields.js";
import { plural } from "./format.js";
import { recordCard, taskCard } from "./page-run.js";
import { nextFiring, runsLink, timing } from "./page-schedules.js";
import { levelBadge } from "./page-tools.js";
import { follow } from "./poll.js";
import { scheduleControls } from "./schedule-controls.js";
import { backLink, badge, card, facts, meta, pageHead } from "./widgets.js";

/** @import { Schedule, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function schedulePage({ id, signal }) {
  /** @returns {Promise<Schedule>} */
  const read = () => get(`/v1/schedules/${encodeURIComponent(id)}`);
  const first = await read();
  const [lead, state, when, task, runs] = [slot(), slot(), slot(), slot(), slot()];
  const changed = follow(signal, read, draw);
  const controls = scheduleControls(first, "button", (now) => {
    changed();
    draw(now);
  });

  /** @param {Schedule} now */
  function draw(now) {
    const { name, goal, tool } = now;
    const given = tool ? now.arguments : now.input;
    lead.show(name, () => meta(name && quoted(name), ["By ", h("strong", "", now.created_by)]));
    state.show(now.state, () => badge(now.state));
    when.show(
      [now.state, now.at, now.every, now.cron, now.timezone, now.next_at, now.ceiling],
      () => terms(now),
    );
    task.show([goal, tool, given], () => taskCard(now, given));
    runs.show([now.fired, now.skipped, now.last_run], () => runsCard(now));
    controls.update(now);
  }

  draw(first);
  return [
    backLink("/schedules", "Schedules"),
    pageHead(`A schedule of ${first.agent}`, lead.element, state.element),
    h(
      "div",
      "detail",
      h("div", "detail-top", card("Terms", null, when.element, controls.element), task.element),
      h("div", "detail-side", runs.element, recordCard(first)),
    ),
  ];
}

/** @param {Schedule} schedule */
function terms(schedule) {
  const limit = h("p", "hint", "A call that needs a higher level, or a person, blocks the run.");
  return facts(
    ["Fires", timing(schedule)],
    ["Next firing", nextFiring(schedule) ?? "None"],
    ["Ceiling", [levelBadge({ level: schedule.ceiling }), limit]],
  );
}

/** @param {Schedule} schedule */
function runsCard(schedule) {
  const { last_run, skipped } = schedule;
  if (!last_run) return card("Runs", null, h("p", "quiet", "It has not fired."));
  return card(
    "Runs",
    h("a", { href: `/runs/${last_run}` }, "The latest run"),
    facts(
      ["Started", runsLink(schedule)],
      skipped > 0 && ["Skipped", `${plural(skipped, "firing")}, as a run had not ended`],
    ),
  );
}
