// Answers the chat page's requests within the tab, as `weir serve` would.
import * as weir from "../weir.js";

/** @typedef {(body: any, signal?: AbortSignal) => Promise<unknown> | AsyncGenerator<unknown>} Route */

/** The address may give these, as in ?device=cpu&budget=2e9. */
const asked = new URLSearchParams(location.search);
/** @type {weir.LoadOptions} */
const HOW = Object.fromEntries(["device", "budget", "maxCtx"].flatMap((name) => (asked.has(name) ? [[name, Number(asked.get(name)) || asked.get(name)]] : [])));
// A page that is tried out beside its own copy of the Hub says so in its markup.
HOW.endpoint = document.querySelector("meta[name=hub]")?.getAttribute("content") ?? undefined;

const OPTIONS = [
  ["--system", "text", "The system message"],
  ["--think", "switch", "Whether the model reasons before it answers"],
  ["--max-tokens", "integer", "The longest reply", [1, 1 << 30]],
  ["--temperature", "number", "Randomness; 0 always takes the likeliest token", [0, 100]],
  ["--top-k", "integer", "Draw from the N likeliest tokens; 0 is off", [0, 1 << 30]],
  ["--top-p", "number", "Draw from the likeliest tokens that add up to X; 1 is off", [0, 1]],
  ["--seed", "integer", "Makes sampling repeatable", [0, 1 << 30]],
].map(([name, type, help, range]) => ({ name, type, help, range, default: null, group: "Replies", commands: [], excludes: [] }));

/** @type {{name: string, session: Promise<weir.Session>} | undefined} One model is loaded at a time. */
let loaded;

async function unload() {
  const session = await loaded?.session.catch(() => undefined);
  loaded = undefined;
  await session?.dispose();
}

/** @param {string} name @param {weir.LoadOptions} [options] */
function sessionOf(name, options) {
  if (loaded?.name === name) return loaded.session;
  const own = { name, session: unload().then(() => weir.load(name, { ...HOW, ...options })) };
  own.session.then(() => (loaded = own), () => {});
  return own.session;
}

/** @param {string} url @returns {Promise<weir.Block>} */
async function imageAt(url) {
  const bitmap = await createImageBitmap(await (await fetch(url)).blob());
  const { width, height } = bitmap;
  const canvas = /** @type {CanvasRenderingContext2D} */ (Object.assign(document.createElement("canvas"), { width, height }).getContext("2d"));
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(bitmap, 0, 0);
  return { type: "image", rgb: new Uint8Array(canvas.getImageData(0, 0, width, height).data.filter((_, i) => i % 4 < 3)), width, height };
}

/** @param {any} message of Chat Completions @returns {Promise<weir.Message>} */
async function messageOf({ role, content, reasoning_content: reasoning }) {
  if (typeof content === "string") return { role, content, reasoning };
  return { role, content: await Promise.all(content.map((/** @type {any} */ part) => (part.image_url ? imageAt(part.image_url.url) : part))) };
}

/** @type {Record<string, Route>} */
const ROUTES = {
  "weir/options": async () => OPTIONS,
  "weir/describe": ({ model }) => weir.describe(model, HOW).then((facts) => ({ ...facts, models: [], repository: model })),
  "weir/plan": ({ model }) => weir.plan(model, HOW),
  "api/tags": async () => ({ models: (await weir.stored()).filter((m) => m.complete).map(({ id, bytes }) => ({ name: id, size: bytes, details: {} })) }),
  "api/ps": async () => ({ models: loaded ? [{ name: loaded.name, context_length: (await loaded.session).info.maxCtx }] : [] }),
  async "api/show"({ model }) {
    const { architecture, vision, think } = (await sessionOf(model)).info;
    return { details: { family: architecture }, capabilities: [vision && "vision", think && "thinking"].filter(Boolean) };
  },
  "api/generate": ({ model, keep_alive }) => (keep_alive === 0 ? unload() : sessionOf(model)).then(() => ({})),
  async "api/delete"({ model }) {
    if (loaded?.name === model) await unload();
    await weir.remove(model);
    return {};
  },
  async *"api/pull"({ model }, signal) {
    let progress;
    const onProgress = (/** @type {any} */ { file, loaded: completed, total }) => (progress = { status: file, digest: file, completed, total });
    const loading = sessionOf(model, { onProgress, signal });
    while (!(await Promise.race([loading, new Promise((wake) => setTimeout(wake, 100))]))) if (progress) yield progress;
    yield { status: "success" };
  },
  async *"v1/chat/completions"(body, signal) {
    const { temperature, seed, top_k: topK, top_p: topP, max_tokens: maxNewTokens } = body;
    const how = { temperature, seed, topK, topP, maxNewTokens, signal, thinking: body.chat_template_kwargs?.enable_thinking };
    let count = 0;
    for await (const { text, thinking, tokens } of (await sessionOf(body.model)).generate(await Promise.all(body.messages.map(messageOf)), how)) {
      count = tokens;
      yield { choices: [{ delta: { [thinking ? "reasoning_content" : "content"]: text } }] };
    }
    yield { choices: [{ delta: {}, finish_reason: count === maxNewTokens ? "length" : "stop" }], usage: { completion_tokens: count } };
  },
};

/** @param {any} error */
const refusal = ({ message, remedy }) => ({ error: { message: remedy ? `${message}. ${remedy}` : message } });

/** @param {AsyncGenerator<unknown>} events */
function lines(events) {
  return new ReadableStream({
    async pull(controller) {
      const { done, value } = await events.next().catch((error) => ({ done: false, value: refusal(error) }));
      if (done) controller.close();
      else controller.enqueue(new TextEncoder().encode(`${JSON.stringify(value)}\n`));
    },
  });
}

/** @param {string} path @param {{body?: string, signal?: AbortSignal}} request */
async function answer(path, { body = "{}", signal }) {
  const result = ROUTES[path](JSON.parse(body), signal);
  if (!(result instanceof Promise)) return new Response(lines(result));
  return result.then(
    (value) => new Response(JSON.stringify(value)),
    (error) => new Response(JSON.stringify(refusal(error)), { status: 400 }),
  );
}

Object.assign(globalThis, { weirInTab: answer });
