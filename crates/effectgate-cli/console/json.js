// JSON that keeps every digit. `JSON.parse` would turn 9007199254740993 into ...992.

/** @import { Json, JsonObject } from "./types.js" */

/** A piece of JSON that is shown and sent exactly as it was written. */
export class Literal {
  /** @param {string} text */
  constructor(text) {
    this.text = text;
  }

  toString() {
    return this.text;
  }
}

/**
 * Like `JSON.parse`, but a number that would not print as it was written becomes a `Literal`.
 * Objects have no prototype, so `__proto__` is a key like any other.
 * @param {string} text
 * @returns {Json}
 */
export function parse(text) {
  // The browser checks the syntax, so what follows may trust it.
  JSON.parse(text);
  const next = tokens(text);
  return readValue(next(), next);
}

/**
 * Gives a function that yields each token of valid JSON, without commas and colons.
 * @param {string} text
 */
function tokens(text) {
  const start = /["[\]{}]|[\w.+-]+/g;
  return () => {
    const found = /** @type {RegExpExecArray} */ (start.exec(text));
    if (found[0] !== '"') return found[0];
    let end = found.index + 1;
    while (text[end] !== '"') end += text[end] === "\\" ? 2 : 1;
    start.lastIndex = end + 1;
    return text.slice(found.index, end + 1);
  };
}

/**
 * @param {string} token
 * @param {() => string} next
 * @returns {Json}
 */
function readValue(token, next) {
  if (token === "[") {
    const items = [];
    for (let item = next(); item !== "]"; item = next()) items.push(readValue(item, next));
    return items;
  }
  if (token === "{") {
    const members = Object.create(null);
    for (let key = next(); key !== "}"; key = next()) {
      members[JSON.parse(key)] = readValue(next(), next);
    }
    return members;
  }
  const value = JSON.parse(token);
  return typeof value === "number" && String(value) !== token ? new Literal(token) : value;
}

/**
 * @param {unknown} value
 * @returns {value is JsonObject}
 */
export function isObject(value) {
  if (typeof value !== "object" || value === null) return false;
  return !Array.isArray(value) && !(value instanceof Literal);
}

/**
 * Like `JSON.stringify`, and writes a `Literal` as it is.
 * @param {unknown} value
 * @param {string} [indent] One level of indentation. Without it, all is on one line.
 * @param {string} [margin]
 * @returns {string}
 */
export function stringify(value, indent = "", margin = "") {
  if (value instanceof Literal) return value.text;
  const inner = margin + indent;
  /** @type {(open: string, parts: string[], close: string) => string} */
  const wrap = (open, parts, close) =>
    indent && parts.length > 0
      ? `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${margin}${close}`
      : open + parts.join(",") + close;

  if (Array.isArray(value)) {
    return wrap(
      "[",
      value.map((item) => stringify(item, indent, inner)),
      "]",
    );
  }
  if (!isObject(value)) return JSON.stringify(value);
  const colon = indent ? ": " : ":";
  const members = Object.entries(value)
    .filter(([, member]) => member !== undefined)
    .map(([key, member]) => JSON.stringify(key) + colon + stringify(member, indent, inner));
  return wrap("{", members, "}");
}
