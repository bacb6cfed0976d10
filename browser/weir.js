// Weir in a page. docs/browser.md is the manual.
import { Line } from "./line.js";
import { canThread, failure } from "./support.js";
import { adapterFacts, findAdapter } from "./webgpu.js";

export { remove, stored } from "./store.js";
export { WeirError } from "./support.js";

/**
 * @typedef {object} LoadOptions
 * @property {"auto" | "cpu" | "webgpu"} [device] "auto" takes a real GPU if it has the model's ops.
 * @property {number} [budget] The most bytes of memory to take, in the tab and on the GPU each: half the machine's.
 * @property {string} [file] The GGUF file to take from the repository.
 * @property {number} [maxCtx] Tokens of prompt and reply together: 4,096.
 * @property {number} [poolBytes] The part of the budget for routed experts.
 * @property {Blob} [localFile] A GGUF file to read where it is, in place of the name.
 * @property {number} [threads] Half the logical cores, on a page that is cross-origin isolated, and otherwise
 *   1.
 * @property {string} [endpoint] A server like Hugging Face's.
 * @property {(progress: {file: string, loaded: number, total: number}) => void} [onProgress]
 * @property {AbortSignal} [signal]
 */
/** @typedef {{type: "text", text: string} | {type: "image", rgb: Uint8Array, width: number, height: number}} Block */
/** @typedef {{role: "system" | "user" | "assistant" | "tool", content: string | Block[], reasoning?: string}} Message */
/**
 * Sampling is as the model's makers recommend, and thinking is off.
 * @typedef {{maxNewTokens?: number, thinking?: boolean, temperature?: number, topK?: number, topP?: number,
 *   seed?: number, signal?: AbortSignal}} ReplyOptions
 */
/**
 * New text, which is reasoning if `thinking`; the latest token's id; and how many there are so far.
 * @typedef {{text: string, thinking: boolean, token: number, tokens: number}} Chunk
 */
/** @typedef {{text: string, reasoning: string, tokens: number, cachedTokens: number, decodeSeconds: number}} Reply */
/** @typedef {{architecture: string, device: string, vramBytes: number, vocabulary: number, maxCtx: number, threads: number, ramBytes: number, diskBytes: number, vision: boolean, think?: {openId: number, closeId: number}}} Info */

const cancelled = () => failure("CANCELLED", "the call was aborted, or its session disposed of", "Load again; a download resumes.");

/** What this page can use. */
export async function probe() {
  const { storage, hardwareConcurrency, deviceMemory = 4 } = /** @type {Navigator & {deviceMemory?: number}} */ (navigator);
  const { quota = 0, usage = 0 } = (await storage?.estimate().catch(() => undefined)) ?? {};
  const adapter = await findAdapter();
  return {
    gpu: adapter ? adapterFacts(adapter) : null,
    opfs: Boolean(await storage?.getDirectory?.().catch(() => null)),
    freeStorageBytes: quota - usage,
    threads: canThread() ? Math.max(hardwareConcurrency >> 1, 1) : 1,
    budget: deviceMemory * 2 ** 29,
  };
}

/**
 * Starts a worker with one call.
 * @param {string} call
 * @param {string} name
 * @param {LoadOptions} options
 * @param {boolean} [flag]
 */
