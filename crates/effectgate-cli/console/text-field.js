// A field that begins with stored text, and gives back all that the person has not edited.
//
// The control holds the text itself, never escapes, which could not be told from typed letters.
// Invisible characters are marked in a copy below it, so that nothing is sent unseen.

import { h, slot } from "./dom.js";
import { quote } from "./fields.js";
import { escaped } from "./visible.js";
import { field } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */

const LINE_BREAK = /\r\n|\r|\n/g;

/**
 * @param {Child} label
 * @param {string} stored
 * @param {Attributes} attributes With `rows`, it is a text area. With `name`, the form's data has it.
 * @param {Child} [hint]
 */
export function textField(label, stored, { name, ...attributes }, hint) {
  // An input would drop the line breaks.
  const control =
    attributes.rows || /[\r\n]/.test(stored)
      ? h("textarea", { rows: 3, ...attributes })
      : h("input", { autocomplete: "off", ...attributes });
  // A text area turns every line break into "\n". A hidden input changes nothing.
  const exact = h("input", { type: "hidden", name });
  control.value = exact.value = stored;
  const untouched = control.value;
  const marked = slot();

  function draw() {
    const text = exact.value;
    const isPlain = text.split(LINE_BREAK).every((line) => escaped(line) === line);
    const note = () => h("p", "hint", "It has invisible characters, which are marked here:");
    marked.show(isPlain || text, () => !isPlain && [note(), quote(text)]);
  }
  control.addEventListener("input", () => {
    exact.value = control.value === untouched ? stored : edited(exact.value, control.value);
    draw();
  });
  draw();

  const element = field(label, control, hint);
  element.append(exact, marked.element);
  return { element, control, read: () => exact.value };
}

/**
 * Gives `shown` the line breaks that `text` has before and after the part in which the two differ.
 * @param {string} text
 * @param {string} shown What the control holds after an edit of `text`.
 */
function edited(text, shown) {
  const before = text.replace(LINE_BREAK, "\n");
  const shared = Math.min(before.length, shown.length);
  let head = 0;
  while (head < shared && before[head] === shown[head]) head++;
  let tail = 0;
  while (head + tail < shared && before.at(-1 - tail) === shown.at(-1 - tail)) tail++;

  /** @type {string[]} */
  const breaks = text.match(LINE_BREAK) ?? [];
  const usual = breaks.length > 0 && breaks.every((each) => each === "\r\n") ? "\r\n" : "\n";
  const kept = [
    ...breaks.slice(0, countBreaks(shown.slice(0, head))),
    ...Array(countBreaks(shown.slice(head, shown.length - tail))).fill(usual),
    ...breaks.slice(breaks.length - countBreaks(shown.slice(shown.length - tail))),
  ];
  let next = 0;
  return shown.replaceAll("\n", (_, at) => {
    const [own, following] = [kept[next++], shown[at + 1] === "\n" && kept[next]];
    // Side by side, these two would be read as one line break.
    return own === "\r" && following === "\n" ? "\n" : own;
  });
}

/** @param {string} shown */
function countBreaks(shown) {
  return shown.split("\n").length - 1;
}
