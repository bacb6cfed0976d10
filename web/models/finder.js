// Looks at a repository, plans one of its quants, and starts its download.

import { json } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { bytes, facts, sentence } from "../common/format.js";
import { icon } from "../common/icons.js";
import { planPanel } from "./plan.js";

/** @typedef {{ quant: string | null, bytes: number | null, stored: boolean }} Offer */

const SUGGESTED = ["unsloth/Qwen3.5-2B-GGUF", "unsloth/Qwen3.5-4B-GGUF", "unsloth/Qwen3.6-35B-A3B-GGUF"];

/**
 * @param {string} name
 * @param {any} found Its description.
 * @param {(name: string) => void} download
 */
function showRepository(name, found, download) {
  const repository = found.repository ?? name;
  /** @type {Offer[]} */
  const offers = (found.models ?? []).filter((/** @type {Offer} */ offer) => offer.quant);
  const options = offers.map(({ quant, bytes: size, stored }) =>
    h("option", { value: `${quant}` }, facts(quant, size && bytes(size), stored && "downloaded")),
  );
  const automatic = h("option", { value: "" }, "Best fit");
  const quants = h("select", { "aria-label": "Quant", hidden: !offers.length }, automatic, options);
  const typed = name.split(":").pop()?.toLowerCase();
  quants.value = offers.find(({ quant }) => quant?.toLowerCase() === typed)?.quant ?? "";
  const chosen = () => (quants.value ? `${repository}:${quants.value}` : name);
  const button = h("button", { class: "primary", onclick: () => download(chosen()) }, icon("download"), "Download");
  const holder = h("div");

  // A download takes the quant that it is told to, so without one it waits for the plan to choose.
  function plan() {
    button.disabled = offers.length > 1 && !quants.value;
    const panel = planPanel(chosen(), ({ quant }) => {
      if (!panel.isConnected) return;
      if (quant && !quants.value) quants.value = quant;
      button.disabled = false;
    });
    fill(holder, panel);
  }

  const size = found.parameters && `${found.parameters.toLocaleString("en", { notation: "compact" })} parameters`;
  const about = h("p", { class: "about" }, facts(found.architecture, size, !offers.length && bytes(found.bytes)));
  const title = h("div", { class: "name" }, h("h3", {}, repository), about);
  quants.onchange = plan;
  plan();
  return h("div", { class: "card" }, h("header", {}, title, quants, button), holder);
}

/** @param {(name: string) => void} download */
export function finder(download) {
  const input = h("input", {
    placeholder: "owner/repo[:QUANT]",
    "aria-label": "Repository",
    autocapitalize: "off",
    spellcheck: "false",
    required: true,
  });
  const result = h("div");

  async function look() {
    const name = input.value.trim();
    const waiting = h("p", { class: "waiting" }, `Reading ${name}…`);
    fill(result, waiting);
    try {
      const found = await json("weir/describe", { model: name });
      if (!found.supported) throw new Error(found.reason);
      if (waiting.isConnected) fill(result, showRepository(name, found, (chosen) => (fill(result), download(chosen))));
    } catch (error) {
      waiting.replaceWith(h("p", { class: "failure", role: "alert" }, sentence(error)));
    }
  }

  const form = h("form", { class: "row" }, input, h("button", {}, "Look up"));
  form.onsubmit = (event) => {
    event.preventDefault();
    look();
  };
  const chips = SUGGESTED.map((name) => h("button", { onclick: () => ((input.value = name), look()) }, name));
  return [form, h("div", { class: "chips" }, chips), result];
}
