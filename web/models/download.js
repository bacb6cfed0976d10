import { stream } from "../common/api.js";
import { h } from "../common/dom.js";
import { bytes, duration, facts, sentence } from "../common/format.js";
import { iconButton } from "../common/icons.js";
import { refreshModels } from "./catalog.js";

/**
 * Starts a download, and gives the card that shows it. The card removes itself when the model is there.
 * @param {string} model
 */
export function downloadCard(model) {
  const canceller = new AbortController();
  const bar = h("progress", { "aria-label": `Downloading ${model}` });
  const status = h("p", { class: "about" }, "Starting…");
  const cancel = iconButton("close", "Cancel the download", () => {
    canceller.abort();
    card.remove();
  });
  const title = h("div", { class: "name" }, h("h3", {}, model), status);
  const card = h("div", { class: "card download" }, h("header", {}, title, cancel), bar);

  async function run() {
    let first = { digest: "", completed: 0, time: 0 };
    for await (const { digest, completed, total, status: what } of stream("api/pull", { model }, canceller.signal)) {
      if (what === "success") return;
      if (!total) continue;
      if (digest !== first.digest) first = { digest, completed, time: performance.now() };
      const speed = (1000 * (completed - first.completed)) / (performance.now() - first.time);
      const left = speed > 0 && `${bytes(speed)}/s · ${duration((total - completed) / speed)} left`;
      bar.value = completed / total;
      status.textContent = facts(what, `${bytes(completed)} of ${bytes(total)}`, left);
    }
    throw new Error("the download broke off, and will resume if you start it again");
  }

  run().then(
    () => refreshModels().then(() => card.remove()),
    (error) => {
      status.remove();
      bar.replaceWith(h("p", { class: "failure", role: "alert" }, sentence(error)));
      cancel.title = cancel.ariaLabel = "Dismiss";
    },
  );
  return card;
}
