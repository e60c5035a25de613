// Repeats a task while the page is visible.

import { Refusal } from "./api.js";

const INTERVAL_MS = 1500;

/**
 * Runs `task` after each pause, never twice at once, until `signal` is aborted.
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} task
 */
export async function poll(signal, task) {
  for (;;) {
    await new Promise((resume) => setTimeout(resume, INTERVAL_MS));
    if (signal.aborted) return;
    if (!document.hidden) await task().catch(ignoreRefusal);
  }
}

/**
 * Polls what the person can also change. Call what this gives after each such change: a reply that
 * was under way is then dropped, as it may be older.
 * @template Reply
 * @param {AbortSignal} signal
 * @param {() => Promise<Reply>} read
 * @param {(reply: Reply) => void} show
 */
export function follow(signal, read, show) {
  let changes = 0;
  poll(signal, async () => {
    const before = changes;
    const reply = await read();
    if (changes === before && !signal.aborted) show(reply);
  });
  return () => void changes++;
}

/**
 * For requests that will be made again. The shell shows when the gate is out of reach.
 * @param {unknown} error
 */
export function ignoreRefusal(error) {
  if (!(error instanceof Refusal)) reportError(error);
}
