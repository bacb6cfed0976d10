// One message on the screen.

import { fill, fitHeight, h } from "../common/dom.js";
import { duration, facts, rate, whole } from "../common/format.js";
import { copyButton, icon, iconButton } from "../common/icons.js";
import { Markdown, codeBlock } from "../markdown/render.js";
import { currentModel } from "../models/catalog.js";
import { removable, showAttachment } from "./attachments.js";
import { isSendKey } from "./composer.js";

/**
 * @typedef {import("./conversation.js").Message} Message
 * @typedef {import("./conversation.js").Call} Call
 * @typedef {import("./conversation.js").Attachment} Attachment
 *
 * @typedef {object} Actions
 * @property {(message: Message) => Message[]} versions
 * @property {(version: Message) => void} choose
 * @property {(message: Message, text: string, attachments?: Attachment[]) => void} edit
 * @property {(message: Message) => void} regenerate
 *
 * @typedef {{ element: HTMLElement, update: (writing: boolean) => void }} MessageView
 */

/**
 * @param {Message} message
 * @param {Actions} actions
 */
function versionPicker(message, actions) {
  const versions = actions.versions(message);
  const at = versions.indexOf(message);
  if (versions.length < 2) return [];
  const previous = iconButton("previous", "Previous version", () => actions.choose(versions[at - 1]));
  const next = iconButton("next", "Next version", () => actions.choose(versions[at + 1]));
  previous.disabled = at === 0;
  next.disabled = at === versions.length - 1;
  return [previous, h("span", { class: "version" }, `${at + 1} / ${versions.length}`), next];
}

/**
 * @param {string} text
 * @param {(text: string) => void} send
 * @param {() => void} cancel
 */
function editor(text, send, cancel) {
  const area = h("textarea", { "aria-label": "Edited message", dir: "auto" }, text);
  area.oninput = () => fitHeight(area);
  area.onkeydown = (event) => {
    if (event.key === "Escape") cancel();
    if (!isSendKey(event)) return;
    event.preventDefault();
    send(area.value);
  };
  queueMicrotask(() => {
    fitHeight(area);
    area.focus();
    area.setSelectionRange(text.length, text.length);
  });
  const confirm = h("button", { class: "primary", onclick: () => send(area.value) }, "Send");
  const answers = h("div", { class: "answers" }, confirm, h("button", { onclick: cancel }, "Cancel"));
  return h("div", { class: "editor" }, area, answers);
}

/**
 * @param {Message} message
 * @param {Actions} actions
 * @returns {MessageView}
 */
function userView(message, actions) {
  const element = h("article", { class: "message user", "aria-label": "You" });
  const files = h("div", { class: "attachments" });
  function edit() {
    let kept = message.attachments;
    /** @type {(left?: Attachment[]) => void} */
    const keep = (left) => fill(files, (kept = left) && removable(left, keep));
    keep(kept);
    fill(element, files, editor(message.text, (text) => actions.edit(message, text, kept), show));
  }
  function show() {
    fill(files, message.attachments?.map(showAttachment));
    const buttons = [copyButton("Copy", () => message.text), iconButton("edit", "Edit", edit)];
    const bubble = message.text && h("div", { class: "bubble", dir: "auto" }, message.text);
    fill(element, files, bubble, h("footer", {}, versionPicker(message, actions), buttons));
  }
  return { element, update: show };
}

/** @param {Call} call */
function callBlock(call) {
  const block = codeBlock(call.arguments, "json", call.name);
  block.classList.add("call");
  block.firstElementChild?.firstElementChild?.prepend(icon("tool"));
  return block;
}

/** @param {Message} message */
function summaryOf({ model, ending, error, tokens, tokensPerSecond }) {
  return facts(
    ending === "length" ? "Reached the length limit" : !ending && !error && "Stopped",
    model?.split("/").pop(),
    tokens && `${whole(tokens)} tokens`,
    tokensPerSecond && `${rate(tokensPerSecond)} tokens/s`,
  );
}

/**
 * @param {Message} message
 * @param {Actions} actions
 * @returns {MessageView}
 */
function assistantView(message, actions) {
  const thoughts = new Markdown();
  const answer = new Markdown();
  const label = h("span");
  const showThoughts = () => thinking.open && thoughts.show(message.reasoning ?? "");
  const summary = h("summary", {}, icon("think"), label, icon("next"));
  /** @type {HTMLDetailsElement} */
  const thinking = h("details", { class: "thinking", ontoggle: showThoughts }, summary, thoughts.element);
  const rest = h("div", { class: "rest" });
  const element = h("article", { class: "message assistant", "aria-label": "Reply" }, thinking, answer.element, rest);

  function footer() {
    const copy = copyButton("Copy", () => message.text);
    const again = iconButton("redo", "Regenerate", () => actions.regenerate(message));
    return h("footer", {}, versionPicker(message, actions), copy, again, h("small", {}, summaryOf(message)));
  }

  /** @param {boolean} writing */
  function update(writing) {
    const pondering = writing && !message.text && !message.calls;
    element.ariaBusy = `${writing}`;
    thinking.hidden = !message.reasoning?.trim();
    label.textContent = pondering ? "Thinking…" : `Thought for ${duration(message.thoughtSeconds ?? 0)}`;
    showThoughts();
    answer.show(message.text);
    const failure = message.error && h("p", { class: "failure", role: "alert" }, message.error);
    const cold = pondering && !message.reasoning && !currentModel()?.loaded;
    const loading = cold && h("p", { class: "waiting" }, "Loading the model…");
    fill(rest, loading, message.calls?.map(callBlock), failure, !writing && footer());
  }
  return { element, update };
}

/**
 * @param {Message} message
 * @param {Actions} actions
 * @returns {MessageView}
 */
export function messageView(message, actions) {
  if (message.role === "user") return userView(message, actions);
  if (message.role === "assistant") return assistantView(message, actions);
  return { element: h("article", { class: "message tool" }, codeBlock(message.text, "", "Result")), update() {} };
}

/**
 * The page runs no tools, so the user gives their results.
 * @param {Call[]} calls
 * @param {(results: string[]) => void} send
 */
export function resultsForm(calls, send) {
  const areas = calls.map(() => h("textarea", { rows: 2 }));
  const fields = calls.map(({ name }, i) => h("label", {}, `Result of ${name}`, areas[i]));
  const button = h("button", { class: "primary", onclick: () => send(areas.map((a) => a.value)) }, "Send results");
  return h("div", { class: "results" }, fields, h("div", { class: "answers" }, button));
}
