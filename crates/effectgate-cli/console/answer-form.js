// The form that answers an agent's question: a choice, free text, or a flat object.

import { form, submitButton } from "./actions.js";
import { h } from "./dom.js";
import { quoted } from "./fields.js";
import { Literal, stringify } from "./json.js";
import { escaped } from "./visible.js";
import { choice, choices, field, select } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Json, Question, Schema } from "./types.js" */
/** @typedef {{body: Child, read: (data: FormData) => Json | undefined}} Input */

/** JSON's own grammar, since the digits are sent as they were typed. */
const INTEGER = String.raw`-?(0|[1-9]\d*)`;
const NUMBER = String.raw`${INTEGER}(\.\d+)?([eE][+\-]?\d+)?`;

/**
 * @param {Question} question
 * @param {(answer: Json | undefined) => Promise<unknown>} send
 * @param {Child} other More buttons.
 */
export function answerForm(question, send, other) {
  const { body, read } = inputFor(question);
  return form({
    body,
    other,
    submit: submitButton("Send answer"),
    task: (data) => send(read(data)),
  });
}

/**
 * @param {Question} question
 * @returns {Input}
 */
function inputFor({ choices: offered, schema }) {
  if (offered) {
    const all = offered.map((text, value) =>
      choice({ name: "answer", value, required: true }, quoted(text)),
    );
    return {
      body: choices("Choose one", all),
      read: (data) => offered[Number(data.get("answer"))],
    };
  }
  if (schema) return objectInput(schema);
  const text = h("textarea", { rows: 5, required: true });
  return { body: field("Your answer", text), read: () => text.value };
}

/**
 * @param {Schema} schema
 * @returns {Input}
 */
function objectInput({ properties = {}, required = [] }) {
  const members = Object.entries(properties).map(([name, schema]) => {
    const { control, read } = controlFor(schema);
    control.required = required.includes(name);
    const label = [
      quoted(schema.title ?? name),
      !control.required && h("span", "quiet", " optional"),
    ];
    return { name, read, body: field(label, control, hintFor(schema)) };
  });
  return {
    body: members.map(({ body }) => body),
    read: () =>
      /** @type {Json} */ (Object.fromEntries(members.map(({ name, read }) => [name, read()]))),
  };
}

/**
 * @param {Schema} schema
 * @returns {{control: HTMLInputElement | HTMLSelectElement, read: () => Json | undefined}}
 */
function controlFor(schema) {
  const values = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (values) {
    /** @type {[string, string][]} */
    const options = values.map((value, index) => [String(index), wordFor(value)]);
    const preset = values.findIndex((value) => stringify(value) === stringify(schema.default));
    const control = select([["", "Choose…"], ...options], String(preset));
    return { control, read: () => (control.value ? values[Number(control.value)] : undefined) };
  }
  // A default is the agent's text, and must not smuggle anything unseen into the person's answer.
  const control = h("input", { value: escaped(String(schema.default ?? "")), autocomplete: "off" });
  if (schema.type !== "integer" && schema.type !== "number") {
    return { control, read: () => control.value || undefined };
  }
  control.pattern = schema.type === "integer" ? INTEGER : NUMBER;
  // A phone's number pad has no minus.
  if (Number(schema.minimum) >= 0)
    control.inputMode = schema.type === "integer" ? "numeric" : "decimal";
  return { control, read: () => (control.value ? new Literal(control.value) : undefined) };
}

/** @param {Json} value */
function wordFor(value) {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  return escaped(String(value));
}

/** @param {Schema} schema */
function hintFor({ type, description, minimum, maximum, minLength, maxLength }) {
  const rules = [
    type === "integer" && "A whole number.",
    type === "number" && "A number.",
    minimum !== undefined && `At least ${minimum}.`,
    maximum !== undefined && `At most ${maximum}.`,
    minLength !== undefined && `At least ${minLength} characters.`,
    maxLength !== undefined && `At most ${maxLength} characters.`,
  ];
  const limits = rules.filter(Boolean).join(" ");
  return description ? [quoted(description), " ", limits] : limits;
}