async function begin(call, name, { onProgress, signal, ...options }, flag) {
  const machine = await probe();
  const { device = "auto", budget = machine.budget, threads = machine.threads, maxCtx = 4096, poolBytes = 0 } = options;
  if (!["auto", "cpu", "webgpu"].includes(device)) throw failure("UNSUPPORTED", `Weir has no ${device} device`, 'Use "auto", "cpu" or "webgpu".');
  if (![budget, threads, maxCtx, poolBytes + 1].every((number) => Number.isFinite(number) && number >= 1))
    throw failure("INVALID_ARGUMENT", "budget, threads, maxCtx and poolBytes must be positive numbers", "Leave them out.");
  if (signal?.aborted) throw cancelled();
  const line = new Line();
  const abort = () => line.close(cancelled());
  const limits = { device, budget: Math.floor(budget), threads: canThread() ? threads : 1, maxCtx };
  line.onProgress = onProgress;
  signal?.addEventListener("abort", abort);
  try {
    return { line, answer: await line.send(call, name, { ...options, ...limits }, flag) };
  } catch (error) {
    abort();
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/**
 * @param {string} name
 * @param {LoadOptions} options
 * @param {boolean} plans
 * @returns {Promise<Record<string, any>>}
 */
async function look(name, options, plans) {
  const { line, answer } = await begin("look", name, options, plans);
  line.close(cancelled());
  return answer;
}

/**
 * The JSON of `weir describe`. A model that is not stored is read by its headers alone.
 * @param {string} name
 * @param {LoadOptions} [options]
 */
export const describe = (name, options = {}) => look(name, options, false);

/**
 * The same for `weir plan`. If nothing fits, it has an `error`.
 * @param {string} name
 * @param {LoadOptions} [options]
 */
export const plan = (name, options = {}) => look(name, options, true);

/** A model in its worker. Calls run in the order that they are made; an iterator counts from its first pull. */
export class Session {
  #line;

  /** @param {Line} line @param {Info} info */
  constructor(line, info) {
    this.#line = line;
    this.info = info;
  }

  /** The tokens that open and close its reasoning, or null if it has none. */
  get think() {
    return this.info.think ?? null;
  }

  /** @param {Message[]} messages @param {ReplyOptions & {prompt?: string, prime?: boolean}} options */
  async *#events(messages, { signal, ...options }) {
    const end = await this.#line.turn();
    try {
      await this.#line.ask("start", messages, options);
      for (let event; !event?.done; yield event) {
        if (signal?.aborted) throw cancelled();
        event = await this.#line.ask("next");
      }
    } finally {
      end();
    }
  }

  /** @param {AsyncIterable<Chunk & Reply>} events @returns {Promise<Reply>} */
  async #collect(events) {
    const reply = { text: "", reasoning: "", tokens: 0, cachedTokens: 0, decodeSeconds: 0 };
    for await (const { text, thinking, tokens, cachedTokens, decodeSeconds } of events) {
      reply[thinking ? "reasoning" : "text"] += text;
      Object.assign(reply, { tokens, cachedTokens, decodeSeconds });
    }
    return reply;
  }

  /**
   * Leaving the loop ends the reply.
   * @param {Message[]} messages
   * @param {ReplyOptions} [options]
   * @returns {AsyncGenerator<Chunk>}
   */
  async *generate(messages, options = {}) {
    for await (const { text, thinking, token, tokens } of this.#events(messages, options)) if (text) yield { text, thinking, token, tokens };
  }

  /**
   * A whole reply.
   * @param {string | Message[]} messages
   * @param {ReplyOptions} [options]
   */
  run(messages, options = {}) {
    return this.#collect(this.#events(typeof messages === "string" ? [{ role: "user", content: messages }] : messages, options));
  }

  /**
   * Continues a text greedily, without a template.
   * @param {string} prompt
   * @param {{maxNewTokens?: number, signal?: AbortSignal}} [options]
   */
  complete(prompt, options = {}) {
    return this.#collect(this.#events([], { ...options, prompt }));
  }

  /**
   * Reads a system prompt ahead of need.
   * @param {string} system
   */
  async prime(system) {
    await this.#collect(this.#events([{ role: "system", content: system }], { prime: true }));
  }

  /** @param {string} text @returns {Promise<number[]>} */
  tokenize(text) {
    return this.#line.send("tokenize", text);
  }

  /**
   * After the last token.
   * @param {ArrayLike<number>} tokenIds
   * @returns {Promise<Float32Array>}
   */
  logits(tokenIds) {
    return this.#line.send("logits", Int32Array.from(tokenIds));
  }

  /**
   * Fetches and loads the repository's vision tower.
   * @param {Pick<LoadOptions, "onProgress">} [options]
   */
  async ensureVision(options = {}) {
    this.#line.onProgress = options.onProgress;
    if (!this.info.vision) this.info = await this.#line.send("ensureVision");
  }

  /** Frees its memory at once, and fails any call that is not over. */
  async dispose() {
    this.#line.close(cancelled());
  }
}

/**
 * Downloads a model unless it is stored, and opens it.
 * @param {string} name `owner/repo[:QUANT]`, or a GGUF file's URL
 * @param {LoadOptions} [options]
 */
export async function load(name, options = {}) {
  const { line, answer } = await begin("load", name, options);
  return new Session(line, answer);
}

/**
 * `load`, as a function that is its session's `run`.
 * @param {"text-generation"} task
 * @param {string} name
 * @param {LoadOptions} [options]
 */
export async function pipeline(task, name, options) {
  if (task !== "text-generation") throw failure("UNSUPPORTED", `Weir has no ${task} pipeline`, 'Use "text-generation".');
  const session = await load(name, options);
  return Object.assign(session.run.bind(session), { session, dispose: () => session.dispose() });
}
