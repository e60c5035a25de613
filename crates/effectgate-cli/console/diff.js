// One file's unified diff. Signs and numbers have columns of their own, which its text cannot enter.

import { h } from "./dom.js";
import { bounded, gradually } from "./fields.js";

/**
 * @typedef {object} Line
 * @property {"added" | "removed" | "kept" | "remark"} kind
 * @property {string} text Without its sign.
 * @property {number} [before] Its number in the old file.
 * @property {number} [after] Its number in the new one.
 */

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)/;
const SIGNS = { added: "+", removed: "-", kept: " ", remark: " " };
const TAGS = /** @type {const} */ ({ added: "ins", removed: "del", kept: "span", remark: "span" });

/**
 * Drops nothing: what is not a line of the file is a remark, and keeps its first character.
 * @param {string[]} diff
 * @returns {Line[]}
 */
export function linesOf(diff) {
  let [before, after, isInHunk] = [0, 0, false];
  return diff.map((whole) => {
    const [sign, text] = [isInHunk && whole[0], whole.slice(1)];
    if (sign === "+") return { kind: "added", text, after: after++ };
    if (sign === "-") return { kind: "removed", text, before: before++ };
    if (sign === " ") return { kind: "kept", text, before: before++, after: after++ };
    const hunk = HUNK.exec(whole);
    if (hunk) [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    return { kind: "remark", text: whole };
  });
}

/**
 * @param {Line[]} lines
 * @param {number} first How many are drawn before any is asked for.
 */
export function diffView(lines, first) {
  return gradually(h("div", "diff foreign"), lines, row, "line", first);
}

/** @param {Line} line */
function row({ kind, text, before, after }) {
  /** @param {number | undefined} place */
  const number = (place) => h("span", { class: "number", "aria-hidden": "true" }, `${place ?? ""}`);
  return h(
    "div",
    kind,
    number(before),
    number(after),
    h("span", "sign", SIGNS[kind]),
    h(TAGS[kind], "text", bounded(text, "", withTabs(text))),
  );
}

/**
 * Tabs are drawn as arrows: a red box at every indent would teach people to overlook red boxes.
 * @param {string} text
 */
function withTabs(text) {
  return text.split(/(\t)/).map((part, index) => (index % 2 ? tab() : part));
}

function tab() {
  return h("span", "tab", document.createTextNode("\t"));
}
