// Buttons and forms that do something, and how the person hears what came of it.

import { fill, h } from "./dom.js";
import { callout, explain } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */

const TOAST_MS = 5000;

/**
 * @param {string} message
 * @param {"good" | "bad"} [tone]
 */
export function toast(message, tone = "good") {
  const note = callout(tone, message);
  document.getElementById("toasts")?.replaceChildren(note);
  setTimeout(() => note.remove(), tone === "bad" ? 3 * TOAST_MS : TOAST_MS);
}

/** @param {string} message For screen readers alone. */
export function announce(message) {
  document.getElementById("announcer")?.replaceChildren(message);
}

/**
 * Runs a button's task, unless it is deaf or at work already.
 * @param {HTMLElement} button
 * @param {() => unknown} task
 * @param {(message: string) => void} complain
 */
async function attempt(button, task, complain) {
  if (button.matches("[aria-disabled], .busy, :disabled")) return;
  button.classList.add("busy");
  try {
    await task();
  } catch (error) {
    complain(explain(error));
  } finally {
    button.classList.remove("busy");
  }
}

/**
 * @param {Child} label
 * @param {() => unknown} task If it fails, a toast says why.
 * @param {Attributes} [attributes]
 */
export function button(label, task, attributes = {}) {
  const element = h("button", { type: "button", class: "button", ...attributes }, label);
  element.addEventListener("click", () => attempt(element, task, (why) => toast(why, "bad")));
  return element;
}

/**
 * A form that shows its failure in place, and keeps what was typed. Ctrl+Enter submits it.
 * @param {object} parts
 * @param {Child} parts.body
 * @param {HTMLButtonElement} parts.submit
 * @param {Child} [parts.other] More buttons.
 * @param {(data: FormData) => unknown} parts.task
 */
export function form({ body, submit, other, task }) {
  const failure = h("div", { class: "slot", role: "alert" });
  const buttons = h("div", "buttons", other, submit);
  const element = h("form", "form", h("div", "form-body", body), failure, buttons);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    fill(failure);
    attempt(
      submit,
      () => task(new FormData(element)),
      (why) => fill(failure, callout("bad", why)),
    );
  });
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat) element.requestSubmit();
  });
  return element;
}

/**
 * @param {string} label
 * @param {"primary" | "danger"} [look]
 */
export function submitButton(label, look = "primary") {
  return h("button", { type: "submit", class: `button ${look}` }, label);
}

/**
 * What was typed in a field, or undefined if nothing was.
 * @param {FormData} data
 * @param {string} name
 */
export function typed(data, name) {
  return String(data.get(name) ?? "").trim() || undefined;
}
