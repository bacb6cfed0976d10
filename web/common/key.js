// The API key, if the server has one.

import { ask } from "./dialogs.js";
import { h } from "./dom.js";

const NAME = "weir.key";

/** @type {Promise<boolean> | undefined} */
let asking;
let declined = false;

export function currentKey() {
  return sessionStorage.getItem(NAME) ?? localStorage.getItem(NAME) ?? "";
}

async function enterKey() {
  const input = h("input", { type: "password", required: true, pattern: "[ -~]+", "aria-label": "API key" });
  const remember = h("input", { type: "checkbox" });
  const reason = currentKey() ? "The server refused that key." : "This server was started with an API key.";
  const content = [h("p", {}, reason), input, h("label", { class: "row" }, remember, "Remember it in this browser")];
  declined = !(await ask("Enter the API key", content, ["Connect"]));
  for (const storage of [sessionStorage, localStorage]) storage.removeItem(NAME);
  if (!declined) (remember.checked ? localStorage : sessionStorage).setItem(NAME, input.value.trim());
  return !declined;
}

/**
 * Asks once for all the requests that were refused, and not again after a no.
 * @param {string} refused
 * @returns {Promise<boolean>} Whether there is another key to try.
 */
export async function replaceKey(refused) {
  if (declined || currentKey() !== refused) return !declined;
  return (asking ??= enterKey().finally(() => (asking = undefined)));
}
