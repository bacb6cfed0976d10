// Replies under way. They go on while the page shows something else.

import { stream } from "../common/api.js";
import { notify } from "../common/dialogs.js";
import { Signal } from "../common/dom.js";
import { sentence } from "../common/format.js";
import { currentModel, refreshModels } from "../models/catalog.js";
import { requestSettings } from "../settings/rules.js";
import { partFor } from "./attachments.js";
import { addMessage, branchOf } from "./conversation.js";
import { saveConversation } from "./storage.js";

/**
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {import("./conversation.js").Message} Message
 */

/** @type {Map<string, { conversation: Conversation, message: Message, stop: () => Promise<void> }>} By conversation. */
export const replies = new Map();
export const replyChanged = new Signal();

/** @param {Message} message */
function onWire({ role, text, attachments, reasoning, calls, callId }) {
  return {
    role,
    content: attachments?.length ? [...attachments.map(partFor), { type: "text", text }] : text,
    reasoning_content: reasoning,
    tool_calls: calls?.map(({ id, ...call }) => ({ id, type: "function", function: call })),
    tool_call_id: callId,
  };
}

/**
 * @param {Message} message
 * @param {any} choice Of a chunk of Chat Completions.
 */
function addChoice(message, { delta, finish_reason }) {
  message.text += delta.content ?? "";
  if (delta.reasoning_content) message.reasoning = (message.reasoning ?? "") + delta.reasoning_content;
  for (const { index, id, function: part } of delta.tool_calls ?? []) {
    const calls = (message.calls ??= []);
    (calls[index] ??= { id, name: part.name, arguments: "" }).arguments += part.arguments;
  }
  if (finish_reason) message.ending = finish_reason;
}

/**
 * @param {Message} message
 * @param {Message[]} history
 * @param {AbortSignal} signal
 */
async function receive(message, history, signal) {
  const { system, ...settings } = await requestSettings();
  const said = history.filter((m) => m.role !== "assistant" || m.text || m.calls);
  const messages = [...(system ? [{ role: "system", content: system }] : []), ...said.map(onWire)];
  const body = { ...settings, model: message.model, messages, stream_options: { include_usage: true } };
  let began = 0;
  for await (const { choices, usage } of stream("v1/chat/completions", body, signal)) {
    if (choices[0]) addChoice(message, choices[0]);
    if (message.text || message.reasoning || message.calls) began ||= performance.now();
    const seconds = began && (performance.now() - began) / 1000;
    if (choices[0]?.delta.reasoning_content) message.thoughtSeconds = seconds;
    if (usage) message.tokens = usage.completion_tokens;
    if (usage && seconds > 0.2) message.tokensPerSecond = (usage.completion_tokens - 1) / seconds;
    replyChanged.send();
  }
  if (!message.ending) throw new Error("the reply broke off");
}

/**
 * Adds the assistant's answer to the message `parent`.
 * @param {Conversation} conversation
 */
export function startReply(conversation, parent = conversation.leaf) {
  const model = currentModel();
  const history = branchOf({ ...conversation, leaf: parent });
  const message = addMessage(conversation, { role: "assistant", text: "", model: model?.name }, parent);
  const canceller = new AbortController();
  const save = () => saveConversation(conversation).catch(notify);
  let saved = JSON.stringify(message);
  const saver = setInterval(() => saved !== (saved = JSON.stringify(message)) && save(), 1000);

  const finished = receive(message, history, canceller.signal)
    .catch((error) => {
      if (!canceller.signal.aborted) message.error = sentence(error);
    })
    .then(async () => {
      clearInterval(saver);
      await save();
      replies.delete(conversation.id);
      replyChanged.send();
      if (!model?.loaded) refreshModels();
    });
  replies.set(conversation.id, { conversation, message, stop: () => (canceller.abort(), finished) });
  replyChanged.send();
  save();
}
