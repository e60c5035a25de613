// The dialog that makes a schedule, or changes one.

import { typed } from "./actions.js";
import { patch, post } from "./api.js";
import { confirm } from "./dialog.js";
import { h, uniqueId } from "./dom.js";
import { sentence } from "./format.js";
import { CODE, agentMenu, asTyped, jsonArea } from "./inputs.js";
import { stringify } from "./json.js";
import { goalFields, typedInput } from "./run-forms.js";
import { textField } from "./text-field.js";
import { choice, choices, field, select } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Me, Schedule } from "./types.js" */

const LEVELS = ["safe", "low", "medium", "high"];

/**
 * @param {Me} me
 * @param {(schedule: Schedule) => void} after
 */
export function askToCreate(me, after) {
  confirm({
    title: "New schedule",
    body: [field("Agent", agentMenu(me), "As whom the work is done."), allFields()],
    verb: "Create",
    task: (data) => post("/v1/schedules", { agent: data.get("agent"), ...request(data) }),
    after,
  });
}

/**
 * Only what the person has changed is sent. So an interval keeps its rhythm, and what someone else
 * has changed meanwhile stays.
 * @param {Schedule} schedule
 * @param {(schedule: Schedule) => void} after
 */
export function askToEdit(schedule, after) {
  const body = allFields(schedule);
  const before = request(new FormData(h("form", "", body)));
  /** @param {FormData} data */
  function task(data) {
    const changes = Object.entries(request(data)).filter(
      ([name, value]) => stringify(value) !== stringify(before[name] ?? null),
    );
    return patch(`/v1/schedules/${schedule.id}`, Object.fromEntries(changes));
  }
  confirm({ title: `Edit a schedule of ${schedule.agent}`, body, verb: "Save", task, after });
}

/**
 * @param {FormData} data
 * @returns {Record<string, unknown>}
 */
function request(data) {
  /** @param {string} name */
  const text = (name) => typed(data, name) ?? "";
  /** @type {Record<string, () => object>} */
  const parts = {
    every: () => ({ every: text("every") }),
    cron: () => ({ cron: text("cron"), timezone: text("timezone") }),
    at: () => ({ at: new Date(text("at")).toISOString() }),
    goal: () => ({ goal: data.get("goal"), input: typedInput(data) }),
    tool: () => ({
      tool: text("tool"),
      arguments: asTyped(text("arguments") || "{}", "the arguments are"),
    }),
  };
  const chosen = { ...parts[text("timing")](), ...parts[text("task")]() };
  return { name: data.get("name"), ceiling: text("ceiling"), ...chosen };
}

/** @param {Schedule} [schedule] */
function allFields(schedule) {
  const attributes = { name: "name", autofocus: true };
  const name = textField("Name", schedule?.name ?? "", attributes, "Optional.");
  const ceiling = select(
    LEVELS.map((level) => [level, sentence(level)]),
    schedule?.ceiling,
    { name: "ceiling" },
  );
  const limit = "The highest level that it may use.";
  return [
    h("div", "pair", name.element, field("Ceiling", ceiling, limit)),
    timingFields(schedule),
    taskFields(schedule),
  ];
}

/** @param {Schedule} [schedule] */
function timingFields(schedule) {
  const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const names = new Set(["UTC", ...Intl.supportedValuesOf("timeZone")]);
  const options = [...names].map((value) => h("option", { value }));
  const zones = h("datalist", { id: uniqueId() }, options);
  const zone = code("Time zone", "timezone", schedule?.cron ? schedule.timezone : ownZone);
  zone.control.setAttribute("list", zones.id);
  const cron = [
    code("Pattern", "cron", schedule?.cron, "Five fields, such as 0 3 * * *.").element,
    zone.element,
    zones,
  ];
  const value = schedule?.at && wallClock(schedule.at);
  const at = h("input", { name: "at", type: "datetime-local", step: 1, required: true, value });
  const chosen = (schedule?.cron && "cron") || (schedule?.at && "at") || "every";
  return oneOf("When it fires", "timing", chosen, [
    [
      "every",
      "Every…",
      code("Interval", "every", schedule?.every, "Such as 30s, 15m or 6h.").element,
    ],
    ["cron", "Cron", h("div", "pair", cron)],
    ["at", "Once", field("Time", at, `In your own zone, ${ownZone}.`)],
  ]);
}

/** @param {Schedule} [schedule] */
function taskFields(schedule) {
  const given = jsonArea(schedule?.arguments ?? {}, { name: "arguments", rows: 3 });
  const call = [
    code("Tool", "tool", schedule?.tool).element,
    field("Arguments", given, "JSON. Every digit is sent as you type it."),
  ];
  return oneOf("What it does", "task", schedule?.tool ? "tool" : "goal", [
    ["goal", "Starts a run", goalFields(schedule)],
    ["tool", "Makes one call", call],
  ]);
}

/**
 * @param {string} label
 * @param {string} name
 * @param {string | null} [value]
 * @param {string} [hint]
 */
function code(label, name, value, hint) {
  return textField(label, value ?? "", { name, required: true, ...CODE }, hint);
}

/**
 * A time as a `datetime-local` input has it, in the reader's zone.
 * @param {string} timestamp
 */
function wallClock(timestamp) {
  const time = new Date(timestamp);
  const shifted = new Date(time.getTime() - time.getTimezoneOffset() * 60_000);
  return shifted.toISOString().replace(/\.\d+Z$/, "");
}

/**
 * Radio buttons, and below them the fields of the one that is chosen.
 * @param {string} legend
 * @param {string} name
 * @param {string} chosen
 * @param {[value: string, label: string, fields: Child][]} options
 */
function oneOf(legend, name, chosen, options) {
  const groups = options.map(([, , fields]) => h("fieldset", "stack", fields));
  /** @param {string} wanted */
  function reveal(wanted) {
    // Disabled, so that a hidden field is neither required nor sent.
    groups.forEach((group, at) => (group.hidden = group.disabled = options[at][0] !== wanted));
  }
  const radios = options.map(([value, label]) =>
    choice({ name, value, checked: value === chosen, onchange: () => reveal(value) }, label),
  );
  reveal(chosen);
  return h("div", "stack", choices(legend, h("div", "abreast", radios)), groups);
}
