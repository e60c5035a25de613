// The schedules, newest first.

import { button, toast } from "./actions.js";
import { h, slot } from "./dom.js";
import { quoted } from "./fields.js";
import { exactTime, plural, relativeTime } from "./format.js";
import { liveList } from "./live-list.js";
import { levelBadge } from "./page-tools.js";
import { scheduleControls } from "./schedule-controls.js";
import { askToCreate } from "./schedule-form.js";
import { badge, emptyState, meta, pageHead, tableRow } from "./widgets.js";

/** @import { Me, Schedule, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function schedulesPage(visit) {
  const { me, signal, navigate } = visit;
  /** @param {Schedule} schedule */
  function created({ id, replayed }) {
    toast(replayed ? "There is such a schedule already." : "Scheduled.");
    if (!signal.aborted) navigate(`/schedules/${id}`);
  }
  const create = button("New schedule…", () => askToCreate(me, created), {
    class: "button primary",
  });
  const what = h("p", "", "A schedule starts a run, or makes one call, by the clock.");
  return [
    pageHead("Schedules", "Work that nobody watches.", create),
    liveList(visit, {
      name: "schedules",
      states: ["active", "paused", "finished", "cancelled"],
      filters: ["state", "agent"],
      headings: ["Schedule", "State", "Ceiling", "Next firing", "Actions"],
      row: (/** @type {Schedule} */ schedule, changed) => row(schedule, me, changed),
      empty: emptyState("clock", "No schedules", what),
    }),
  ];
}

/** @param {Schedule} schedule */
export function timing({ at, every, cron, timezone }) {
  if (cron) return [h("code", "", cron), ` in ${timezone}`];
  return at ? ["Once, on ", exactTime(at)] : `Every ${every}`;
}

/** @param {Schedule} schedule */
export function nextFiring({ next_at, state }) {
  if (state !== "active" || !next_at) return null;
  return [exactTime(next_at), h("p", "hint", relativeTime(next_at))];
}

/** @param {Schedule} schedule */
export function runsLink({ id, fired }) {
  return fired > 0 && h("a", { href: `/runs?schedule=${id}` }, plural(fired, "run"));
}

/**
 * @param {Schedule} first
 * @param {Me} me
 * @param {() => void} changed
 */
function row(first, me, changed) {
  const [title, about, state, ceiling, next] = [slot("headline"), slot(), slot(), slot(), slot()];
  const controls = scheduleControls(first, "button subtle", (now) => {
    changed();
    update(now);
  });
  /** @param {Schedule} now */
  function update(now) {
    const { id, name, agent, tool } = now;
    const words = tool ? [`${agent} calls `, h("code", "", tool)] : `${agent} works on a goal`;
    title.show([name, tool], () => [
      h("a", { class: "title", href: `/schedules/${id}`, "data-row": true }, words),
      // An agent may have chosen it.
      name && quoted(name),
    ]);
    about.show([now.at, now.every, now.cron, now.timezone, now.fired], () =>
      meta(timing(now), me.tenants.length > 1 && now.tenant, runsLink(now)),
    );
    state.show(now.state, () => badge(now.state));
    ceiling.show(now.ceiling, () => levelBadge({ level: now.ceiling }));
    next.show([now.state, now.next_at], () => nextFiring(now));
    controls.update(now);
  }
  update(first);
  const cells = [state, ceiling, next, controls].map(({ element }) => element);
  return { element: tableRow([title.element, about.element], ...cells), update };
}
