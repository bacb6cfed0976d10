// The conversation that is open.

import { notify } from "../common/dialogs.js";
import { fill, h } from "../common/dom.js";
import { iconButton } from "../common/icons.js";
import { catalog, currentModel, modelsChanged } from "../models/catalog.js";
import { modelPicker } from "../models/picker.js";
import { Composer } from "./composer.js";
import { addMessage, branchOf, followBranch, newConversation } from "./conversation.js";
import { messageView, resultsForm } from "./message.js";
import { replies, replyChanged, startReply } from "./reply.js";
import { loadConversation, saveConversation } from "./storage.js";
import { exportConversation } from "./transfer.js";

let conversation = newConversation();
/** @type {import("./message.js").MessageView | undefined} Of the message that is being written. */
let writing;
let following = true; // the end of the text, until the reader scrolls up
let frame = 0;

const thread = h("div", { class: "thread" });
const scroller = h("div", { class: "scroller" }, thread);
const exporter = iconButton("download", "Export", () => exportConversation(conversation));
const toEnd = iconButton("down", "Go to the end", () => follow(true));
const composer = new Composer(send, stop);
const element = h("div", { class: "chat" }, scroller, h("div", { class: "dock" }, toEnd, composer.element));

/** @type {import("./message.js").Actions} */
const actions = {
  versions: (message) => conversation.messages.filter((other) => other.parent === message.parent),
  async choose(version) {
    await stop();
    followBranch(conversation, version);
    draw();
    saveConversation(conversation).catch(notify);
  },
  async edit({ parent }, text, attachments) {
    await stop();
    addMessage(conversation, { role: "user", text, attachments }, parent);
    answer();
  },
  async regenerate({ parent }) {
    await stop();
    answer(parent);
  },
};

function stop() {
  return replies.get(conversation.id)?.stop();
}

function answer(parent = conversation.leaf) {
  startReply(conversation, parent);
  following = true;
  draw();
  composer.focus();
}

/**
 * @param {string} text
 * @param {import("./conversation.js").Attachment[]} attachments
 */
function send(text, attachments) {
  addMessage(conversation, { role: "user", text, ...(attachments.length > 0 && { attachments }) });
  history.replaceState(null, "", `#/chat/${conversation.id}`);
  answer();
}

/** @param {import("./conversation.js").Call[]} calls */
function askForResults(calls) {
  return resultsForm(calls, (results) => {
    calls.forEach(({ id }, i) => addMessage(conversation, { role: "tool", text: results[i], callId: id }));
    answer();
  });
}

function welcome() {
  const mark = h("img", { src: "page/icon.svg", alt: "" });
  /** @type {(title: string, text: string, more?: Node) => HTMLElement} */
  const say = (title, text, more) => h("div", { class: "welcome" }, mark, h("h1", {}, title), h("p", {}, text), more);
  if (!catalog.known) return null;
  if (catalog.failure) return say("No connection", catalog.failure);
  if (currentModel()) return say("What is on your mind?", "Your chats are saved in this browser, and nowhere else.");
  const link = h("a", { class: "button primary", href: "#/models" }, "Get a model");
  return say("No models yet", "Download one from Hugging Face to start.", link);
}

function follow(on = following) {
  following = toEnd.hidden = on;
  if (on) scroller.scrollTop = scroller.scrollHeight;
}

function draw() {
  const branch = branchOf(conversation);
  const reply = replies.get(conversation.id);
  const views = branch.map((message) => {
    const view = messageView(message, actions);
    view.update(message === reply?.message);
    return view;
  });
  writing = reply && views.at(-1);
  fill(thread, views.length ? views.map((view) => view.element) : welcome());
  exporter.hidden = !views.length;
  if (element.isConnected) document.title = conversation.title || "Weir";
  settle();
}

/** Brings the end of the thread up to date. */
function settle() {
  const busy = replies.has(conversation.id);
  const last = conversation.messages.find(({ id }) => id === conversation.leaf);
  writing?.update(busy);
  if (!busy) writing = undefined;
  if (!busy && last?.calls && !thread.querySelector(".results")) thread.append(askForResults(last.calls));
  composer.update(busy);
  follow();
}

replyChanged.listen(() => {
  cancelAnimationFrame(frame);
  if (writing) frame = requestAnimationFrame(settle);
});
modelsChanged.listen(() => (conversation.leaf ? composer.update(replies.has(conversation.id)) : draw()));

let lastTop = 0;
scroller.onscroll = () => {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  if (atEnd || scroller.scrollTop < lastTop) following = toEnd.hidden = atEnd;
  lastTop = scroller.scrollTop;
};
element.addEventListener("dragover", (event) => {
  if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
});
element.addEventListener("drop", (event) => {
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  composer.attach([...event.dataTransfer.files]);
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && element.isConnected && !document.querySelector("dialog, .editor")) stop();
});

/** @type {import("../main.js").View} */
export const chatView = {
  element,
  bar: [modelPicker(), exporter],
  async enter(id, left) {
    fill(thread);
    const found = replies.get(id)?.conversation ?? (id ? await loadConversation(id).catch(notify) : undefined);
    if (left.aborted) return;
    conversation = found ?? newConversation();
    following = true;
    draw();
    composer.focus();
  },
};
