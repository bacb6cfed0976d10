// The live view: where each loaded model sits, and how it is doing.

import { fill, h } from "../common/dom.js";
import { bytes, percent, rate, sentence, whole } from "../common/format.js";
import { tierBars } from "../common/tiers.js";
import { rates, sampleModels } from "./metrics.js";

/** @typedef {import("./metrics.js").Sample} Sample */

const SECONDS_SHOWN = 40;

const content = h("div", { class: "sheet cards" });

/**
 * @param {string} label
 * @param {string} value
 * @param {Node | string} note
 */
function tile(label, value, note) {
  return h("div", { class: "tile" }, h("span", {}, label), h("strong", {}, value), h("small", {}, note));
}

/**
 * @param {string} label
 * @param {number[]} values
 * @param {(value: number) => string} format
 */
function rateTile(label, values, format) {
  const highest = Math.max(...values, 1);
  const chart = h("div", { class: "chart", "aria-hidden": "true" });
  for (let i = values.length - SECONDS_SHOWN; i < values.length; i++)
    chart.appendChild(h("i")).style.height = `${(100 * (values[i] ?? 0)) / highest}%`;
  return tile(label, format(values.at(-1) ?? 0), chart);
}

/** @param {Sample} now */
function placement(now) {
  const spare = now.ram_bytes - now.ram_weight_bytes - now.host_context_bytes;
  return tierBars({
    vram: { weights: now.vram_weight_bytes, reserved: now.vram_bytes - now.vram_weight_bytes },
    ram: { weights: now.ram_weight_bytes, prefix_cache: now.host_context_bytes, reserved: Math.max(0, spare) },
    disk: { weights: now.disk_weight_bytes },
  });
}

/** @param {[string, Sample[]]} model */
function card([name, samples]) {
  const now = samples[samples.length - 1];
  /** @type {(label: string, part: number, total: number, unit: string, none: string) => HTMLElement} */
  const share = (label, part, total, unit, none) =>
    tile(label, percent(part, total), total ? `${whole(part)} of ${whole(total)} ${unit}` : none);
  const prompts = now.cached_tokens_total + now.prefilled_tokens_total;
  const lookups = now.expert_hits_total + now.expert_misses_total;
  const speeds = [
    rateTile("Writing", rates(samples, "generated_tokens_total"), (value) => `${rate(value)} tokens/s`),
    rateTile("Reading prompts", rates(samples, "prefilled_tokens_total"), (value) => `${rate(value)} tokens/s`),
    rateTile("Reading from disk", rates(samples, "disk_read_bytes_total"), (value) => `${bytes(value)}/s`),
  ];
  const shares = [
    share("Prefix cache hits", now.cached_tokens_total, prompts, "tokens", "No prompts yet"),
    share("Drafts accepted", now.accepted_tokens_total, now.drafted_tokens_total, "tokens", "None drafted yet"),
    share("Expert hits", now.expert_hits_total, lookups, "reads", "None paged"),
    share("Context in use", now.kv_used_tokens, now.kv_capacity_tokens, "tokens", ""),
  ];
  const load = h("p", { class: "about" }, `${now.requests_running} running · ${now.requests_queued} waiting`);
  const head = h("header", {}, h("div", { class: "name" }, h("h3", {}, name), load));
  const tiles = [speeds, shares].map((row) => h("div", { class: "tiles" }, row));
  return h("div", { class: "card" }, head, placement(now), tiles);
}

/** @type {import("../main.js").View} */
export const liveView = {
  element: h("div", { class: "scroller" }, content),
  title: "Live",
  async enter(_, left) {
    /** @type {Map<string, Sample[]>} */
    let history = new Map();
    for (; !left.aborted; await new Promise((resolve) => setTimeout(resolve, 1000))) {
      if (document.hidden) continue;
      try {
        const samples = [...(await sampleModels())];
        const recent = (/** @type {string} */ name) => history.get(name)?.slice(-SECONDS_SHOWN) ?? [];
        history = new Map(samples.map(([name, now]) => [name, [...recent(name), now]]));
        fill(content, history.size ? [...history].map(card) : h("p", { class: "empty" }, "No model is loaded."));
      } catch (error) {
        fill(content, h("p", { class: "failure" }, sentence(error)));
      }
    }
  },
};
