// The inbox, polled once for the whole console.

import { get } from "./api.js";
import { ignoreRefusal, poll } from "./poll.js";

/** @import { Inbox } from "./types.js" */

/** @type {Set<(inbox: Inbox | null) => void>} */
const listeners = new Set();

/**
 * @param {AbortSignal} signal
 * @param {(inbox: Inbox | null) => void} listener Gets null when the gate did not answer.
 */
export function onInbox(signal, listener) {
  if (signal.aborted) return;
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
}

/** @returns {Promise<Inbox>} */
export async function fetchInbox() {
  /** @type {Inbox | null} */
  let inbox = null;
  try {
    return (inbox = await get("/v1/inbox"));
  } finally {
    listeners.forEach((listener) => listener(inbox));
  }
}

/** @param {AbortSignal} signal */
export function startFeed(signal) {
  fetchInbox().catch(ignoreRefusal);
  poll(signal, fetchInbox);
}
