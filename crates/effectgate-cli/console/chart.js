// Calls by outcome, as stacked bars and as a table of the same numbers.

import { h, svg } from "./dom.js";
import { calendar, digits, plural, sentence } from "./format.js";
import { disclosure } from "./widgets.js";

/** @import { Outcome } from "./types.js" */
/** @typedef {{start: Date, label: string, counts: Map<string, number>}} Bucket */

const STATES = ["succeeded", "failed", "unknown", "rejected", "expired", "cancelled"];
const HOUR_MS = 3_600_000;
/** A longer period has a bar for each day. */
const MOST_HOURLY_BARS = 48;
const AXIS_LABELS = 3;

/**
 * @param {Outcome[]} outcomes
 * @param {number} hours
 */
export function outcomeChart(outcomes, hours) {
  const buckets = bucketed(outcomes, hours);
  /** @param {string} state */
  const total = (state) => sum(buckets.map(({ counts }) => counts.get(state) ?? 0));
  const legend = STATES.map((state) =>
    h("div", `outcome-${state}`, h("dt", "", sentence(state)), h("dd", "", digits(total(state)))),
  );
  const totals = STATES.map((state) => `${total(state)} ${state}`).join(", ");
  return [
    h("dl", "legend", legend),
    plot(buckets, `Calls by outcome: ${totals}.`),
    outcomes.length > 0 && disclosure("Show as a table", numbers(buckets)),
  ];
}

/** @param {Iterable<number>} values */
function sum(values) {
  return [...values].reduce((a, b) => a + b, 0);
}

/**
 * @param {Outcome[]} outcomes
 * @param {number} hours
 */
function bucketed(outcomes, hours) {
  const isHourly = hours <= MOST_HOURLY_BARS;
  /** @type {Intl.DateTimeFormatOptions} */
  const style = isHourly
    ? { weekday: "short", hour: "numeric", minute: "2-digit" }
    : { month: "short", day: "numeric" };
  /** @type {Map<number, Bucket>} */
  const buckets = new Map();
  /** @param {number} time */
  function at(time) {
    const start = new Date(time - (time % HOUR_MS));
    if (!isHourly) start.setHours(0, 0, 0, 0);
    const bucket = buckets.get(+start) ?? {
      start,
      label: calendar(start, style),
      counts: new Map(),
    };
    buckets.set(+start, bucket);
    return bucket;
  }
  for (let back = 0; back < hours; back++) at(Date.now() - back * HOUR_MS);
  for (const { hour, state, count } of outcomes) {
    const { counts } = at(Date.parse(hour));
    counts.set(state, (counts.get(state) ?? 0) + count);
  }
  return [...buckets.values()].sort((a, b) => +a.start - +b.start);
}

/**
 * A round top for the axis, whose half is whole too.
 * @param {number} highest
 */
function ceiling(highest) {
  const step = Math.max(2, 10 ** Math.floor(Math.log10(highest || 1)));
  return Math.max(1, Math.ceil(highest / step)) * step;
}

/** @param {number} share */
function percent(share) {
  return `${(share * 100).toFixed(3)}%`;
}

/**
 * It is laid out in percentages, so it fills any width and its text keeps its size.
 * @param {Bucket[]} buckets
 * @param {string} label
 */
function plot(buckets, label) {
  const top = ceiling(Math.max(...buckets.map(({ counts }) => sum(counts.values()))));
  const grid = [0, 0.5, 1].map((share) => {
    const y = percent(1 - share);
    return [
      svg("line", { x1: 0, x2: "100%", y1: y, y2: y }),
      svg("text", { x: -8, y, dy: 4, "text-anchor": "end" }, digits(top * share)),
    ];
  });
  const every = Math.ceil(buckets.length / AXIS_LABELS);
  const columns = buckets.map((bucket, index) => {
    const [left, width] = [index / buckets.length, 1 / buckets.length];
    const isLabelled = index % every === Math.floor((every - 1) / 2);
    const place = { x: percent(left + width / 2), y: "100%", dy: 20, "text-anchor": "middle" };
    return [bar(bucket, left, width, top), isLabelled && svg("text", place, bucket.label)];
  });
  return h("div", "chart", svg("svg", { role: "img", "aria-label": label }, grid, columns));
}

/**
 * @param {Bucket} bucket
 * @param {number} left
 * @param {number} width
 * @param {number} top
 */
function bar({ label, counts }, left, width, top) {
  let below = 0;
  return STATES.map((state) => {
    const count = counts.get(state);
    if (!count) return null;
    below += count;
    const across = { x: percent(left + width * 0.14), width: percent(width * 0.72) };
    const down = { y: percent(1 - below / top), height: percent(count / top) };
    const tip = svg("title", {}, `${label}: ${plural(count, "call")} ${state}`);
    return svg("rect", { class: `outcome-${state}`, rx: 1.5, ...across, ...down }, tip);
  });
}

/** @param {Bucket[]} buckets */
function numbers(buckets) {
  const head = ["Made", ...STATES].map((name) => h("th", { scope: "col" }, sentence(name)));
  const rows = buckets
    .filter(({ counts }) => counts.size > 0)
    .map(({ label, counts }) => {
      const cells = STATES.map((state) => h("td", "", digits(counts.get(state) ?? 0)));
      return h("tr", "", h("th", { scope: "row" }, label), cells);
    });
  const table = h("table", "numbers", h("thead", "", h("tr", "", head)), h("tbody", "", rows));
  return h(
    "div",
    { class: "scroller", tabindex: 0, role: "group", "aria-label": "Calls by outcome" },
    table,
  );
}
