// What surrounds every page: navigation, the inbox's count, and who is signed in.

import { announce, button } from "./actions.js";
import { focus, h } from "./dom.js";
import { onInbox } from "./feed.js";
import { icon } from "./icons.js";
import { signOut } from "./session.js";
import { showShortcuts } from "./shortcuts.js";

/** @import { IconName } from "./icons.js" */
/** @import { Me } from "./types.js" */

/** @typedef {[path: string, label: string, icon: IconName]} Section */

/** @type {Section[]} */
const SECTIONS = [
  ["/", "Inbox", "inbox"],
  ["/history", "History", "history"],
  ["/tools", "Tools", "tools"],
  ["/grants", "Grants", "key"],
];

/** @type {Section[]} */
export const ADMIN_SECTIONS = [
  ["/runs", "Runs", "run"],
  ["/schedules", "Schedules", "clock"],
];

export function brand() {
  return h(
    "div",
    "brand",
    h("img", { src: "/console/logo.svg", alt: "", width: 28, height: 28 }),
    "Effectgate",
  );
}

/**
 * @param {Me} me
 * @param {AbortSignal} signal Aborted on signing out.
 */
export function createShell(me, signal) {
  const main = h("main", { id: "main" });
  const sections = me.admin ? [...SECTIONS, ...ADMIN_SECTIONS] : SECTIONS;
  const links = sections.map(([href, label, name]) => h("a", { href }, icon(name), label));
  links[0].append(waitingCount(signal));
  const skip = h("a", { class: "skip button", href: "#main" }, "Skip to content");
  skip.addEventListener("click", (event) => {
    event.preventDefault();
    focus(main);
  });
  const nav = h("nav", { "aria-label": "Sections" }, links);
  const side = h("header", "side", skip, brand(), nav, connection(signal), account(me));

  /** @param {string} section */
  function mark(section) {
    for (const link of links) link.ariaCurrent = link.pathname === section ? "page" : null;
  }
  return { me, main, mark, element: h("div", "shell", side, main) };
}

/** @param {AbortSignal} signal */
function waitingCount(signal) {
  const count = h("span", { class: "count", hidden: true });
  onInbox(signal, (inbox) => {
    if (!inbox) return;
    const waiting = inbox.calls.length + inbox.plans.length;
    count.textContent = `${waiting}${inbox.more ? "+" : ""}`;
    count.hidden = waiting === 0;
  });
  return count;
}

/** @param {AbortSignal} signal */
function connection(signal) {
  const light = h("p", "connection good", "Live");
  onInbox(signal, (inbox) => {
    const words = inbox ? "Live" : "Reconnecting…";
    if (light.textContent === words) return;
    light.textContent = words;
    light.className = `connection ${inbox ? "good" : "bad"}`;
    announce(
      inbox ? "The gate answers again." : "The gate does not answer. This page may be out of date.",
    );
  });
  return light;
}

/** @param {Me} me */
function account({ name, tenant }) {
  /** @type {(label: string, className?: string) => Record<string, string>} */
  const named = (label, className = "") => ({
    class: `button subtle square ${className}`,
    "aria-label": label,
    title: label,
  });
  return h(
    "div",
    "account",
    h("p", "", h("strong", "", name), h("span", "hint", tenant ?? "All tenants")),
    button(icon("keyboard"), showShortcuts, named("Keyboard shortcuts", "keys")),
    button(icon("leave"), signOut, named("Sign out")),
  );
}
