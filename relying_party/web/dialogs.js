/** The page's dialogs: questions, and the wait for a touch. */

import { find } from "./dom.js";
import { update } from "./state.js";

/** @import { SignInOptions } from "./pqsk.js" */

const touch = find("#touch", HTMLDialogElement);

for (const button of document.querySelectorAll("dialog [data-cancel]")) {
  button.addEventListener("click", () => button.closest("dialog")?.close());
}

/**
 * Opens a dialog with an empty form, and gives what was entered, or null if it was dismissed.
 *
 * @param {string} selector
 * @param {(form: HTMLFormElement) => void} prepare
 * @returns {Promise<FormData | null>}
 */
export function ask(selector, prepare) {
  const dialog = find(selector, HTMLDialogElement);
  const form = find(`${selector} form`, HTMLFormElement);
  form.reset();
  prepare(form);
  dialog.showModal();
  return new Promise((resolve) => {
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(new FormData(form));
      // Closing gives the focus back. That must come before the next dialog opens, and notes where it is.
      dialog.close();
    };
    dialog.onclose = () => dialog.open || resolve(null);
  });
}

/**
 * Runs a ceremony behind the "touch your key" dialog. Closing the dialog aborts it, until the key's
 * answer has left: an abort could not call that back, and would only lose the reply and its cookie.
 *
 * @template T
 * @param {(options: Pick<SignInOptions, "signal" | "onPrompt" | "onSend" | "onRetry">) => Promise<T>} ceremony
 */
export async function withTouch(ceremony) {
  const controller = new AbortController();
  let sent = false;
  let request = { title: "Touch your key", detail: "Plug it in, and follow your browser's prompts." };
  const closed = () => {
    if (touch.open) return; // The event is of an earlier ceremony's dialog.
    if (sent) update({ progress: "Too late to cancel, as your key has answered. Waiting for the site…" });
    else controller.abort();
  };
  const onPrompt = () => prompt(request.title, request.detail);
  const onSend = () => {
    sent = true;
    prompt("Your key has answered", "Waiting for the site.");
  };
  const onRetry = () => {
    sent = false;
    closed();
    request = { title: "Touch your key once more", detail: "It must catch up with this site, or check your PIN." };
  };
  touch.onclose = closed;
  prompt("One moment", "Waiting for the site.");
  touch.showModal();
  try {
    return await ceremony({ signal: controller.signal, onPrompt, onSend, onRetry });
  } finally {
    if (touch.onclose === closed) {
      touch.onclose = null;
      touch.close();
    }
  }
}

/**
 * @param {string} title
 * @param {string} detail
 */
function prompt(title, detail) {
  find("#touch-title", HTMLElement).textContent = title;
  find("#touch-detail", HTMLElement).textContent = detail;
}
