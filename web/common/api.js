// Calls to the server. Paths are relative, so that a proxy may serve it all under a prefix.

import { currentKey, replaceKey } from "./key.js";

/** @type {typeof fetch | undefined} In the browser package's demo, this stands in for the server. */
export const inTab = /** @type {any} */ (globalThis).weirInTab;

/** @typedef {{ method?: string, signal?: AbortSignal }} How */

/**
 * Throws the refusal that a body holds, in OpenAI's shape or Ollama's.
 * @param {any} body
 */
function checked(body) {
  if (body.error) throw new Error(body.error.message ?? body.error);
  return body;
}

/**
 * @param {string} path
 * @param {object} [body]
 * @param {How} [how]
 * @returns {Promise<Response>} One that succeeded.
 */
export async function call(path, body, how = {}) {
  const key = currentKey();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const request = { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body), ...how };
  const response = await (inTab ?? fetch)(path, request).catch(() => {
    throw new Error("The server does not answer. Is weir serve still running?");
  });
  if (response.ok) return response;
  if (response.status === 401) {
    if (await replaceKey(key)) return call(path, body, how);
    throw new Error("This server needs its API key. Reload the page to enter it.");
  }
  checked(await response.json().catch(() => ({})));
  throw new Error(`The server answered with status ${response.status}.`);
}

/**
 * @param {string} path
 * @param {object} [body]
 * @param {How} [how]
 */
export async function json(path, body, how) {
  return (await call(path, body, how)).json();
}

/**
 * The objects of a stream of server-sent events or JSON lines.
 * @param {string} path
 * @param {object} body
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<any>}
 */
export async function* stream(path, body, signal) {
  const response = await call(path, { ...body, stream: true }, { signal });
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; reader; ) {
    const { value, done } = await reader.read().catch(() => {
      throw new Error("The connection to the server broke off.");
    });
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.map((text) => text.replace(/^data: /, "")))
      if (line.startsWith("{")) yield checked(JSON.parse(line));
  }
}
