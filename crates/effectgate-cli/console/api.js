// Requests to the gate. The session is a cookie and a CSRF token, and each request needs both.

import { parse, stringify } from "./json.js";

/** @import { Problem } from "./types.js" */

const CSRF = "effectgate.csrf";
const PATIENCE_MS = 30_000;

/** The gate said no, or could not be reached, in which case `status` is 0. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Partial<Problem>} problem
   */
  constructor(status, problem) {
    super(problem.message ?? `the gate answered with status ${status}`);
    this.status = status;
    this.hint = problem.hint;
    this.retryAfter = problem.retry_after;
  }
}

const session = new EventTarget();

export function hasSession() {
  return localStorage.getItem(CSRF) !== null;
}

/** @param {string | null} csrf The new session's token, or null to forget the present one. */
export function setSession(csrf) {
  if (csrf === null) localStorage.removeItem(CSRF);
  else localStorage.setItem(CSRF, csrf);
  session.dispatchEvent(new Event("change"));
}

/** @param {() => void} listener Called on signing in or out, in this tab or another. */
export function onSessionChange(listener) {
  session.addEventListener("change", listener);
  addEventListener("storage", (event) => event.key === CSRF && listener());
}

/**
 * The caller states the reply's type.
 * @param {string} path
 * @param {Record<string, string | number | null | undefined>} [query] Empty values are left out.
 * @returns {Promise<any>}
 */
export function get(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value);
  const search = new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
  return request("GET", pairs.length > 0 ? `${path}?${search}` : path);
}

/**
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export function post(path, body = {}) {
  return request("POST", path, stringify(body));
}

/**
 * @param {string} path
 * @param {object} changes
 * @returns {Promise<any>}
 */
export function patch(path, changes) {
  return request("PATCH", path, stringify(changes));
}

/**
 * @param {string} method
 * @param {string} path
 * @param {string} [body]
 */
async function request(method, path, body) {
  const csrf = localStorage.getItem(CSRF);
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (csrf) headers.set("Effectgate-CSRF", csrf);
  const { status, reply } = await exchange(path, { method, headers, body });
  if (status < 300) return reply;
  // A late refusal of an old session must not end a newer one.
  const isCurrent = csrf !== null && csrf === localStorage.getItem(CSRF);
  if (status === 401 && path.startsWith("/v1/") && isCurrent) setSession(null);
  throw new Refusal(status, /** @type {{error?: Problem} | null} */ (reply)?.error ?? {});
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
async function exchange(path, options) {
  try {
    const signal = AbortSignal.timeout(PATIENCE_MS);
    const response = await fetch(path, { ...options, signal, cache: "no-store" });
    const isJson = response.headers.get("Content-Type")?.includes("json");
    return { status: response.status, reply: isJson ? parse(await response.text()) : null };
  } catch {
    const hint = options.method === "GET" ? null : "it may have got this request all the same";
    throw new Refusal(0, { message: "the gate did not answer", hint });
  }
}
