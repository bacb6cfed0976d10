// Shows Markdown that is still being written.

import { h } from "../common/dom.js";
import { copyButton } from "../common/icons.js";
import { parseBlocks } from "./blocks.js";
import { highlight } from "./highlight.js";
import { renderInline } from "./inline.js";

/** @typedef {import("./blocks.js").Block} Block */

const HEADINGS = /** @type {const} */ (["h1", "h2", "h3", "h4", "h5", "h6"]);

/**
 * @param {string} code
 * @param {string} language
 */
export function codeBlock(code, language, title = language) {
  const head = h("header", {}, h("span", {}, title), copyButton("Copy the code", () => code));
  return h("div", { class: "code" }, head, h("pre", { tabindex: 0 }, h("code", {}, highlight(code, language))));
}

/** @param {Block & { kind: "table" }} table */
function renderTable({ aligns, rows }) {
  const [head, ...body] = rows.map((cells, row) => {
    const columns = aligns.map((align, i) => h(row ? "td" : "th", { class: align }, renderInline(cells[i] ?? "")));
    return h("tr", {}, columns);
  });
  const table = h("table", {}, h("thead", {}, head), body.length > 0 && h("tbody", {}, body));
  return h("div", { class: "table" }, table);
}

/** @param {Block & { kind: "list" }} list */
function renderList({ start, loose, items }) {
  /** @param {Block} block */
  const inItem = (block) => (block.kind === "paragraph" && !loose ? renderInline(block.text) : [render(block)]);
  const children = items.map((blocks) => h("li", {}, blocks.flatMap(inItem)));
  return start === null ? h("ul", {}, children) : h("ol", { start: start !== 1 && start }, children);
}

/**
 * @param {Block} block
 * @returns {HTMLElement}
 */
function render(block) {
  switch (block.kind) {
    case "paragraph":
      return h("p", {}, renderInline(block.text));
    case "heading":
      return h(HEADINGS[block.level - 1], {}, renderInline(block.text));
    case "code":
      return codeBlock(block.text, block.language);
    case "rule":
      return h("hr");
    case "quote":
      return h("blockquote", {}, block.blocks.map(render));
    case "list":
      return renderList(block);
    case "table":
      return renderTable(block);
  }
}

export class Markdown {
  element = h("div", { class: "prose" });
  /** @type {string[]} Of each child. */
  #sources = [];

  /**
   * Keeps the blocks that have not changed, and with them the reader's selection.
   * @param {string} text
   */
  show(text) {
    const lines = text.replace(/\r?\n$/, "").split(/\r\n?|\n/);
    const blocks = parseBlocks(lines);
    const sources = blocks.map(({ from, to }) => lines.slice(from, to).join("\n"));
    let kept = 0;
    while (kept < sources.length && sources[kept] === this.#sources[kept]) kept++;
    for (let i = kept; i < this.#sources.length; i++) this.element.lastChild?.remove();
    for (const block of blocks.slice(kept)) this.element.append(render(block));
    this.#sources = sources;
  }
}
