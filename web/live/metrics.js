// The server's Prometheus metrics, as samples for each loaded model.

import { call } from "../common/api.js";

/** @typedef {Record<string, number>} Sample By the metric's name without "weir_", and `time` in seconds. */

/** @returns {Promise<Map<string, Sample>>} */
export async function sampleModels() {
  const text = await (await call("metrics")).text();
  const time = performance.now() / 1000;
  const samples = new Map();
  for (const [, name, label, value] of text.matchAll(/^weir_(\w+)\{model="(.*)"\} (\d+)$/gm)) {
    const model = label.replace(/\\(.)/g, (_, escaped) => (escaped === "n" ? "\n" : escaped));
    samples.set(model, { time, ...samples.get(model), [name]: Number(value) });
  }
  return new Map([...samples].filter(([, sample]) => sample.model_loaded));
}

/**
 * How fast a counter rose between each sample and the next.
 * @param {Sample[]} samples
 * @param {string} name
 */
export function rates(samples, name) {
  return samples.slice(1).map((now, i) => Math.max(0, now[name] - samples[i][name]) / (now.time - samples[i].time));
}
