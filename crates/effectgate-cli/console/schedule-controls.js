// The buttons that edit, pause, resume and cancel a schedule.

import { button, toast } from "./actions.js";
import { get, post } from "./api.js";
import { confirm } from "./dialog.js";
import { focus, h } from "./dom.js";
import { quoted } from "./fields.js";
import { askToEdit } from "./schedule-form.js";

/** @import { Schedule } from "./types.js" */

/**
 * @param {Schedule} first
 * @param {string} look The buttons' class.
 * @param {(schedule: Schedule) => void} changed
 */
export function scheduleControls(first, look, changed) {
  const path = `/v1/schedules/${first.id}`;
  let schedule = first;
  /** @type {(news: string) => (now: Schedule) => void} */
  const tell = (news) => (now) => {
    changed(now);
    toast(news);
  };

  // A list has no goal or arguments, so the schedule is read whole.
  const edit = async () => askToEdit(await get(path), tell("Saved."));

  async function toggle() {
    if (schedule.state === "paused") tell("Resumed.")(await post(`${path}/resume`));
    else tell("Paused.")(await post(`${path}/pause`));
  }

  function cancel() {
    const { name, agent } = schedule;
    const which = name ? quoted(name) : `This schedule of ${agent}`;
    confirm({
      title: "Cancel this schedule?",
      body: h("p", "", which, " will never fire again. A run that has begun goes on."),
      verb: "Cancel the schedule",
      dismiss: "Keep it",
      look: "danger",
      task: () => post(`${path}/cancel`),
      after: tell("Cancelled."),
    });
  }

  const attributes = { class: look };
  const pause = button("", toggle, attributes);
  // The second half of a double click must not undo the first.
  pause.addEventListener("click", (event) => event.detail > 1 && event.stopImmediatePropagation(), {
    capture: true,
  });
  const buttons = [button("Edit…", edit, attributes), pause, button("Cancel…", cancel, attributes)];
  const element = h("div", "buttons schedule-controls", buttons);

  /** @param {Schedule} now */
  function update(now) {
    schedule = now;
    const verb = now.state === "paused" ? "Resume" : "Pause";
    if (pause.textContent !== verb) pause.textContent = verb;
    const hasEnded = ["finished", "cancelled"].includes(now.state);
    // The focus must not go with the buttons.
    const place = element.contains(document.activeElement) && element.closest("tr, section");
    if (hasEnded && place instanceof HTMLElement) focus(place, { preventScroll: true });
    element.hidden = hasEnded;
  }
  return { element, update };
}
