// What publishing would do to a workspace: each file with its diff, and the paths that it leaves.

import { diffView, linesOf } from "./diff.js";
import { h } from "./dom.js";
import { ROWS_AT_ONCE, quoted } from "./fields.js";
import { digits, plural, sentence } from "./format.js";
import { badge, callout, disclosure, facts, meta } from "./widgets.js";

/** @import { Call, FileChange, FileChanges } from "./types.js" */

/**
 * A service's confirmation may have the same shape, so only the gate's word makes it a diff.
 * @param {Call} call
 */
export function fileChangesOf({ review }) {
  return review?.is_diff ? /** @type {FileChanges | undefined} */ (review.confirmation) : undefined;
}

/** @param {FileChanges} changes */
export function fileChanges({ files, skipped, failed }) {
  // If there are too many lines for one go, each file has its share, so that none hides another.
  const lines = files.reduce((sum, { diff }) => sum + (diff?.length ?? 0), 0);
  const share = lines > ROWS_AT_ONCE ? Math.ceil(ROWS_AT_ONCE / files.length) : lines;
  const all = files.map((change) => file(change, share));
  return [
    overview(files),
    failed.length > 0 && failures(failed),
    all.length > 0 && h("ul", "files", all),
    skipped.length > 0 &&
      disclosure(
        `${plural(skipped.length, "file")} left out as unchanged`,
        pathList(skipped.map((path) => h("li", "", quoted(path)))),
      ),
  ];
}

/** @param {FileChange[]} files */
function overview(files) {
  if (files.length === 0) return h("p", "", "No file would change.");
  const added = files.filter(({ status }) => status === "added").length;
  const unseen = files.filter(({ diff }) => !diff).length;
  return h(
    "p",
    "",
    `${plural(files.length, "file")}: ${digits(added)} added, ${digits(files.length - added)} modified.`,
    unseen > 0 && [" ", h("strong", "", `${digits(unseen)} of them cannot be shown.`)],
  );
}

/** @param {FileChanges["failed"]} failed */
function failures(failed) {
  const rows = failed.map(({ path, error_code }) =>
    h("li", "", quoted(path), " ", sentence(error_code)),
  );
  const words = `${plural(failed.length, "path")} cannot be published:`;
  return callout("bad", h("p", "", words), pathList(rows));
}

/** @param {HTMLElement[]} rows It takes the focus, so that the keyboard can scroll it. */
function pathList(rows) {
  return h("ul", { class: "paths scroller long", tabindex: 0, "aria-label": "Paths" }, rows);
}

/**
 * @param {FileChange} change
 * @param {number} share How many lines are drawn at first.
 */
function file({ path, status, bytes, sha256, is_executable, diff }, share) {
  const lines = linesOf(diff ?? []);
  /** @param {string} kind */
  const count = (kind) => lines.filter((line) => line.kind === kind).length;
  const head = h(
    "div",
    "file-head",
    quoted(path),
    badge(status),
    is_executable && h("span", "badge warn", "Executable"),
    meta(
      lines.length > 0 &&
        `${plural(count("added"), "line")} added, ${digits(count("removed"))} removed`,
      plural(bytes, "byte"),
    ),
  );
  if (!diff) return h("li", "stack", head, noDiff(sha256));
  const same = status === "added" ? "The file is empty." : "Its text is the same.";
  return h("li", "stack", head, lines.length > 0 ? diffView(lines, share) : h("p", "quiet", same));
}

/** @param {string} sha256 */
function noDiff(sha256) {
  const why =
    "It is not text, or is too large. An approval publishes contents that you have not seen.";
  return [
    callout("warn", h("strong", "", "This file has no diff."), " ", why),
    facts(["SHA-256", h("code", "", sha256)]),
  ];
}
