// Conversations to and from files.

import { ask } from "../common/dialogs.js";
import { h } from "../common/dom.js";
import { branchOf, checkConversation, newId } from "./conversation.js";
import { saveConversation } from "./storage.js";

/** @typedef {import("./conversation.js").Conversation} Conversation */

/** @param {Conversation} conversation */
function asMarkdown(conversation) {
  const parts = branchOf(conversation).flatMap((message) => [
    `## ${{ user: "You", tool: "Tool result", assistant: message.model ?? "Assistant" }[message.role]}`,
    ...(message.attachments ?? []).map(({ name }) => `*Attached: ${name}*`),
    message.reasoning?.trim().replace(/^/gm, "> "),
    message.text,
    ...(message.calls ?? []).map((call) => `Calls \`${call.name}\`:\n\n${call.arguments.replace(/^/gm, "    ")}`),
  ]);
  return `${[`# ${conversation.title}`, ...parts].filter(Boolean).join("\n\n")}\n`;
}

/** @param {Conversation} conversation */
export async function exportConversation(conversation) {
  const about = "Markdown holds what is shown. JSON holds every version and attachment, and can be imported.";
  const kind = await ask("Export this conversation", [h("p", {}, about)], ["Markdown", "JSON"]);
  if (!kind) return;
  const text = kind === "JSON" ? JSON.stringify(conversation, null, 2) : asMarkdown(conversation);
  const name = conversation.title.match(/[\p{L}\p{N}]+/gu)?.slice(0, 8).join("-") ?? "conversation";
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: `${name}.${kind === "JSON" ? "json" : "md"}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

/**
 * Stores a file's conversation as a new one, and gives its id.
 * @param {File} file
 */
export async function importConversation(file) {
  let value;
  try {
    value = JSON.parse(await file.text());
  } catch {
    throw new Error(`${file.name} is not JSON in UTF-8`);
  }
  const conversation = { ...checkConversation(value), id: newId() };
  await saveConversation(conversation);
  return conversation.id;
}
