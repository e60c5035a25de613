// A run's timeline. All of it is read, and only its end is drawn, so a long one stays quick.

import { button } from "./actions.js";
import { get } from "./api.js";
import { fill, focus, h, slot } from "./dom.js";
import { digits, plural } from "./format.js";
import { ignoreRefusal } from "./poll.js";
import { callEntry, momentEntry } from "./run-moments.js";
import { card, errorState, select, skeleton } from "./widgets.js";

/** @import { CallEntry, Entry } from "./run-moments.js" */
/** @import { RunMoment, RunTimeline } from "./types.js" */

const ROWS = 200;
const WAITING_ROWS = 5;

/** @type {[kinds: string, label: string][]} */
const VIEWS = [
  ["", "Everything"],
  ["call refusal", "Calls"],
  ["event", "Events"],
  ["attempt_started attempt_ended checkpoint ended", "Attempts"],
];

/**
 * @param {string} path The run's place in the API.
 * @param {AbortSignal} signal
 */
export function runTimeline(path, signal) {
  /** @type {Entry[]} */
  const entries = [];
  /** @type {Map<string, CallEntry>} */
  const calls = new Map();
  let [last, hasEnded, isLoaded] = [0, false, false];
  /** @type {Promise<void> | null} */
  let reading = null;

  const rows = lastRows();
  const body = h("div", "stack", skeleton());
  const waiting = slot();
  const view = select(VIEWS, "", { "aria-label": "Moments to show", onchange: () => draw(true) });

  /** @param {RunMoment} moment */
  function add(moment) {
    last = moment.number;
    hasEnded ||= moment.kind === "ended";
    if (moment.kind !== "call" || !moment.call) return void entries.push(momentEntry(moment, path));
    const known = calls.get(moment.call);
    const entry = known ?? callEntry(moment);
    entry.take(moment);
    if (known) return;
    calls.set(moment.call, entry);
    entries.push(entry);
  }

  function draw(afresh = false) {
    const kinds = view.value.split(" ");
    rows.show(view.value ? entries.filter(({ kind }) => kinds.includes(kind)) : entries, afresh);
    // A call that needs someone may be far above the rows that are drawn.
    const needy = [...calls.values()].filter((call) => call.needsPerson());
    const key = needy.map((call) => [call.id, call.state()]);
    waiting.show(key, () => waitingList(needy));
  }

  async function catchUp() {
    for (let hasMore = true; hasMore && !signal.aborted;) {
      /** @type {RunTimeline} */
      const page = await get(`${path}/timeline`, { after: last });
      page.moments.forEach(add);
      hasMore = page.has_more;
    }
    if (!isLoaded) fill(body, rows.element);
    isLoaded = true;
    draw();
  }

  /** Reads what is new, unless that is under way. */
  function read() {
    reading ??= catchUp()
      .catch((error) => {
        if (!isLoaded) fill(body, errorState(error, read));
        ignoreRefusal(error);
      })
      .finally(() => (reading = null));
    return reading;
  }

  // A call that was being sent may outlast its run.
  const isComplete = () => isLoaded && hasEnded && ![...calls.values()].some((it) => it.isOpen());
  return { element: card("Timeline", view, body), waiting: waiting.element, read, isComplete };
}

/** @param {CallEntry[]} calls */
function waitingList(calls) {
  if (calls.length === 0) return null;
  const rest = calls.length - WAITING_ROWS;
  return h(
    "ul",
    { class: "rows", "aria-label": "Calls that need a person" },
    calls.slice(0, WAITING_ROWS).map((call) => h("li", "", call.headline())),
    rest > 0 && h("li", "", h("a", { href: "/" }, `${digits(rest)} more in the inbox`)),
  );
}

/** Draws the end of a list that only grows, and what came earlier on request. */
function lastRows() {
  /** @type {Entry[]} */
  let all = [];
  // The rows are those of `all` from `start` up to `end`, and as a rule no more than `room`.
  let [start, end, room] = [0, 0, ROWS];
  const list = h("ol", "timeline");
  const earlier = button("", showEarlier);
  const latest = button("Show the latest", showLatest);
  const none = h("p", "quiet", "Nothing yet.");

  /** @type {(from: number, to: number) => HTMLElement[]} */
  const draw = (from, to) => all.slice(from, to).map((entry) => entry.draw());

  function label() {
    earlier.textContent = `Show earlier: ${plural(start, "row")} ${start === 1 ? "is" : "are"} not shown`;
    earlier.hidden = start === 0;
    latest.hidden = end === all.length;
    none.hidden = all.length > 0;
  }

  function showEarlier() {
    const from = Math.max(start - ROWS, 0);
    const added = draw(from, start);
    list.prepend(...added);
    [start, room] = [from, end - from + ROWS];
    label();
    focus(added[0]);
  }

  function showLatest() {
    show(all, true);
    focus(/** @type {HTMLElement} */ (list.lastElementChild));
  }

  /**
   * @param {Entry[]} entries
   * @param {boolean} afresh They are another list, and not the last one grown.
   */
  function show(entries, afresh) {
    all = entries;
    if (afresh) {
      list.replaceChildren();
      [start, end, room] = [0, 0, ROWS];
    }
    // Rows leave at the top as others arrive, but not from under someone who is at one of them.
    // Then only so many more are added, and the rest wait behind a button.
    const from = list.contains(document.activeElement) ? start : Math.max(start, all.length - room);
    for (let gone = start; gone < Math.min(from, end); gone++) list.firstElementChild?.remove();
    const next = Math.max(from, end);
    [start, end] = [from, Math.min(all.length, from + room + ROWS)];
    list.append(...draw(next, end));
    label();
  }
  return { element: [earlier, list, latest, none], show };
}
