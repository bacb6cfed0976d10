// The models view.

import { inTab, json } from "../common/api.js";
import { ask, notify } from "../common/dialogs.js";
import { fill, h } from "../common/dom.js";
import { bytes, facts, whole } from "../common/format.js";
import { iconButton } from "../common/icons.js";
import { catalog, chooseModel, modelsChanged, refreshModels } from "./catalog.js";
import { downloadCard } from "./download.js";
import { finder } from "./finder.js";
import { planPanel } from "./plan.js";

/** @typedef {import("./catalog.js").Model} Model */

const list = h("div", { class: "cards" });
const downloads = h("div", { class: "cards" });
/** @type {Map<string, string>} What is being done to a model. */
const pending = new Map();
/** @type {Map<string, HTMLElement>} */
const plans = new Map();

/**
 * @param {string} name
 * @param {string} doing
 * @param {Promise<unknown>} work
 */
async function act(name, doing, work) {
  pending.set(name, doing);
  draw();
  await work.catch(notify);
  pending.delete(name);
  await refreshModels();
}

/** @param {Model} model */
async function remove({ name, size }) {
  const warning = `${name} (${bytes(size)}) will be deleted from ${inTab ? "this browser" : "the server's Hugging Face cache"}.`;
  if (await ask("Remove this model?", [h("p", {}, warning)], ["Remove"]))
    act(name, "Removing…", json("api/delete", { model: name }, { method: "DELETE" }));
}

/** @param {Model} model */
function buttons(model) {
  const { name, loaded } = model;
  /** @type {(key: string, label: string, onclick: () => unknown) => HTMLElement} */
  const button = (key, label, onclick) => h("button", { "data-key": `${key} ${name}`, onclick }, label);
  const load = () => act(name, "Loading…", json("api/generate", { model: name }));
  const unload = () => act(name, "Unloading…", json("api/generate", { model: name, keep_alive: 0 }));
  function togglePlan() {
    if (!plans.delete(name)) plans.set(name, planPanel(name));
    draw();
  }
  function chat() {
    chooseModel(name);
    location.hash = "#/";
  }
  return [
    button("chat", "Chat", chat),
    button("plan", plans.has(name) ? "Hide plan" : "Plan", togglePlan),
    loaded ? button("load", "Unload", unload) : button("load", "Load", load),
    name.includes("/") && iconButton("remove", "Remove", () => remove(model)),
  ];
}

/** @param {Model} model */
function card(model) {
  const { name, size, details, loaded } = model;
  const about = facts(
    size && bytes(size),
    details.family,
    details.parameter_size,
    details.quantization_level,
    loaded && `context of ${whole(loaded.context_length)}`,
  );
  const heading = h("h3", {}, name, loaded && h("span", { class: "badge" }, "Loaded"));
  const title = h("div", { class: "name" }, heading, h("p", { class: "about" }, about));
  const controls = pending.has(name) ? h("span", { class: "waiting" }, pending.get(name)) : buttons(model);
  const head = h("header", {}, title, h("div", { class: "row" }, controls));
  return h("div", { class: "card model" }, head, plans.get(name));
}

function draw() {
  const none = h("p", { class: catalog.failure ? "failure" : "empty" }, catalog.failure || "None yet. Get one below.");
  fill(list, catalog.models.length && !catalog.failure ? catalog.models.map(card) : catalog.known && none);
}

modelsChanged.listen(draw);
addEventListener("beforeunload", (event) => {
  if (downloads.querySelector("progress")) event.preventDefault();
});

const content = h(
  "div",
  { class: "sheet" },
  h("h2", {}, inTab ? "In this browser" : "On this server"),
  list,
  downloads,
  h("h2", {}, "Get a model"),
  h("p", { class: "about" }, "Name a Hugging Face repository. You see how it would run before anything is downloaded."),
  finder((name) => downloads.append(downloadCard(name))),
);

/** @type {import("../main.js").View} */
export const modelsView = { element: h("div", { class: "scroller" }, content), title: "Models", enter: refreshModels };
