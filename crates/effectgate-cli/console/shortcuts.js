// Keyboard shortcuts. None decides anything: `a` and `r` only open a dialog.

import { button } from "./actions.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";

const TURNED_OFF = "effectgate.no-shortcuts";
const CHORD_MS = 1500;
const ROW = ".item, .moment, tr";

/** @type {Record<string, string>} */
const PLACES = { i: "/", h: "/history", t: "/tools", g: "/grants", r: "/runs", s: "/schedules" };

const HELP = [
  ["g i", "Go to the inbox"],
  ["g h", "Go to history"],
  ["g t", "Go to tools"],
  ["g g", "Go to grants and budgets"],
  ["g r", "Go to runs, as an admin"],
  ["g s", "Go to schedules, as an admin"],
  ["j", "Next row"],
  ["k", "Previous row"],
  ["x", "Select the row"],
  ["a", "Approve, after asking"],
  ["r", "Reject, after asking"],
  ["Ctrl Enter", "Confirm a dialog, or send a form"],
  ["/", "Search"],
  ["?", "Show this list"],
];

/** @type {Record<string, () => void>} */
const KEYS = {
  j: () => moveBy(1),
  k: () => moveBy(-1),
  x: () => press("x"),
  a: () => press("a"),
  r: () => press("r"),
  "/": () => find(document, "input[type=search]")?.focus(),
  "?": showShortcuts,
};

/**
 * @param {(path: string) => void} navigate
 * @param {AbortSignal} signal
 */
export function listenForShortcuts(navigate, signal) {
  let chordUntil = 0;
  /** @param {KeyboardEvent} event */
  function pressed(event) {
    if (!isShortcut(event)) return;
    const place = event.timeStamp < chordUntil && PLACES[event.key];
    chordUntil = !place && event.key === "g" ? event.timeStamp + CHORD_MS : 0;
    if (!place && !Object.hasOwn(KEYS, event.key)) return;
    event.preventDefault();
    if (place) navigate(place);
    else KEYS[event.key]();
  }
  document.addEventListener("keydown", pressed, { signal });
}

/** @param {KeyboardEvent} event */
function isShortcut({ ctrlKey, metaKey, altKey, target }) {
  if (ctrlKey || metaKey || altKey || localStorage.getItem(TURNED_OFF)) return false;
  const typing = "textarea, select, input:not([type=checkbox])";
  return !find(document, "dialog[open]") && !(target instanceof Element && target.matches(typing));
}

/**
 * @param {ParentNode | null | undefined} parent
 * @param {string} selector
 * @returns {HTMLElement | null}
 */
function find(parent, selector) {
  return parent?.querySelector(selector) ?? null;
}

function focusedRow() {
  return document.activeElement?.closest(ROW);
}

/** @param {number} step */
function moveBy(step) {
  const links = /** @type {HTMLElement[]} */ ([...document.querySelectorAll("[data-row]")]);
  const now = links.findIndex((link) => focusedRow()?.contains(link));
  const next = links[now < 0 ? 0 : now + step];
  next?.focus({ preventScroll: true });
  next?.closest(ROW)?.scrollIntoView({ block: "nearest" });
}

/**
 * Presses the control for a key: the selection's, or else the focused row's, or else the page's.
 * @param {string} key
 */
function press(key) {
  const scopes = [find(document, ".bulk:not([hidden])"), focusedRow(), find(document, ".decision")];
  scopes
    .map((scope) => find(scope, `[data-key="${key}"]`))
    .find(Boolean)
    ?.click();
}

export function showShortcuts() {
  const rows = HELP.map(([keys, action]) =>
    h(
      "div",
      "",
      h("dt", "", action),
      h(
        "dd",
        "",
        keys.split(" ").map((key) => h("kbd", "", key)),
      ),
    ),
  );
  const enabled = h("input", { type: "checkbox", checked: !localStorage.getItem(TURNED_OFF) });
  enabled.addEventListener("change", () => {
    if (enabled.checked) localStorage.removeItem(TURNED_OFF);
    else localStorage.setItem(TURNED_OFF, "true");
  });
  openDialog("Keyboard shortcuts", (close) => {
    const body = h(
      "div",
      "form-body",
      h("dl", "shortcuts", rows),
      h("label", "check", enabled, "Use single-key shortcuts"),
    );
    return h("div", "form", body, h("div", "buttons", button("Close", close, { autofocus: true })));
  });
}
