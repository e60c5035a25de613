// The only button that approves with no dialog, so it takes care that the press was meant for it.

import { button } from "./actions.js";
import { h } from "./dom.js";

const DEAF_MS = 600;

/** @type {WeakMap<Element, number>} */
const timers = new WeakMap();

/**
 * It is not `disabled`, which would lose the focus.
 * @param {Element} element
 */
function deafen(element) {
  element.setAttribute("aria-disabled", "true");
  clearTimeout(timers.get(element));
  timers.set(
    element,
    setTimeout(() => element.removeAttribute("aria-disabled"), DEAF_MS),
  );
}

/** Call it when rows move or are uncovered: a click just then is meant for what was there before. */
export function deafenApproveButtons() {
  document.querySelectorAll(".approves").forEach(deafen);
}

/**
 * @param {() => Promise<void>} approve
 * @param {() => void} ask Opens a dialog. The shortcut does this, and never presses the button.
 */
export function approveButton(approve, ask) {
  const element = button("Approve", approve, { class: "button primary approves" });
  element.addEventListener("keydown", (event) => {
    if (event.repeat && event.key !== "Tab") event.preventDefault();
  });
  deafen(element);
  return [element, h("span", { "data-key": "a", hidden: true, onclick: ask })];
}
