// What a push would do: the commits that each ref gains and drops, and how its files change.

import { h } from "./dom.js";
import { ROWS_AT_ONCE, bounded, gradually, leafRows, quoted } from "./fields.js";
import { fileItem, overview, shareOf } from "./file-list.js";
import { digits, exactTime, plural } from "./format.js";
import { callout, disclosure, meta } from "./widgets.js";

/** @import { Leaf } from "./fields.js" */
/** @import { Call, Commit, Commits, PushChanges, PushReview } from "./types.js" */
/** @import { PushedFile, RefUpdate, ReviewedUpdate } from "./types.js" */
/** @typedef {{commits: number, files: number, lines: number}} Shares What is drawn at first. */

const COMMITS_AT_ONCE = 40;
const FILES_AT_ONCE = 100;
const REFS_AT_ONCE = 20;

const KINDS = {
  create: { label: "New", tone: "plain", risk: null },
  update: { label: "Fast-forward", tone: "plain", risk: null },
  force: { label: "Forced", tone: "bad", risk: "forces" },
  delete: { label: "Deleted", tone: "bad", risk: "deletes" },
  unverified: { label: "Unverified", tone: "bad", risk: "may drop commits from" },
};
const BECOMES = {
  file: "Becomes a plain file",
  executable: "Becomes executable",
  link: "Becomes a symbolic link",
  submodule: "Becomes a submodule",
};
const WHY_NO_DIFF = "It is not text, is too large, or could not be read.";

/** @param {RefUpdate} update */
function kindOf({ kind, unverified }) {
  return KINDS[unverified ? "unverified" : kind];
}

/**
 * Every ref of a push, which may be more than its review has.
 * @param {Call} call
 */
function updatesOf(call) {
  return /** @type {RefUpdate[]} */ ((call.review?.is_push && call.arguments?.updates) || []);
}

/**
 * For the top of a page or a row, so that harmless refs cannot push another out of sight.
 * @param {Call} call
 */
export function pushWarning(call) {
  const kinds = updatesOf(call).map(kindOf);
  const risks = Object.values(KINDS).flatMap((kind) => {
    const count = kinds.filter((each) => each === kind).length;
    return kind.risk && count > 0 ? `${kind.risk} ${plural(count, "ref")}` : [];
  });
  const words = `This push ${new Intl.ListFormat("en").format(risks)}.`;
  return risks.length > 0 && callout("bad", h("strong", "", words));
}

/**
 * A service's confirmation may have the same shape, so only the gate's word makes it a push.
 * @param {Call} call
 */
export function pushReviewOf({ review }) {
  return review?.is_push ? /** @type {PushReview | undefined} */ (review.confirmation) : undefined;
}

/**
 * The review names every ref, so their fields are folded away, and do not push it down the page.
 * @param {Leaf[]} leaves
 */
export function pushArguments(leaves) {
  const ofRefs = leaves.filter(isOfRef);
  return [
    leafRows(leaves.filter((leaf) => !isOfRef(leaf))),
    disclosure(`${plural(ofRefs.length, "field")} of the refs below`, leafRows(ofRefs)),
  ];
}

/** @param {Leaf} leaf */
function isOfRef({ path }) {
  return path.startsWith("updates[");
}

/**
 * @param {PushReview} review
 * @param {Call} call
 */
export function pushReview({ updates, more_updates }, call) {
  const shares = sharesOf(updates);
  const refs = updates.map((update) => reviewed(update, shares));
  return [
    more_updates > 0 && leftOut(more_updates, updatesOf(call).slice(updates.length)),
    h("ul", "refs", refs),
  ];
}

/**
 * @param {ReviewedUpdate[]} updates
 * @returns {Shares}
 */
function sharesOf(updates) {
  const histories = updates.flatMap(({ added, dropped }) => [added, dropped]);
  const commits = histories.flatMap((it) => (it ? [it.commits] : []));
  const lists = updates.flatMap(({ changes }) => (changes ? [changes.files] : []));
  const files = shareOf(lists, FILES_AT_ONCE);
  const diffs = lists.flatMap((list) => list.slice(0, files)).map(({ diff }) => diff ?? []);
  // Files that are drawn later have the same share, whatever room the first ones leave.
  const hasLater = lists.some((list) => list.length > files);
  return {
    commits: shareOf(commits, COMMITS_AT_ONCE),
    files,
    lines: hasLater ? ROWS_AT_ONCE / FILES_AT_ONCE : shareOf(diffs, ROWS_AT_ONCE),
  };
}

