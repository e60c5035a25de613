// Signing in and out, and finding the way back to the page that was asked for.

import { post, setSession } from "./api.js";

const TICKET = "effectgate.oidc";
// In local storage, because a one-time link opens in a tab of its own.
const WANTED = "effectgate.wanted";
const WANTED_FOR_MS = 15 * 60_000;

/** @typedef {{token: string} | {link: string} | {oidc: Record<string, string | null>}} Proof */

/** Notes the present page, to come back to. */
export function rememberPage() {
  const path = location.pathname + location.search;
  localStorage.setItem(WANTED, JSON.stringify({ path, until: Date.now() + WANTED_FOR_MS }));
}

/** The page to show after signing in. It is given once. */
export function takeRememberedPage() {
  const wanted = JSON.parse(localStorage.getItem(WANTED) ?? "null");
  localStorage.removeItem(WANTED);
  return wanted?.until > Date.now() && /^\/(?![/\\])/.test(wanted.path) ? String(wanted.path) : "/";
}

/** @param {Proof} proof */
export async function signIn(proof) {
  const { csrf } = await post("/session", proof);
  if (location.pathname !== "/login") localStorage.removeItem(WANTED);
  setSession(csrf);
}

export async function signOut() {
  await post("/session/end");
  history.replaceState(null, "", "/login");
  setSession(null);
}

export async function goToProvider() {
  const { url, ticket } = await post("/session/oidc");
  sessionStorage.setItem(TICKET, ticket);
  location.assign(url);
}

/**
 * Takes a one-time link's code, or the identity provider's reply, out of the address.
 * @returns {Proof | null}
 */
export function takeProof() {
  if (location.pathname !== "/login") return null;
  const [link, query] = [location.hash.slice(1), new URLSearchParams(location.search)];
  history.replaceState(null, "", "/login");
  if (link) return { link };
  if (!query.has("code") && !query.has("error")) return null;

  const ticket = sessionStorage.getItem(TICKET);
  sessionStorage.removeItem(TICKET);
  // Anyone can write the provider's `error` into a link, so it is not shown.
  if (query.has("error")) throw new Error("the identity provider did not sign you in");
  if (!ticket) throw new Error("that sign-in was not begun in this tab; try again");
  return { oidc: { ticket, code: query.get("code"), state: query.get("state") } };
}
