// The frame round the views, and which of them the address asks for.

import { historyList } from "./chat/history.js";
import { chatView } from "./chat/view.js";
import { inTab } from "./common/api.js";
import { fill, h } from "./common/dom.js";
import { icon, iconButton } from "./common/icons.js";
import { applyTheme } from "./common/preferences.js";
import { liveView } from "./live/view.js";
import { refreshModels } from "./models/catalog.js";
import { modelsView } from "./models/view.js";
import { settingsView } from "./settings/view.js";

/**
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {string} [title]
 * @property {HTMLElement[]} [bar] For the top of the window.
 * @property {(argument: string, left: AbortSignal) => unknown} enter Called once it is on the screen.
 */

/** @type {[import("./common/icons.js").IconName, View][]} */
const VIEWS = [
  ["models", modelsView],
  ["settings", settingsView],
];
if (!inTab) VIEWS.splice(1, 0, ["live", liveView]);

/** @param {boolean} open Narrow windows show the sidebar only when asked. */
function showSidebar(open) {
  document.body.classList.toggle("menu-open", open);
  if (open) start.focus();
}

const links = VIEWS.map(([name, view]) => h("a", { href: `#/${name}` }, icon(name), view.title));
const start = h("a", { href: "#/", class: "button", title: "Ctrl+Shift+O" }, icon("add"), "New chat");
const brand = h("div", { class: "brand" }, h("img", { src: "page/icon.svg", alt: "" }), "Weir");
const sidebar = h("aside", {}, brand, start, historyList(), h("nav", {}, links));
const menu = iconButton("menu", "Menu", () => showSidebar(true));
const main = h("main");
let visit = new AbortController();

function route() {
  const [, name, argument = ""] = location.hash.split("/");
  const view = VIEWS.find(([own]) => own === name)?.[1] ?? chatView;
  for (const link of links) link.ariaCurrent = link.hash === location.hash ? "page" : null;
  document.title = view.title ? `${view.title} · Weir` : "Weir";
  fill(main, h("header", {}, menu, view.title && h("h1", {}, view.title), view.bar), view.element);
  showSidebar(false);
  visit.abort();
  visit = new AbortController();
  view.enter(argument, visit.signal);
}

sidebar.addEventListener("click", ({ target }) => {
  if (target instanceof Element && target.closest("a")) showSidebar(false);
});
addEventListener("hashchange", route);
addEventListener("focus", refreshModels);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") showSidebar(false);
  if (event.key.toLowerCase() !== "o" || !event.shiftKey || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  start.click();
});

applyTheme();
document.body.append(sidebar, h("div", { class: "scrim", onclick: () => showSidebar(false) }), main);
route();
refreshModels();
