// Bars for what GPU memory, RAM and disk hold, on one scale.

import { h } from "./dom.js";
import { bytes } from "./format.js";

/** @typedef {Record<string, Record<string, number>>} Tiers Bytes by tier and part, as a plan has them. */

const TIERS = { vram: "GPU", ram: "RAM", disk: "Disk" };
const PARTS = {
  weights: "Weights",
  experts: "Experts",
  context: "Context",
  prefix_cache: "Prefix cache",
  scratch: "Scratch",
  process: "Process",
  reserved: "May be taken for context and work",
};

/** @param {Tiers} tiers */
export function tierBars(tiers) {
  const parts = Object.entries(PARTS).filter(([part]) => Object.values(tiers).some((tier) => tier[part] > 0));
  const total = (/** @type {string} */ tier) => parts.reduce((sum, [part]) => sum + (tiers[tier][part] ?? 0), 0);
  const longest = Math.max(...Object.keys(TIERS).map(total));
  const rows = Object.entries(TIERS).flatMap(([tier, title]) => {
    const bar = h("div", { class: "bar" });
    for (const [part, name] of parts.filter(([part]) => tiers[tier][part] > 0)) {
      const piece = bar.appendChild(h("span", { class: part, title: `${name}: ${bytes(tiers[tier][part])}` }));
      piece.style.width = `${(100 * tiers[tier][part]) / longest}%`;
    }
    return [h("span", {}, title), bar, h("span", { class: "figure" }, total(tier) ? bytes(total(tier)) : "–")];
  });
  const legend = parts.map(([part, name]) => h("span", {}, h("i", { class: part }), name));
  return h("div", { class: "tiers" }, rows, h("div", { class: "legend" }, legend));
}
