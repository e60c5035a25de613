// The rows of a run's timeline. Each is drawn only when it is wanted.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { jsonBlock, quote, quoted } from "./fields.js";
import { exactTime, sentence } from "./format.js";
import { stringify } from "./json.js";
import { loader } from "./loading.js";
import { badge, callBadge, disclosure, meta, toneOf } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { RunMoment, RunTimeline } from "./types.js" */
/** @import { Tone } from "./widgets.js" */
/** @typedef {{kind: string, draw: () => HTMLElement}} Entry */
/** @typedef {ReturnType<typeof callEntry>} CallEntry */

/** Text up to this length goes in a line. A longer payload is dropped, and read again if opened. */
const SHORT = 160;

/**
 * @param {RunMoment} moment Of any kind but `call`.
 * @param {string} path The run's place in the API.
 * @returns {Entry}
 */
export function momentEntry({ payload, ...moment }, path) {
  const text = payload === null ? "" : stringify(payload);
  const short = text.length > SHORT ? null : text;
  function draw() {
    const { at, kind, detail, sha256, number } = moment;
    const [tone, title] = heading(moment);
    const isOwn = kind === "attempt_started";
    const checksum = sha256 && h("code", { title: `SHA-256 ${sha256}` }, sha256.slice(0, 12));
    return h(
      "li",
      `moment ${tone}`,
      h("div", "headline", title),
      meta(exactTime(at), isOwn && detail, checksum),
      // Any other detail may quote the agent, or a service.
      !isOwn && detail && (detail.length > SHORT ? quote(detail) : h("p", "", quoted(detail))),
      short === null ? longPayload(path, number) : short && h("p", "", quoted(short)),
    );
  }
  return { kind: moment.kind, draw };
}

/**
 * @param {Omit<RunMoment, "payload">} moment
 * @returns {[Tone, Child]}
 */
function heading({ kind, attempt, name }) {
  /** @param {string} words */
  const title = (words) => h("strong", "", words);
  const code = name && h("code", "quiet", name);
  switch (kind) {
    case "attempt_started":
      return ["info", [title(`Attempt ${attempt} began`), code]];
    case "attempt_ended":
      return ["warn", title(`Attempt ${attempt} ended`)];
    case "checkpoint":
      return ["info", [title("Checkpoint"), code]];
    case "refusal":
      return ["bad", [title("Its tools are blocked"), code]];
    case "ended":
      return [toneOf(name ?? ""), [title("The run ended"), name && badge(name)]];
    default:
      return ["plain", [title(sentence(kind)), name && quoted(name)]];
  }
}

/**
 * @param {string} path
 * @param {number} number
 */
function longPayload(path, number) {
  async function draw() {
    /** @type {RunTimeline} */
    const { moments } = await get(`${path}/timeline`, { after: number - 1 });
    const payload = moments[0]?.payload ?? null;
    if (payload === null) return h("p", "quiet", "It is no longer kept.");
    return jsonBlock("The payload", payload);
  }
  const element = disclosure("Payload");
  element.addEventListener("toggle", () => element.append(loader(draw).element), { once: true });
  return element;
}

/**
 * One row for all of a call's moments, at the place of its first.
 * @param {RunMoment} first
 */
export function callEntry({ call: id, name: tool, at }) {
  let [state, wasHeld, inDoubt] = ["", false, false];
  /** @type {Set<number>} */
  const replays = new Set();
  let redraw = () => {};

  const isQuestion = tool === "gate_ask";
  /** @param {Attributes} [attributes] */
  const link = (attributes) => h("a", { class: "mono", href: `/calls/${id}`, ...attributes }, tool);

  function mark() {
    if (state !== "pending") return state && callBadge({ state, possibly_effective: inDoubt });
    return h("span", "badge warn", isQuestion ? "Waits for an answer" : "Held for a person");
  }

  function notes() {
    const attempts = new Intl.ListFormat("en").format([...replays].map(String));
    return meta(
      exactTime(at),
      wasHeld && state !== "pending" && !isQuestion && "Was held",
      replays.size > 0 && `Replayed in attempt${replays.size > 1 ? "s" : ""} ${attempts}`,
    );
  }

  function draw() {
    const [marked, noted] = [h("span"), h("div")];
    const headline = h("div", "headline", link({ "data-row": true }), marked);
    const row = h("li", "", headline, noted);
    // The link stays, for it may have the focus.
    redraw = () => {
      row.className = `moment ${toneOf(state)}`;
      fill(marked, mark());
      fill(noted, notes());
    };
    redraw();
    return row;
  }

  /** @param {RunMoment} moment */
  function take({ detail, attempt, possibly_effective }) {
    if (detail === "replayed") replays.add(attempt);
    else state = detail ?? state;
    inDoubt = Boolean(possibly_effective);
    wasHeld ||= state === "pending";
    redraw();
  }

  return {
    kind: "call",
    id,
    draw,
    take,
    state: () => state,
    headline: () => h("div", "headline", link(), mark()),
    needsPerson: () => ["pending", "unknown"].includes(state),
    isOpen: () => ["pending", "ready", "sending", "unknown"].includes(state),
  };
}
