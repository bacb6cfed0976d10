// The list of saved conversations.

import { ask, notify } from "../common/dialogs.js";
import { fill, h } from "../common/dom.js";
import { iconButton } from "../common/icons.js";
import { replies } from "./reply.js";
import {
  deleteConversation,
  listConversations,
  loadConversation,
  saveConversation,
  storageChanged,
} from "./storage.js";
import { importConversation } from "./transfer.js";

/** @typedef {import("./storage.js").Heading} Heading */

/** @param {Heading} heading */
async function remove({ id, title }) {
  if (!(await ask("Delete this conversation?", [h("p", {}, title)], ["Delete"]))) return;
  await replies.get(id)?.stop();
  await deleteConversation(id);
  if (location.hash === `#/chat/${id}`) location.hash = "#/";
}

/** @param {Heading} heading */
async function rename({ id, title }) {
  const input = h("input", { value: title, required: true, "aria-label": "Title" });
  if (!(await ask("Rename this conversation", [input], ["Rename"]))) return;
  const conversation = replies.get(id)?.conversation ?? (await loadConversation(id));
  if (!conversation) return;
  conversation.title = input.value;
  await saveConversation(conversation);
  if (location.hash === `#/chat/${id}`) dispatchEvent(new HashChangeEvent("hashchange"));
}

/** @param {Heading} heading */
function row(heading) {
  const href = `#/chat/${heading.id}`;
  const current = href === location.hash && "page";
  const link = h("a", { href, title: heading.title, "aria-current": current, "data-key": href }, heading.title);
  const renamer = iconButton("edit", "Rename", () => rename(heading).catch(notify));
  return h("li", {}, link, renamer, iconButton("remove", "Delete", () => remove(heading).catch(notify)));
}

export function historyList() {
  const list = h("ul");
  const search = h("input", { type: "search", placeholder: "Search titles", "aria-label": "Search titles" });
  const picker = h("input", { type: "file", accept: ".json", hidden: true });
  let shown = "";

  async function draw() {
    const all = await listConversations();
    const found = all.filter(({ title }) => title.toLowerCase().includes(search.value.toLowerCase()));
    const state = JSON.stringify([found, location.hash]);
    search.hidden = all.length < 8 && !search.value;
    if (state !== shown) fill(list, found.length ? found.map(row) : h("li", { class: "none" }, "Nothing here yet"));
    shown = state;
  }

  search.oninput = draw;
  picker.onchange = () => {
    const file = picker.files?.[0];
    if (file) importConversation(file).then((id) => (location.hash = `#/chat/${id}`), notify);
    picker.value = "";
  };
  storageChanged.listen(draw);
  addEventListener("hashchange", draw);
  draw().catch(notify);
  const importer = iconButton("upload", "Import a conversation", () => picker.click());
  return h("section", { class: "history" }, h("header", {}, h("h2", {}, "Chats"), importer, picker), search, list);
}
