// Changed files with their diffs, as a publication and a push both show them.

import { diffView, linesOf } from "./diff.js";
import { h } from "./dom.js";
import { quoted } from "./fields.js";
import { digits, plural } from "./format.js";
import { badge, callout, meta } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { ChangedFile } from "./types.js" */

const NO_LINES = {
  added: "The file is empty.",
  modified: "Its text is the same.",
  deleted: "The file was empty.",
};

/**
 * How many items of each list are drawn at first. If they are too many for one go, each list has
 * its share, so that none hides another.
 * @param {unknown[][]} lists
 * @param {number} room
 */
export function shareOf(lists, room) {
  const items = lists.reduce((sum, list) => sum + list.length, 0);
  return items > room ? Math.ceil(room / lists.length) : room;
}

/** @param {ChangedFile[]} files */
export function overview(files) {
  if (files.length === 0) return h("p", "", "No file would change.");
  /** @param {ChangedFile["status"]} wanted */
  const count = (wanted) =>
    `${digits(files.filter((it) => it.status === wanted).length)} ${wanted}`;
  const counts = [count("added"), count("modified")];
  if (files.some(({ status }) => status === "deleted")) counts.push(count("deleted"));
  const unseen = files.filter(({ diff }) => !diff).length;
  return h(
    "p",
    "",
    `${plural(files.length, "file")}: ${counts.join(", ")}.`,
    unseen > 0 && [" ", h("strong", "", `${digits(unseen)} of them cannot be shown.`)],
  );
}

/**
 * @param {ChangedFile} file
 * @param {number} share How many lines are drawn at first.
 * @param {object} about
 * @param {string | false | undefined} about.warning A word or two, beside its name.
 * @param {string} [about.size]
 * @param {string} about.whyNoDiff
 * @param {Child} [about.instead] What is known of a file with no diff.
 */
export function fileItem({ path, status, diff }, share, { warning, size, whyNoDiff, instead }) {
  const lines = linesOf(diff ?? []);
  /** @param {string} kind */
  const count = (kind) => lines.filter((line) => line.kind === kind).length;
  const head = h(
    "div",
    "file-head",
    quoted(path),
    badge(status),
    warning && h("span", "badge warn", warning),
    meta(
      lines.length > 0 &&
        `${plural(count("added"), "line")} added, ${digits(count("removed"))} removed`,
      size,
    ),
  );
  if (!diff) {
    const noDiff = callout("warn", h("strong", "", "This file has no diff."), " ", whyNoDiff);
    return h("li", "stack", head, noDiff, instead);
  }
  const body = lines.length > 0 ? diffView(lines, share) : h("p", "quiet", NO_LINES[status]);
  return h("li", "stack", head, body);
}
