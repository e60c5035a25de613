// The dialogs that start and cancel a run.

import { typed } from "./actions.js";
import { post } from "./api.js";
import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { agentMenu, asTyped, jsonArea } from "./inputs.js";
import { textField } from "./text-field.js";
import { disclosure, field, select } from "./widgets.js";

/** @import { Me, Run, Schedule } from "./types.js" */

/** @type {[seconds: string, label: string][]} */
const DEADLINES = [
  ["", "The agent's own"],
  ["900", "15 minutes"],
  ["3600", "1 hour"],
  ["28800", "8 hours"],
  ["86400", "1 day"],
  ["604800", "7 days"],
];

/** @param {Schedule} [schedule] What they hold at first. */
export function goalFields(schedule) {
  const goal = textField("Goal", schedule?.goal ?? "", { name: "goal", rows: 3, required: true });
  const input = jsonArea(schedule?.input ?? {}, { name: "input", rows: 3 });
  return [goal.element, field("Input", input, "JSON. Every digit is sent as you type it.")];
}

/** @param {FormData} data */
export function typedInput(data) {
  return asTyped(typed(data, "input") ?? "{}", "the input is");
}

/**
 * @param {Me} me
 * @param {(run: Run) => void} after
 */
export function askToStart(me, after) {
  // One key for the dialog: if a reply is lost, pressing again starts no second run.
  const key = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  /** @param {string} name */
  const count = (name) => h("input", { name, type: "number", min: 0, max: 1e9 });
  const limits = h(
    "div",
    "limits",
    field("Most calls", count("calls")),
    field("Most writes", count("writes")),
    field("Deadline", select(DEADLINES, "", { name: "deadline" })),
  );
  /** @param {FormData} data */
  function task(data) {
    /** @param {string} name */
    const number = (name) => (typed(data, name) ? Number(data.get(name)) : undefined);
    return post("/v1/runs", {
      agent: data.get("agent"),
      goal: data.get("goal"),
      input: typedInput(data),
      deadline: number("deadline"),
      budget: { calls: number("calls"), writes: number("writes") },
      idempotency_key: key,
    });
  }
  const body = [
    field("Agent", agentMenu(me), "One that has a runtime."),
    goalFields(),
    disclosure("Limits, in place of the agent's own", limits),
  ];
  confirm({ title: "Start a run", body, verb: "Start", task, after });
}

/**
 * @param {Run} run
 * @param {(run: Run) => void} after
 */
export function askToCancel({ id, agent }, after) {
  const effect = `${agent} is told to stop, and its unsent calls are withdrawn. Nothing is undone.`;
  confirm({
    title: "Cancel this run?",
    body: [
      h("p", "", effect),
      field("Reason", h("textarea", { name: "reason", rows: 2 }), "Optional."),
    ],
    verb: "Cancel the run",
    dismiss: "Keep it",
    look: "danger",
    task: (data) => post(`/v1/runs/${id}/cancel`, { reason: typed(data, "reason") }),
    after,
  });
}
