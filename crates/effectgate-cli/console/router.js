// Shows the page that the address names.

import { Refusal } from "./api.js";
import { closeDialogs } from "./dialog.js";
import { fill, focus, h } from "./dom.js";
import { callPage } from "./page-call.js";
import { grantsPage } from "./page-grants.js";
import { historyPage } from "./page-history.js";
import { inboxPage } from "./page-inbox.js";
import { planPage } from "./page-plan.js";
import { runPage } from "./page-run.js";
import { runsPage } from "./page-runs.js";
import { schedulePage } from "./page-schedule.js";
import { schedulesPage } from "./page-schedules.js";
import { toolPage } from "./page-tool.js";
import { toolsPage } from "./page-tools.js";
import { ADMIN_SECTIONS } from "./shell.js";
import { emptyState, errorState, skeleton } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { createShell } from "./shell.js" */
/** @import { Visit } from "./types.js" */

/** @type {[pattern: RegExp, section: string, page: (visit: Visit) => Promise<Child>][]} */
const ROUTES = [
  [/^\/$/, "/", inboxPage],
  [/^\/calls\/([^/]+)$/, "/", callPage],
  [/^\/plans\/([^/]+)$/, "/", planPage],
  [/^\/history$/, "/history", historyPage],
  [/^\/tools$/, "/tools", toolsPage],
  [/^\/tools\/([^/]+)$/, "/tools", toolPage],
  [/^\/grants$/, "/grants", grantsPage],
  [/^\/runs$/, "/runs", runsPage],
  [/^\/runs\/([^/]+)$/, "/runs", runPage],
  [/^\/schedules$/, "/schedules", schedulesPage],
  [/^\/schedules\/([^/]+)$/, "/schedules", schedulePage],
];

let leaving = new AbortController();

/** Stops whatever the present page is doing. */
export function leavePage() {
  leaving.abort();
  leaving = new AbortController();
  closeDialogs();
  return leaving.signal;
}

/**
 * @param {ReturnType<typeof createShell>} shell
 * @param {Visit["navigate"]} navigate
 */
export async function showPage(shell, navigate) {
  const signal = leavePage();
  const route = ROUTES.find(([pattern]) => pattern.test(location.pathname));
  shell.mark(route?.[1] ?? "");
  fill(shell.main, skeleton());
  scrollTo(0, 0);

  async function draw() {
    if (!route) return notFound();
    const [pattern, section, page] = route;
    if (!shell.me.admin && ADMIN_SECTIONS.some(([path]) => path === section)) return adminsOnly();
    const id = decodeURIComponent(pattern.exec(location.pathname)?.[1] ?? "");
    const query = new URLSearchParams(location.search);
    return page({ id, me: shell.me, query, signal, navigate });
  }
  const retry = () => showPage(shell, navigate);
  const content = await draw().catch((error) => failurePage(error, retry));
  if (!signal.aborted) present(shell.main, content);
}

/**
 * Shows a page, names the tab after it, and puts the focus on its heading.
 * @param {HTMLElement} parent
 * @param {Child} content
 */
export function present(parent, content) {
  fill(parent, content);
  const heading = parent.querySelector("h1");
  if (!heading) return;
  document.title = `${heading.textContent} · Effectgate`;
  focus(heading, { preventScroll: true });
}

/**
 * @param {unknown} error
 * @param {() => void} retry
 */
export function failurePage(error, retry) {
  if (error instanceof Refusal && error.status === 404) return notFound();
  if (!(error instanceof Refusal)) reportError(error);
  return [h("h1", "unseen", "Error"), errorState(error, retry)];
}

function adminsOnly() {
  const why = h("p", "", "Runs and schedules start work, so an approver cannot open them.");
  const home = h("a", { class: "button", href: "/" }, "Go to the inbox");
  return [h("h1", "unseen", "For admins"), emptyState("key", "This page is for admins", why, home)];
}

function notFound() {
  const why = h("p", "", "It does not exist, or belongs to another tenant.");
  const home = h("a", { class: "button", href: "/" }, "Go to the inbox");
  return [h("h1", "unseen", "Not found"), emptyState("search", "There is nothing here", why, home)];
}