/**
 * The refs that the review lacks, with those that can lose commits first.
 * @param {number} count
 * @param {RefUpdate[]} updates
 */
function leftOut(count, updates) {
  /** @param {RefUpdate} update */
  const rank = (update) => (kindOf(update).risk ? 0 : 1);
  const sorted = [...updates].sort((a, b) => rank(a) - rank(b));
  /** @param {RefUpdate} update */
  const row = (update) => h("li", "file-head", quoted(update.ref), kindBadge(update));
  return [
    gap(`The commits and changes of ${plural(count, "more ref")} are left out.`),
    gradually(h("ul", "paths"), sorted, row, "ref", REFS_AT_ONCE),
  ];
}

/** @param {string} words What the approver cannot see. */
function gap(words) {
  return callout("warn", words);
}

/** @param {RefUpdate} update */
function kindBadge(update) {
  const { label, tone } = kindOf(update);
  return h("span", `badge ${tone}`, label);
}

/** @param {string} id */
function shortId(id) {
  return h("code", { title: id }, id.slice(0, 12));
}

/**
 * @param {ReviewedUpdate} update
 * @param {Shares} shares
 */
function reviewed(update, shares) {
  const { kind } = update;
  const head = h(
    "div",
    "file-head",
    h("h3", "", quoted(update.ref)),
    kindBadge(update),
    meta([
      kind !== "create" && ["from ", shortId(update.old), " "],
      kind !== "delete" && ["to ", shortId(update.new)],
    ]),
  );
  if (kind === "delete") {
    const words = "The ref is removed, with any commits that only it has. Those are not listed.";
    return h("li", "stack", head, callout("bad", words));
  }
  return h(
    "li",
    "stack",
    head,
    update.unverified && callout("bad", "The gate could not tell whether this drops commits."),
    kind === "force" && commitList("Drops", update.dropped, shares),
    commitList("Adds", update.added, shares),
    fileList(update.changes, shares),
  );
}

/**
 * @param {"Adds" | "Drops"} verb
 * @param {Commits | null} listed
 * @param {Shares} shares
 */
function commitList(verb, listed, shares) {
  if (!listed) return gap(`The gate could not read the commits that this ${verb.toLowerCase()}.`);
  const { count, commits } = listed;
  const list = h("ul", `commits ${verb.toLowerCase()}`);
  const absent = count - commits.length;
  return [
    h("h4", "", `${verb} ${count > 0 ? plural(count, "commit") : "no commits"}`),
    absent > 0 && gap(`${digits(absent)} of them ${absent === 1 ? "is" : "are"} left out.`),
    commits.length > 0 && gradually(list, commits, commitItem, "commit", shares.commits),
  ];
}

/** @param {Commit} commit */
function commitItem({ id, author, date, message }) {
  // Its line breaks are only layout: the box shows where it ends.
  const lines = message.split("\n").map((line, index) => [index > 0 && h("br"), line]);
  return h(
    "li",
    "stack",
    meta(shortId(id), quoted(author), date && exactTime(date)),
    message
      ? h("blockquote", "foreign passage", bounded(message, "", lines))
      : h("p", "quiet", "It has no message."),
  );
}

/**
 * @param {PushChanges | null} changes
 * @param {Shares} shares
 */
function fileList(changes, shares) {
  if (!changes) return gap("The gate could not read how the files change.");
  const { files, has_more_files } = changes;
  /** @param {PushedFile} file */
  const item = (file) =>
    fileItem(file, shares.lines, {
      warning: file.becomes && BECOMES[file.becomes],
      whyNoDiff: WHY_NO_DIFF,
    });
  return [
    h("h4", "", "Files"),
    (files.length > 0 || !has_more_files) && overview(files),
    has_more_files && gap("More files may change: they are too many, or could not be read."),
    files.length > 0 &&
      gradually(h("ul", "files"), files, item, "file", shares.files, FILES_AT_ONCE),
  ];
}
