// What publishing would do to a workspace: each file with its diff, and the paths that it leaves.

import { h } from "./dom.js";
import { ROWS_AT_ONCE, quoted } from "./fields.js";
import { fileItem, overview, shareOf } from "./file-list.js";
import { plural, sentence } from "./format.js";
import { callout, disclosure, facts } from "./widgets.js";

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
  const diffs = files.map(({ diff }) => diff ?? []);
  const share = shareOf(diffs, ROWS_AT_ONCE);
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
function file(change, share) {
  return fileItem(change, share, {
    warning: change.is_executable && "Executable",
    size: plural(change.bytes, "byte"),
    whyNoDiff:
      "It is not text, or is too large. An approval publishes contents that you have not seen.",
    instead: facts(["SHA-256", h("code", "", change.sha256)]),
  });
}
