// Conversations in IndexedDB. Their titles are kept apart too, so that listing them reads no images.

import { Signal } from "../common/dom.js";
import { checkConversation } from "./conversation.js";

/**
 * @typedef {import("./conversation.js").Conversation} Conversation
 * @typedef {Pick<Conversation, "id" | "title" | "updated">} Heading
 */

const STORES = ["conversations", "headings"];

export const storageChanged = new Signal();
const otherTabs = new BroadcastChannel("weir");
otherTabs.onmessage = () => storageChanged.send();

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

/** @type {Promise<IDBDatabase> | undefined} */
let database;

function openDatabase() {
  const request = indexedDB.open("weir", 1);
  request.onupgradeneeded = () => STORES.forEach((name) => request.result.createObjectStore(name, { keyPath: "id" }));
  return resultOf(request);
}

/** @param {IDBTransactionMode} mode */
async function begin(mode) {
  const transaction = (await (database ??= openDatabase())).transaction(STORES, mode);
  const [conversations, headings] = STORES.map((name) => transaction.objectStore(name));
  return { transaction, conversations, headings };
}

/** @param {IDBTransaction} transaction */
async function finish(transaction) {
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(new Error(`this browser could not save: ${transaction.error?.name}`));
  });
  storageChanged.send();
  otherTabs.postMessage(null);
}

/** @returns {Promise<Heading[]>} The latest first. */
export async function listConversations() {
  const { headings } = await begin("readonly");
  return (await resultOf(headings.getAll())).sort((a, b) => b.updated - a.updated);
}

/** @param {string} id */
export async function loadConversation(id) {
  const { conversations } = await begin("readonly");
  const stored = await resultOf(conversations.get(id));
  return stored ? checkConversation(stored) : undefined;
}

/**
 * What another tab has added in the meantime is kept, as a branch.
 * @param {Conversation} conversation
 */
export async function saveConversation(conversation) {
  const { id, title, updated } = conversation;
  const { transaction, conversations, headings } = await begin("readwrite");
  const stored = await resultOf(conversations.get(id));
  const merged = new Map((stored ? checkConversation(stored).messages : []).map((m) => [m.id, m]));
  for (const message of conversation.messages) if (!merged.get(message.id)?.ending) merged.set(message.id, message);
  conversations.put({ ...conversation, messages: [...merged.values()] });
  headings.put({ id, title, updated });
  await finish(transaction);
}

/** @param {string} id */
export async function deleteConversation(id) {
  const { transaction, conversations, headings } = await begin("readwrite");
  conversations.delete(id);
  headings.delete(id);
  await finish(transaction);
}
