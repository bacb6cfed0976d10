// The compiled library, in a worker, and the files that it sees.
import { WeirError, canThread, failure } from "./support.js";
import { textServices } from "./text.js";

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
  /** @param {any} module */
  constructor(module) {
    this.module = module;
  }

  /** @param {number} threads */
  static async start(threads) {
    const { default: make } = await import(`./${canThread() ? "threads" : "single"}/engine.js`);
    // A thread cannot start while this one waits for it, so a model's and a tower's are started now.
    const module = await make({ poolSize: 2 * (threads - 1) });
    const engine = new Engine(module);
    module.text = textServices(() => engine.memory());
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
   * @param {(put: (bytes: Uint8Array) => number) => T} use
   */
  lend(use) {
    /** @type {number[]} */
    const blocks = [];
    try {
      return use((bytes) => {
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
  call(name, members = {}) {
    const texts = [name, JSON.stringify(members)].map((text) => new TextEncoder().encode(text));
    const address = this.lend((put) => this.module._bridge_call(...texts.map(put)));
    if (!address) throw failure("OUT_OF_MEMORY", "out of memory", "Lower the budget.");
    const answer = JSON.parse(this.module.UTF8ToString(address));
    if (answer.error) throw new WeirError(answer.error);
    return answer;
  }
}
