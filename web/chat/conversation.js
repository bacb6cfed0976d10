// A conversation, as it is stored and exported. Its messages form a tree, so editing one loses nothing.

/**
 * @typedef {{ id: string, name: string, arguments: string }} Call
 * @typedef {{ kind: "image" | "video" | "audio" | "pdf", name: string, data: string }} Attachment `data` is a data URL.
 *
 * @typedef {object} Message
 * @property {string} id
 * @property {string | null} parent An earlier message.
 * @property {"user" | "assistant" | "tool"} role
 * @property {string} text
 * @property {Attachment[]} [attachments]
 * @property {string} [reasoning]
 * @property {Call[]} [calls]
 * @property {string} [callId] The call that a tool's message answers.
 * @property {string} [model]
 * @property {string} [ending] The reply's finish_reason. One that was cut off has none.
 * @property {string} [error]
 * @property {number} [tokens]
 * @property {number} [tokensPerSecond]
 * @property {number} [thoughtSeconds]
 *
 * @typedef {object} Conversation
 * @property {"weir-chat"} format
 * @property {number} version
 * @property {string} id
 * @property {string} title
 * @property {number} updated In milliseconds since 1970.
 * @property {Message[]} messages
 * @property {string | null} leaf The last message of the branch that is shown.
 */

const VERSION = 1;

export function newId() {
  return Array.from(crypto.getRandomValues(new Uint32Array(2)), (part) => part.toString(36)).join("");
}

/** @returns {Conversation} */
export function newConversation() {
  return { format: "weir-chat", version: VERSION, id: newId(), title: "", updated: 0, messages: [], leaf: null };
}

/**
 * Adds a message, as the new leaf.
 * @param {Conversation} conversation
 * @param {Omit<Message, "id" | "parent">} content
 */
export function addMessage(conversation, content, parent = conversation.leaf) {
  /** @type {Message} */
  const message = { id: newId(), parent, ...content };
  const words = content.text.trim().replace(/\s+/g, " ") || content.attachments?.[0]?.name || "";
  conversation.title ||= Array.from(words.slice(0, 200)).slice(0, 80).join("");
  conversation.messages.push(message);
  conversation.leaf = message.id;
  conversation.updated = Date.now();
  return message;
}

/**
 * The branch that is shown, from its first message.
 * @param {Conversation} conversation
 */
export function branchOf({ messages, leaf }) {
  const branch = [];
  for (const message of [...messages].reverse())
    if (message.id === leaf) {
      branch.push(message);
      leaf = message.parent;
    }
  return branch.reverse();
}

/**
 * Shows the branch through a message, as far as the latest that followed from it.
 * @param {Conversation} conversation
 * @param {Message} message
 */
export function followBranch(conversation, message) {
  const family = new Set([(conversation.leaf = message.id)]);
  for (const { id, parent } of conversation.messages)
    if (parent && family.has(parent)) family.add((conversation.leaf = id));
}

/**
 * @param {any} object
 * @param {string} type
 * @param {string} names Between spaces, each with a ? if it may be absent.
 */
function has(object, type, names) {
  return names.split(" ").every((name) => {
    const value = object?.[name.replace("?", "")];
    return value === undefined ? name.endsWith("?") : type === "array" ? Array.isArray(value) : typeof value === type;
  });
}

/** @param {Message} message */
function isSound(message) {
  return (
    has(message, "string", "id text reasoning? callId? model? ending? error?") &&
    has(message, "number", "tokens? tokensPerSecond? thoughtSeconds?") &&
    has(message, "array", "calls? attachments?") &&
    ["user", "assistant", "tool"].includes(message.role) &&
    (message.calls ?? []).every((call) => has(call, "string", "id name arguments")) &&
    (message.attachments ?? []).every((file) => has(file, "string", "kind name data") && /^data:/.test(file.data))
  );
}

/**
 * @param {any} value From storage or a file.
 * @returns {Conversation}
 */
export function checkConversation(value) {
  if (value?.format !== "weir-chat") throw new Error("this is not a conversation that Weir exported");
  if (value.version > VERSION) throw new Error("a newer version of Weir saved this conversation");
  /** @type {Set<string | null>} */
  const earlier = new Set([null]);
  const sound =
    has(value, "string", "id title") &&
    has(value, "number", "version updated") &&
    has(value, "array", "messages") &&
    value.messages.every(
      (/** @type {Message} */ m) => isSound(m) && earlier.has(m.parent) && !earlier.has(m.id) && earlier.add(m.id),
    );
  if (!sound || !earlier.has(value.leaf)) throw new Error("this conversation is damaged");
  return value;
}
