// What the server says of a model before it is loaded or downloaded.

import { json } from "../common/api.js";
import { fill, h } from "../common/dom.js";
import { bytes, facts, percent, rate, sentence, whole } from "../common/format.js";
import { tierBars } from "../common/tiers.js";

/** @type {Record<string, string | undefined>} */
const ROUTES = {
  gpu_resident: "All on the GPU",
  gpu_paged: "On the GPU, with experts paged in",
  gpu_streamed: "On the GPU, with layers streamed from RAM",
  cpu_resident: "On the CPU, from RAM",
  cpu_paged: "On the CPU, with experts paged from disk",
  cpu_streamed: "On the CPU, with layers streamed from disk",
};

/** @param {any} route As docs/planning.md has it. */
function verdict(route) {
  const says = route.ok ? `About ${rate(route.decode_tok_s)} tokens/s.` : sentence(route.message);
  return [h("dt", {}, ROUTES[route.route] ?? route.route), h("dd", {}, says)];
}

/** @param {any} plan */
function showPlan(plan) {
  const others = h("dl", {}, plan.routes.filter((/** @type {any} */ r) => r.route !== plan.route).flatMap(verdict));
  const why = h("details", {}, h("summary", {}, "The other ways to run it"), others);
  if (!plan.route) return [h("p", { class: "failure" }, `${sentence(plan.error.message)} ${plan.error.remedy}`), why];
  const figures = facts(
    plan.decode_tok_s && `about ${rate(plan.decode_tok_s)} tokens/s`,
    `context of ${whole(plan.max_context)}`,
    plan.expert_hit_rate < 1 && `${percent(plan.expert_hit_rate, 1)} of experts at hand`,
    plan.disk_bytes_per_token > 1e6 && `${bytes(plan.disk_bytes_per_token)} read a token`,
  );
  // The prefix cache takes only memory that is spare, and would dwarf a small model.
  for (const tier of Object.values(plan.tiers)) tier.prefix_cache = 0;
  const headline = h("p", {}, h("strong", {}, ROUTES[plan.route] ?? plan.route), ` · ${figures}`);
  return [headline, tierBars(plan.tiers), why];
}

/** The server measures for one plan at a time. */
let queue = Promise.resolve();

/**
 * @param {string} model
 * @param {(plan: any) => void} [onPlan]
 */
export function planPanel(model, onPlan) {
  const panel = h("div", { class: "plan" }, h("p", { class: "waiting" }, "Measuring this machine…"));
  queue = queue.then(async () => {
    try {
      const plan = await json("weir/plan", { model });
      fill(panel, showPlan(plan));
      onPlan?.(plan);
    } catch (error) {
      fill(panel, h("p", { class: "failure", role: "alert" }, sentence(error)));
    }
  });
  return panel;
}
