// The compiled library, in a worker, and the files that it sees.
import { WeirError, canThread, failure } from "./support.js";
import { textServices } from "./text.js";
import { canUseGpu, gpuImports } from "./webgpu.js";

/**
 * Fills `out` from that position, and returns how much it read.
 * @typedef {(out: Uint8Array, at: number) => number} Read
 */

const EIO = 29;
const REMOTE_BLOCK = 1 << 20;

/** @param {Blob} blob @returns {Read} */
export const blobReader = (blob) => (out, at) => {
  const bytes = new /** @type {any} */ (globalThis).FileReaderSync().readAsArrayBuffer(blob.slice(at, at + out.length));
  out.set(new Uint8Array(bytes));
  return bytes.byteLength;
};

/**
 * For headers, which are read in order.
 * @param {string} url
 * @returns {Read}
 */
export function remoteReader(url) {
  let [start, block] = [0, new Uint8Array()];
  return (out, at) => {
    if (at < start || at >= start + block.length) {
      const get = new XMLHttpRequest();
      get.open("GET", url, false);
      get.responseType = "arraybuffer";
      get.setRequestHeader("range", `bytes=${at}-${at + REMOTE_BLOCK - 1}`);
      get.send();
      if (get.status !== 206) throw new Error("no ranges");
      [start, block] = [at, new Uint8Array(get.response)];
    }
    const part = block.subarray(at - start, at - start + out.length);
    out.set(part);
    return part.length;
  };
}

export class Engine {
  /** @type {any} */
  module;
  /** @type {any} bridge_call, which gives a promise if it can wait for a GPU. */
  #bridge;

  /** @param {string} folder @param {any} imports */
  async #instantiate(folder, imports) {
    if (canUseGpu()) Object.assign(imports.env, gpuImports(() => this.memory()));
    const code = await fetch(new URL(`${folder}/engine.wasm`, import.meta.url));
    const made = await WebAssembly.instantiate(await code.arrayBuffer(), imports);
    const bridge = made.instance.exports.bridge_call;
    this.#bridge = canUseGpu() ? /** @type {any} */ (WebAssembly).promising(bridge) : bridge;
    return made;
  }

  /** @param {number} threads */
  static async start(threads) {
    const folder = canThread() ? "threads" : "single";
    const { default: make } = await import(`./${folder}/engine.js`);
    const engine = new Engine();
    engine.module = await new Promise((resolve, reject) => {
      /** @type {(imports: object, take: (instance: object, module: object) => void) => unknown} */
      const instantiateWasm = (imports, take) => engine.#instantiate(folder, imports).then((made) => take(made.instance, made.module), reject);
      // A thread cannot start while this one waits for it, so a model's and a tower's are started now.
      make({ poolSize: 2 * (threads - 1), instantiateWasm }).then(resolve, reject);
    });
    engine.module.text = textServices(() => engine.memory());
    return engine;
  }

  /** @returns {Uint8Array} */
  memory() {
    return new Uint8Array(this.module.wasmMemory.buffer);
  }

  /** @param {string} name @param {number} size @param {Read} read */
  mount(name, size, read) {
    const { FS } = this.module;
    const path = `/model/${name}`;
    FS.mkdirTree(path.slice(0, path.lastIndexOf("/")));
    if (FS.analyzePath(path).exists) FS.unlink(path);
    const node = FS.create(path);
    node.usedBytes = size;
    /** @type {(stream: unknown, heap: unknown, address: number, length: number, at: number) => number} */
    const readInto = (_stream, _heap, address, length, at) => {
      try {
        return at < size ? read(this.memory().subarray(address >>> 0, (address >>> 0) + Math.min(length, size - at)), at) : 0;
      } catch {
        throw new FS.ErrnoError(EIO);
      }
    };
    node.stream_ops = { ...node.stream_ops, read: readInto };
  }

  /**
   * Gives `use` a way to copy bytes into the module's memory, for as long as it runs.
   * @template T
   * @param {(put: (bytes: Uint8Array) => number) => Promise<T>} use
   */
  async lend(use) {
    /** @type {number[]} */
    const blocks = [];
    try {
      return await use((bytes) => {
        const address = this.module._malloc(bytes.length + 1) >>> 0;
        if (!address) throw new RangeError("out of memory");
        blocks.push(address);
        this.memory().set(bytes, address);
        this.memory()[address + bytes.length] = 0;
        return address;
      });
    } finally {
      blocks.forEach((address) => this.module._free(address));
    }
  }

  /**
   * One of bridge.c's calls.
   * @param {string} name
   * @param {object} [members]
   */
  async call(name, members = {}) {
    const texts = [name, JSON.stringify(members)].map((text) => new TextEncoder().encode(text));
    const address = (await this.lend((put) => this.#bridge(...texts.map(put)))) >>> 0;
    if (!address) throw failure("OUT_OF_MEMORY", "out of memory", "Lower the budget.");
    const answer = JSON.parse(this.module.UTF8ToString(address));
    if (answer.error) throw new WeirError(answer.error);
    return answer;
  }
}
