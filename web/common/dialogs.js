import { h } from "./dom.js";
import { sentence } from "./format.js";
import { iconButton } from "./icons.js";

/**
 * Asks in a modal dialog.
 * @param {string} title
 * @param {import("./dom.js").Child[]} content
 * @param {string[]} answers The first is what Enter gives.
 * @returns {Promise<string>} One of the answers, or "" if it was dismissed.
 */
export function ask(title, content, answers) {
  const buttons = answers.map((value, i) => h("button", { value, class: i === 0 && "primary" }, value));
  const cancel = h("button", { type: "button" }, "Cancel");
  const row = h("div", { class: "answers" }, buttons, cancel);
  const form = h("form", { method: "dialog" }, h("h2", {}, title), content, row);
  const dialog = document.body.appendChild(h("dialog", { "aria-label": title }, form));
  cancel.onclick = () => dialog.close();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue);
    });
  });
}

/**
 * Shows a failure that belongs to no part of the page.
 * @param {unknown} error
 */
export function notify(error) {
  document.querySelector(".notice")?.remove();
  const dismiss = iconButton("close", "Dismiss", () => notice.remove());
  const notice = h("div", { class: "notice", role: "alert" }, h("span", {}, sentence(error)), dismiss);
  document.body.append(notice);
  setTimeout(() => notice.remove(), 10000);
}
