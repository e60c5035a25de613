// Shows what agents and services wrote: as text, set apart from the gate's words, a field to a row.

import { button } from "./actions.js";
import { append, focus, h } from "./dom.js";
import { plural } from "./format.js";
import { isObject, stringify } from "./json.js";
import { visibleLines } from "./visible.js";

/** @import { Child } from "./dom.js" */
/** @import { Json } from "./types.js" */
/** @typedef {{path: string, value: Json}} Leaf */

/** Longer text scrolls in a box of its own, and goes below the short fields. */
const LONG_TEXT = 300;
const MANY_LINES = 6;
/** A list or object with more leaves goes below its smaller neighbours. */
const MANY_LEAVES = 20;
/** More rows than this are drawn on request, so that the page stays usable. */
export const ROWS_AT_ONCE = 2000;

/** @param {string} text */
function isLongText(text) {
  return text.length > LONG_TEXT || text.split("\n").length > MANY_LINES;
}

/** @param {Leaf} leaf */
export function isLong({ path, value }) {
  return isLongText(path) || (typeof value === "string" && isLongText(value));
}

/**
 * @param {string} path
 * @param {string} key
 */
function memberPath(path, key) {
  // An odd key is quoted, so that a key "body.amount" cannot pass for the real one.
  if (!/^[A-Za-z_][\w-]*$/.test(key)) return `${path}["${key.replace(/["\\]/g, "\\$&")}"]`;
  return path ? `${path}.${key}` : key;
}

/**
 * @param {Json} value
 * @param {string} path
 * @returns {Leaf[]}
 */
function flatten(value, path) {
  /** @type {Leaf[][]} */
  let groups = [];
  if (Array.isArray(value)) {
    groups = value.map((item, index) => flatten(item, `${path}[${index}]`));
  } else if (isObject(value)) {
    groups = Object.entries(value).map(([key, member]) => flatten(member, memberPath(path, key)));
    groups.sort((a, b) => Math.max(a.length, MANY_LEAVES) - Math.max(b.length, MANY_LEAVES));
  }
  return groups.length > 0 ? groups.flat() : [{ path, value }];
}

/**
 * Every field of a value. The bulky ones come last, so that padding pushes nothing out of sight.
 * @param {Json} value
 */
export function leavesOf(value) {
  if (isObject(value) && Object.keys(value).length === 0) return [];
  const all = flatten(value, "");
  return [...all.filter((leaf) => !isLong(leaf)), ...all.filter(isLong)];
}

/**
 * A box that scrolls, by keyboard too.
 * @param {string} className
 * @param {string} label
 * @param {Child} content
 */
function scroller(className, label, content) {
  const attributes = { tabindex: 0, role: "group", "aria-label": label };
  return h("div", { class: `scroller ${className}`, ...attributes }, content);
}

/**
 * @param {string} text
 * @param {string} className
 * @param {Child} [drawn] The text, if it is to be drawn in a way of its own.
 */
export function bounded(text, className, drawn = text) {
  const element = h("bdi", className, drawn);
  if (!isLongText(text)) return element;
  const size = plural([...text].length, "character");
  return [scroller("long", `Text of ${size}`, element), h("span", "size", size)];
}

/** @param {Leaf} leaf */
function row({ path, value }) {
  const shown =
    typeof value === "string" ? bounded(value, "string") : h("span", "scalar", stringify(value));
  return h("div", "", h("dt", "", bounded(path || "value", "")), h("dd", "", shown));
}

/** @param {Leaf[]} leaves */
export function leafRows(leaves) {
  if (leaves.length === 0) return h("p", "quiet", "No fields.");
  return gradually(h("dl", "fields foreign"), leaves, row, "field");
}

/**
 * Fills `list` with a row for each item, and gives it with a button if some are left for later.
 * @template Each
 * @param {HTMLElement} list
 * @param {Each[]} items
 * @param {(item: Each) => HTMLElement} draw
 * @param {string} noun
 * @param {number} [first] How many are drawn at first.
 * @param {number} [step] How many more are drawn at each request.
 */
export function gradually(list, items, draw, noun, first = ROWS_AT_ONCE, step = ROWS_AT_ONCE) {
  append(list, items.slice(0, first).map(draw));
  if (items.length <= first) return list;

  function label() {
    const left = items.length - list.children.length;
    return `Show more: ${plural(left, noun)} ${left === 1 ? "is" : "are"} not shown`;
  }
  const more = button(label(), () => {
    const drawn = list.children.length;
    append(list, items.slice(drawn, drawn + step).map(draw));
    more.textContent = label();
    more.hidden = list.children.length === items.length;
    focus(/** @type {HTMLElement} */ (list.children[drawn]));
  });
  return [list, more];
}

/** @param {Json} value */
export function fields(value) {
  return leafRows(leavesOf(value));
}

/** @param {string} text A passage by an agent or a service. */
export function quote(text) {
  return h("blockquote", "foreign passage", bounded(text, ""));
}

/** @param {string} text Documentation by a service, whose line breaks are only layout. */
export function prose(text) {
  return h("blockquote", "foreign passage", h("bdi", "", visibleLines(text.trim())));
}

/** @param {string} text A few words by an agent or a service, within a line of the gate's. */
export function quoted(text) {
  return h("bdi", "foreign words", text);
}

/**
 * @param {string} label
 * @param {string} text Its line breaks are the gate's own.
 * @param {"foreign" | "own"} [source]
 */
export function codeBlock(label, text, source = "foreign") {
  return scroller(`code ${source}`, label, h("pre", "", visibleLines(text)));
}

/**
 * @param {string} label
 * @param {unknown} value
 */
export function jsonBlock(label, value) {
  return codeBlock(label, stringify(value, "  "));
}
