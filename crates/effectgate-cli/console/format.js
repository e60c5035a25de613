// Times and numbers in words.

import { h } from "./dom.js";

/** @import { Amount } from "./types.js" */

/** @type {[name: string, seconds: number][]} */
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
  ["second", 1],
];

/**
 * A number with its thousands marked, and every digit kept.
 * @param {Amount} amount
 */
export function digits(amount) {
  return String(amount).replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ","));
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function plural(count, noun) {
  return `${digits(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} words Such as `used_up`. */
export function sentence(words) {
  return words.charAt(0).toUpperCase() + words.slice(1).replaceAll("_", " ");
}

/**
 * An exact length of time, in the largest unit that divides it.
 * @param {number} seconds
 */
export function duration(seconds) {
  const [name, size] = UNITS.find(([, size]) => seconds % size === 0) ?? ["second", 1];
  return plural(seconds / size, name);
}

/**
 * A date in the reader's own language and zone.
 * @param {Date} date
 * @param {Intl.DateTimeFormatOptions} [options]
 */
export function calendar(date, options = { dateStyle: "medium", timeStyle: "medium" }) {
  // Locales use narrow spaces and direction marks, which would be shown as escapes.
  return date
    .toLocaleString(undefined, options)
    .replace(/\s/g, " ")
    .replace(/\p{Cf}/gu, "");
}

/** @param {string} timestamp */
function fromNow(timestamp) {
  const ahead = (Date.parse(timestamp) - Date.now()) / 1000;
  const unit = UNITS.find(([, size]) => size >= 60 && Math.abs(ahead) >= size);
  if (!unit) return ahead > 5 ? "in under a minute" : "just now";
  const span = plural(Math.round(Math.abs(ahead) / unit[1]), unit[0]);
  return ahead > 0 ? `in ${span}` : `${span} ago`;
}

/**
 * Such as "5 minutes ago". `refreshTimes` keeps it true.
 * @param {string} timestamp
 */
export function relativeTime(timestamp) {
  const title = calendar(new Date(timestamp));
  return h("time", { class: "relative", datetime: timestamp, title }, fromNow(timestamp));
}

/** @param {string} timestamp */
export function exactTime(timestamp) {
  return h("time", { datetime: timestamp }, calendar(new Date(timestamp)));
}

export function refreshTimes() {
  for (const time of document.querySelectorAll("time.relative")) {
    const words = fromNow(time.getAttribute("datetime") ?? "");
    if (time.textContent !== words) time.textContent = words;
  }
}
