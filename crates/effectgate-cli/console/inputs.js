// Inputs that several pages have.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { Literal, parse, stringify } from "./json.js";
import { escaped } from "./visible.js";
import { field, select } from "./widgets.js";

/** @import { Attributes } from "./dom.js" */
/** @import { Json, Me } from "./types.js" */

export const CODE = {
  class: "mono",
  autocapitalize: "off",
  autocomplete: "off",
  spellcheck: "false",
};

/**
 * Invisible characters are written as JSON's own escapes, which are read back as the same value.
 * @param {Json} value
 * @param {Attributes} attributes
 */
export function jsonArea(value, attributes) {
  const area = h("textarea", { ...CODE, ...attributes });
  area.value = stringify(value, "  ").split("\n").map(escaped).join("\n");
  return area;
}

/**
 * The gate gets the very text, so it judges it as it would an agent's.
 * @param {string} text
 * @param {string} subject Begins the complaint, as in "the input is".
 */
export function asTyped(text, subject) {
  try {
    parse(text);
  } catch (cause) {
    throw new Error(`${subject} not JSON: ${/** @type {Error} */ (cause).message}`, { cause });
  }
  return new Literal(text);
}

/** @param {Me} me */
export function agentNames(me) {
  return [...new Set(me.agents.map(({ name }) => name))];
}

/**
 * Nothing is chosen at first, so that work is never started as an agent that nobody picked.
 * @param {Me} me
 */
export function agentMenu(me) {
  /** @type {[string, string][]} */
  const options = agentNames(me).map((name) => [name, name]);
  const attributes = { name: "agent", required: true, autofocus: true };
  return select([["", "Choose…"], ...options], "", attributes);
}

/**
 * A menu for one of the address's filters.
 * @param {URLSearchParams} query
 * @param {string} name
 * @param {string[]} values
 * @param {(value: string) => string} [label]
 */
export function filterMenu(query, name, values, label = String) {
  const chosen = query.get(name);
  // The address may name one that is no longer configured.
  const all = [...new Set(chosen ? [...values, chosen] : values)];
  /** @type {[string, string][]} */
  const options = all.map((value) => [value, label(value)]);
  return field(sentence(name), select([["", "All"], ...options], chosen, { name }));
}
