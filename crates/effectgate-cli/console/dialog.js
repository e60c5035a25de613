// Modal dialogs. The browser keeps the focus inside one, and gives it back afterwards.

import { button, form, submitButton } from "./actions.js";
import { deafenApproveButtons } from "./approve-button.js";
import { h, uniqueId } from "./dom.js";

/** @import { Child } from "./dom.js" */

/**
 * @param {string} title
 * @param {(close: () => void) => Child} draw
 */
export function openDialog(title, draw) {
  const id = uniqueId();
  const dialog = h(
    "dialog",
    { "aria-labelledby": id },
    h("h2", { id }, title),
    draw(() => dialog.close()),
  );
  dialog.addEventListener("close", () => {
    dialog.remove();
    deafenApproveButtons();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks before doing something. The focus starts in a text area, or else on Cancel, so a stray Enter
 * never confirms.
 * @template Done
 * @param {object} parts
 * @param {string} parts.title
 * @param {Child} parts.body
 * @param {string} parts.verb
 * @param {string} [parts.dismiss] For when "Cancel" would be read as the verb.
 * @param {"primary" | "danger"} [parts.look]
 * @param {(data: FormData, isOpen: () => boolean) => Promise<Done>} parts.task If it fails, the
 *   dialog stays and says why.
 * @param {(done: Done) => void} parts.after Runs once the dialog has given the focus back.
 */
export function confirm({ title, body, verb, dismiss = "Cancel", look, task, after }) {
  const dialog = openDialog(title, (close) => {
    const submit = submitButton(verb, look);
    const element = form({
      body,
      submit,
      other: button(dismiss, close, { autofocus: true }),
      task: async (data) => {
        const done = await task(data, () => dialog.open);
        close();
        after(done);
      },
    });
    // The second half of a double click must not land on this button.
    submit.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
    return element;
  });
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}
