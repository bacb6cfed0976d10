// The settings form, made from the server's option table.

import { fill, h } from "../common/dom.js";
import { sentence } from "../common/format.js";
import { applyTheme, preferences, savePreferences } from "../common/preferences.js";
import { modelsChanged } from "../models/catalog.js";
import { RULES, obstacle, optionTable, typed, valueOf } from "./rules.js";

/** @typedef {import("./rules.js").Option} Option */

const CAPITALS = /\b(?:api|cpu|cuda|eos|io|json|kv|v?ram)\b|^./g;

const content = h("div", { class: "sheet" });
/** @type {(() => void)[]} One for each field, since any change can grey out another. */
let updates = [];
const updateAll = () => updates.forEach((update) => update());

/** @param {Option} option */
function control({ name: id, type, range, value, default: usual }) {
  const rule = RULES[id];
  const placeholder = value ?? usual ?? (type === "flag" ? "off" : "");
  if (rule && (type === "flag" || type === "switch")) {
    const choices = [["", `Default: ${placeholder}`], ["on", "On"], ["off", "Off"]];
    return h("select", { id }, choices.map(([choice, label]) => h("option", { value: choice }, label)));
  }
  if (rule?.long) return h("textarea", { id, placeholder, rows: 3, class: rule.json && "source" });
  return h("input", { id, placeholder, inputmode: range?.[0] === 0 && "decimal", autocomplete: "off" });
}

/** @param {Option} option */
function mistakeIn(option) {
  try {
    if (typed(option.name)) valueOf(option);
    return "";
  } catch (error) {
    return sentence(error);
  }
}

/** @param {Option} option */
function field(option) {
  const { name, help, type } = option;
  const input = control(option);
  const note = h("small", { id: `${name}-note` });
  const title = name.slice(2).replaceAll("-", " ").replace(CAPITALS, (letters) => letters.toUpperCase());
  const about = type === "texts" ? help.replace("may be repeated", "one on each line") : help;
  const label = h("label", { for: name }, h("strong", {}, title), h("span", {}, about), note);
  const element = h("div", { class: RULES[name]?.long ? "field long" : "field" }, label, input);
  input.value = typed(name);
  input.setAttribute("aria-describedby", note.id);
  input.oninput = () => {
    preferences.settings[name] = input.value;
    savePreferences();
    updateAll();
  };
  updates.push(() => {
    const reason = obstacle(option);
    const mistake = reason ? "" : mistakeIn(option);
    input.disabled = Boolean(reason);
    input.setAttribute("aria-invalid", `${Boolean(mistake)}`);
    note.textContent = reason || mistake;
  });
  return element;
}

/** @param {Option[]} options */
function groups(options) {
  return [...new Set(options.map(({ group }) => group))].flatMap((name) => [
    h("h2", {}, name),
    h("div", { class: "card fields" }, options.filter(({ group }) => group === name).map(field)),
  ]);
}

function appearance() {
  const themes = Object.entries({ auto: "As the system", light: "Light", dark: "Dark" });
  const select = h("select", { id: "theme" }, themes.map(([value, label]) => h("option", { value }, label)));
  select.value = preferences.theme;
  select.oninput = () => {
    preferences.theme = select.value;
    savePreferences();
    applyTheme();
  };
  const label = h("label", { for: "theme" }, h("strong", {}, "Theme"));
  return [h("h2", {}, "Appearance"), h("div", { class: "card fields" }, h("div", { class: "field" }, label, select))];
}

async function draw() {
  try {
    const table = await optionTable();
    const fixed = table.filter((o) => !RULES[o.name] && o.commands.includes("serve") && o.group !== "General");
    updates = [];
    const server = h("details", { class: "fixed" }, h("summary", {}, "The server's own options"), groups(fixed));
    fill(content, appearance(), groups(table.filter(({ name }) => RULES[name])), fixed.length > 0 && server);
    updateAll();
  } catch (error) {
    fill(content, appearance(), h("p", { class: "failure" }, sentence(error)));
  }
}

function reset() {
  preferences.settings = {};
  savePreferences();
  draw();
}

modelsChanged.listen(updateAll);

/** @type {import("../main.js").View} */
export const settingsView = {
  element: h("div", { class: "scroller" }, content),
  title: "Settings",
  bar: [h("button", { onclick: reset }, "Reset")],
  enter: draw,
};
