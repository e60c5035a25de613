// Starts the console, and starts it again whenever the session changes.

import { get, hasSession, onSessionChange } from "./api.js";
import { h } from "./dom.js";
import { startFeed } from "./feed.js";
import { refreshTimes } from "./format.js";
import { signInPage } from "./page-sign-in.js";
import { failurePage, leavePage, present, showPage } from "./router.js";
import { rememberPage, signIn, takeProof, takeRememberedPage } from "./session.js";
import { createShell } from "./shell.js";
import { listenForShortcuts } from "./shortcuts.js";

const CLOCK_MS = 20_000;

const app = /** @type {HTMLElement} */ (document.getElementById("app"));
let ending = new AbortController();
/** @type {ReturnType<typeof createShell> | null} */
let shell = null;

async function start() {
  ending.abort();
  ending = new AbortController();
  const { signal } = ending;
  shell = null;
  leavePage();
  try {
    const failure = await useProof();
    if (signal.aborted) return;
    await (hasSession() && !failure ? enter(signal) : askToSignIn(signal, failure));
  } catch (error) {
    if (!signal.aborted) present(app, h("main", "sign-in", failurePage(error, start)));
  }
}

/** Signs in with what the address holds, if anything. Gives the error if that fails. */
async function useProof() {
  try {
    const proof = takeProof();
    if (proof) await signIn(proof);
    return undefined;
  } catch (error) {
    return error;
  }
}

/**
 * @param {AbortSignal} signal
 * @param {unknown} failure
 */
async function askToSignIn(signal, failure) {
  if (location.pathname !== "/login") rememberPage();
  const page = await signInPage(failure);
  if (signal.aborted) return;
  present(app, page);
  page.querySelector("input")?.focus();
}

/** @param {AbortSignal} signal */
async function enter(signal) {
  const me = await get("/v1/me");
  if (signal.aborted) return;
  if (location.pathname === "/login") history.replaceState(null, "", takeRememberedPage());
  shell = createShell(me, signal);
  app.replaceChildren(shell.element);
  startFeed(signal);
  listenForShortcuts(navigate, signal);
  await showPage(shell, navigate);
}

function followAddress() {
  if (shell && location.pathname !== "/login") showPage(shell, navigate);
  else start();
}

/** @param {string} path */
function navigate(path) {
  if (path !== location.pathname + location.search) history.pushState(null, "", path);
  followAddress();
}

/** @param {MouseEvent} event */
function followLink(event) {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const isModified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (link?.origin !== location.origin || isModified || event.defaultPrevented) return;
  event.preventDefault();
  navigate(link.pathname + link.search);
}

document.addEventListener("click", followLink);
addEventListener("popstate", followAddress);
onSessionChange(start);
setInterval(refreshTimes, CLOCK_MS);
start();
