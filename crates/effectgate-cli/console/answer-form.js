// The form that answers an agent's question: a choice, free text, or a flat object.

import { form, submitButton } from "./actions.js";
import { h } from "./dom.js";
import { quoted } from "./fields.js";
import { Literal, stringify } from "./json.js";
import { textField } from "./text-field.js";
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
    const isRequired = required.includes(name);
    const label = [quoted(schema.title ?? name), !isRequired && h("span", "quiet", " optional")];
    return { name, ...memberInput(label, schema, isRequired) };
  });
  return {
    body: members.map(({ body }) => body),
    read: () =>
      /** @type {Json} */ (Object.fromEntries(members.map(({ name, read }) => [name, read()]))),
  };
}

/**
 * @param {Child} label
 * @param {Schema} schema
 * @param {boolean} required
 * @returns {{body: Child, read: () => Json | undefined}}
 */
function memberInput(label, schema, required) {
  const hint = hintFor(schema);
  const values = schema.enum ?? (schema.type === "boolean" ? [true, false] : null);
  if (values) {
    /** @type {[string, string][]} */
    const options = values.map((value, index) => [String(index), wordFor(value)]);
    const preset = values.findIndex((value) => stringify(value) === stringify(schema.default));
    const control = select([["", "Choose…"], ...options], String(preset), { required });
    const read = () => (control.value ? values[Number(control.value)] : undefined);
    return { body: field(label, control, hint), read };
  }
  const preset = schema.default ?? "";
  const text = typeof preset === "string" ? preset : stringify(preset);
  if (schema.type !== "integer" && schema.type !== "number") {
    // An empty field is no answer, unless the empty text is the default.
    const blank = schema.default === "" ? "" : undefined;
    const input = textField(label, text, { required: required && blank === undefined }, hint);
    return { body: input.element, read: () => input.read() || blank };
  }
  const isWhole = schema.type === "integer";
  // A phone's number pad has no minus.
  const inputmode = Number(schema.minimum) >= 0 && (isWhole ? "numeric" : "decimal");
  const pattern = isWhole ? INTEGER : NUMBER;
  const control = h("input", { value: text, required, pattern, inputmode, autocomplete: "off" });
  const read = () => (control.value ? new Literal(control.value) : undefined);
  return { body: field(label, control, hint), read };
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
