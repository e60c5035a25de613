// Small parts that every page uses.

import { Refusal } from "./api.js";
import { h, uniqueId } from "./dom.js";
import { sentence } from "./format.js";
import { icon } from "./icons.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { IconName } from "./icons.js" */
/** @typedef {"good" | "bad" | "warn" | "info" | "doubt" | "plain"} Tone */

/** @type {Record<string, Tone>} */
const TONES = {
  pending: "warn",
  waiting: "warn",
  ready: "info",
  sending: "info",
  running: "info",
  unknown: "doubt",
  paused: "doubt",
  succeeded: "good",
  approved: "good",
  active: "good",
  failed: "bad",
};

/** @param {string} state */
export function toneOf(state) {
  return TONES[state] ?? "plain";
}

/** @param {string} state Of a call, a plan, a grant, a run or a schedule. */
export function badge(state) {
  return h("span", `badge ${toneOf(state)}`, sentence(state));
}

/** @param {{state: string, possibly_effective?: boolean}} call */
export function callBadge({ state, possibly_effective }) {
  // A bare "Failed" would be taken to mean that nothing happened.
  return possibly_effective ? h("span", "badge doubt", "Failed, effect unknown") : badge(state);
}

/**
 * @param {Child} title
 * @param {Child} lead
 * @param {Child} [extra]
 */
export function pageHead(title, lead, extra) {
  const words = h("div", "", h("h1", "", title), h("div", "lead", lead));
  return h("header", "page-head", words, extra);
}

/**
 * @param {string} href
 * @param {string} label
 */
export function backLink(href, label) {
  return h("a", { class: "back", href }, icon("back"), label);
}

/**
 * @param {string} title
 * @param {Child} note Goes beside the title.
 * @param {Child[]} children
 */
export function card(title, note, ...children) {
  const head = h("div", "card-head", h("h2", "", title), note && h("div", "note", note));
  return h("section", "card", head, children);
}

/**
 * @param {Tone} tone
 * @param {Child[]} children
 */
export function callout(tone, ...children) {
  const sign = icon(tone === "good" ? "check" : "alert");
  return h("div", `callout ${tone}`, sign, h("div", "", children));
}

/**
 * @param {IconName} name
 * @param {string} title
 * @param {Child[]} children
 */
export function emptyState(name, title, ...children) {
  return h("div", "empty", h("span", "tile", icon(name)), h("h2", "", title), children);
}

export function skeleton() {
  const bars = [0, 1, 2].map(() => h("span"));
  return h("div", { class: "skeleton", role: "status" }, h("p", "unseen", "Loading"), bars);
}

/** @param {unknown} error */
export function explain(error) {
  const parts = [error instanceof Error ? error.message : String(error)];
  if (error instanceof Refusal && error.retryAfter) {
    parts.push(`try again in ${error.retryAfter} s`);
  } else if (error instanceof Refusal && error.hint) {
    parts.push(error.hint);
  }
  return parts.map(asSentence).join(" ");
}

/**
 * Gives one of the gate's messages its capital and full stop. A leading identifier stays as it is.
 * @param {string} message
 */
export function asSentence(message) {
  const capital = message.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return /[.?!]$/.test(capital) ? capital : `${capital}.`;
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function errorState(error, retry) {
  const again = h("button", { class: "button", type: "button", onclick: retry }, "Try again");
  return emptyState("alert", "This could not be loaded", h("p", "", explain(error)), again);
}

/** @param {([name: string, value: Child] | false | null | undefined | "")[]} pairs */
export function facts(...pairs) {
  const rows = pairs.map(
    (pair) => pair && h("div", "", h("dt", "", pair[0]), h("dd", "", pair[1])),
  );
  return h("dl", "facts", rows);
}

/** @param {Child[]} parts Short facts on one line. */
export function meta(...parts) {
  return h(
    "div",
    "meta",
    parts.map((part) => part && h("span", "", part)),
  );
}

/**
 * A bar that only illustrates: the numbers are always written beside it.
 * @param {number} share From 0 to 1.
 * @param {Tone} tone
 */
export function meter(share, tone) {
  const bar = h("span");
  bar.style.width = `${Math.min(Math.max(share || 0, 0), 1) * 100}%`;
  return h("div", { class: `meter ${tone}`, "aria-hidden": "true" }, bar);
}

/**
 * @param {string} label
 * @param {Child[]} children
 */
export function disclosure(label, ...children) {
  return h("details", "", h("summary", "", label), children);
}

/**
 * @param {Child} label
 * @param {HTMLElement} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  control.id = uniqueId();
  const help = hint && h("p", { class: "hint", id: `${control.id}-hint` }, hint);
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div", "field", h("label", { for: control.id }, label), control, help);
}

/**
 * @param {[value: string, label: string][]} options
 * @param {string | null} [chosen]
 * @param {Attributes} [attributes]
 */
export function select(options, chosen, attributes = {}) {
  const all = options.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text),
  );
  return h("select", attributes, all);
}

/**
 * A radio button in a box.
 * @param {Attributes} attributes
 * @param {Child} label
 * @param {Child} [hint]
 */
export function choice(attributes, label, hint) {
  const words = h("span", "", h("span", "choice-label", label), hint && h("span", "hint", hint));
  return h("label", "choice", h("input", { type: "radio", ...attributes }), words);
}

/**
 * @param {string} legend
 * @param {Child[]} choices
 */
export function choices(legend, ...choices) {
  return h("fieldset", "choices", h("legend", "", legend), choices);
}

/**
 * A table that becomes a list of cards on a phone.
 * @param {string[]} headings
 * @param {HTMLTableSectionElement} body
 * @param {string} className
 */
export function table(headings, body, className) {
  const head = h(
    "tr",
    "",
    headings.map((heading) => h("th", { scope: "col" }, heading)),
  );
  return h("table", `table ${className}`, h("thead", "", head), body);
}

/** @param {Child[]} cells */
export function tableRow(...cells) {
  return h(
    "tr",
    "",
    cells.map((cell) => h("td", "", cell)),
  );
}
