// Builds elements. No string is ever read as markup, and each has its invisible characters shown.

import { visible } from "./visible.js";

/** @typedef {Node | string | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | EventListener>} Attributes */

/**
 * An HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes | string} [attributes] Attributes and `on...` listeners, or only the class.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

/**
 * An SVG element.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {Element} Built
 * @param {Built} element
 * @param {Attributes | string} attributes
 * @param {Child[]} children
 */
function build(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || null } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value === true) element.setAttribute(name, "");
    else if (value || value === 0 || value === "") element.setAttribute(name, String(value));
  }
  append(element, children);
  return element;
}

/**
 * @param {Element} parent
 * @param {Child} child
 */
export function append(parent, child) {
  if (Array.isArray(child)) child.forEach((each) => append(parent, each));
  else if (child) parent.append(typeof child === "string" ? visible(child) : child);
}

/**
 * Replaces what is in `parent`. If that had the focus, `parent` takes it, so the place is not lost.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const hadFocus = parent.contains(document.activeElement);
  parent.replaceChildren();
  append(parent, children);
  if (hadFocus) focus(parent, { preventScroll: true });
}

/**
 * Focuses an element that need not be a control.
 * @param {HTMLElement} element
 * @param {FocusOptions} [options]
 */
export function focus(element, options) {
  if (element.tabIndex < 0) element.tabIndex = -1;
  element.focus(options);
}

/**
 * A part of a live page. It is drawn again only when its key changes, so polling disturbs nothing.
 * @param {string} [className]
 */
export function slot(className = "slot") {
  const element = h("div", className);
  /** @type {string | undefined} */
  let drawn;
  /** @type {(key: unknown, draw: () => Child) => void} */
  const show = (key, draw) => {
    const wanted = JSON.stringify([key]);
    if (wanted !== drawn) fill(element, draw());
    drawn = wanted;
  };
  return { element, show };
}

let lastId = 0;

/** An id for tying a label to its control. */
export function uniqueId() {
  return `id-${++lastId}`;
}
