// All that waits for a person, oldest first.
//
// Nothing here moves by itself: arrivals join the end, and a row that has been decided keeps its
// place until the person clears it away.

import { announce, button } from "./actions.js";
import { get } from "./api.js";
import { deafenApproveButtons } from "./approve-button.js";
import { focus, h } from "./dom.js";
import { fetchInbox, onInbox } from "./feed.js";
import { plural } from "./format.js";
import { bulkBar } from "./inbox-bulk.js";
import { InboxRow } from "./inbox-row.js";
import { isFinal, isWaiting, pathOf } from "./items.js";
import { ignoreRefusal, poll } from "./poll.js";
import { emptyState, pageHead } from "./widgets.js";

/** @import { Inbox, Me, Visit } from "./types.js" */

/** @param {Visit} visit */
export async function inboxPage({ me, signal }) {
  const queue = new Queue(me);
  queue.merge(await fetchInbox());
  onInbox(signal, (inbox) => {
    const arrivals = inbox ? queue.merge(inbox) : 0;
    if (arrivals > 0) announce(`${plural(arrivals, "new item")} at the end of the inbox.`);
  });
  poll(signal, () => queue.followDeparted());
  return [pageHead("Inbox", "What agents are waiting on, oldest first."), queue.elements];
}

class Queue {
  #me;
  /** @type {Map<string, InboxRow>} */
  #rows = new Map();
  /**
   * Rows that the gate no longer lists, until it is known what became of them.
   * @type {Set<InboxRow>}
   */
  #departed = new Set();
  /** @type {Set<string>} */
  #listed = new Set();
  #isCut = false;
  #list = h("ul", "items");
  #count = h("span", "quiet");
  #all = h("input", { type: "checkbox", onchange: () => this.#selectAll(this.#all.checked) });
  #clear = button("Clear decided", () => this.#clearDecided(), { class: "button subtle" });
  #toolbar = h(
    "div",
    "toolbar",
    h("label", "check", this.#all, "Select all"),
    this.#count,
    this.#clear,
  );
  #more = h("p", "quiet", "More are waiting. They appear as you decide these.");
  #empty = emptyState(
    "check",
    "Nothing is waiting",
    h("p", "", "Held calls, plans, questions and unknown outcomes appear here as they arrive."),
  );
  #bulk = bulkBar(
    () => this.#where((row) => row.isSelected),
    () => {
      this.#selectAll(false);
      this.#all.focus({ preventScroll: true });
    },
  );

  /** @param {Me} me */
  constructor(me) {
    this.#me = me;
    this.elements = [this.#toolbar, this.#list, this.#more, this.#empty, this.#bulk.element];
  }

  /**
   * @param {Inbox} inbox
   * @returns {number} How many are new.
   */
  merge({ calls, plans, more }) {
    const before = this.#rows.size;
    const items = [...calls, ...plans].sort(
      (a, b) => Date.parse(a.created_at) - Date.parse(b.created_at) || a.id.localeCompare(b.id),
    );
    for (const item of items) {
      const row = this.#rows.get(item.id) ?? new InboxRow(item, this.#me, () => this.#drawSoon());
      if (!this.#rows.has(item.id)) this.#list.append(row.element);
      this.#rows.set(item.id, row);
      row.update(item);
    }
    const listed = new Set(items.map(({ id }) => id));
    for (const [id, row] of this.#rows) {
      // While the gate's list is cut short, a row may be missing from it and still be waiting.
      const isNews = this.#listed.has(id) || (this.#isCut && !more);
      if (isNews && !listed.has(id) && !isFinal(row.item)) this.#departed.add(row);
    }
    this.#listed = listed;
    this.#isCut = more;
    this.#draw();
    return this.#rows.size - before;
  }

  async followDeparted() {
    for (const row of [...this.#departed]) {
      const item = await get(`/v1${pathOf(row.item)}`).catch(ignoreRefusal);
      if (!item) continue;
      row.update(item);
      if (isFinal(item) || isWaiting(item)) this.#departed.delete(row);
    }
  }

  /** @param {(row: InboxRow) => boolean} test */
  #where(test) {
    return [...this.#rows.values()].filter(test);
  }

  /** @param {boolean} checked */
  #selectAll(checked) {
    for (const row of this.#where((row) => !row.checkbox.disabled)) row.checkbox.checked = checked;
    this.#draw();
  }

  #clearDecided() {
    for (const row of this.#where((row) => !isWaiting(row.item))) {
      row.element.remove();
      this.#rows.delete(row.item.id);
      this.#departed.delete(row);
    }
    deafenApproveButtons();
    this.#draw();
    focus(this.#rows.size > 0 ? this.#list : this.#empty, { preventScroll: true });
  }

  #isDrawDue = false;

  /** Draws once, however many rows have changed. */
  #drawSoon() {
    if (this.#isDrawDue) return;
    this.#isDrawDue = true;
    queueMicrotask(() => {
      this.#isDrawDue = false;
      this.#draw();
    });
  }

  #draw() {
    const waiting = this.#where((row) => isWaiting(row.item)).length;
    const selectable = this.#where((row) => !row.checkbox.disabled).length;
    const selected = this.#where((row) => row.isSelected).length;
    this.#count.textContent = `${waiting}${this.#isCut ? "+" : ""} waiting`;
    this.#all.checked = selected > 0 && selected === selectable;
    this.#all.indeterminate = selected > 0 && selected < selectable;
    this.#clear.hidden = waiting === this.#rows.size;
    this.#more.hidden = !this.#isCut;
    this.#empty.hidden = this.#rows.size > 0;
    this.#toolbar.hidden = this.#list.hidden = this.#rows.size === 0;
    this.#bulk.update();
  }
}
