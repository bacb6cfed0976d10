// The page's end of a worker.
import { WeirError, coded, failure } from "./support.js";

export class Line {
  #worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  /** @type {{resolve: (value: any) => void, reject: (error: Error) => void} | undefined} */
  #waiting;
  /** @type {Error | undefined} */
  #ended;
  #turns = Promise.resolve();
  /** @type {((progress: import("./store.js").Progress) => void) | undefined} */
  onProgress;

  constructor() {
    this.#worker.onmessage = ({ data }) => {
      if (data.progress) this.onProgress?.(data.progress);
      else if (data.error) this.#waiting?.reject(new WeirError(data.error));
      else this.#waiting?.resolve(data.value);
    };
    this.#worker.onerror = ({ message = "it did not load" }) =>
      this.close(failure("DEVICE_ERROR", `the worker failed: ${message}`, "Serve all of Weir's files from the page's origin."));
  }

  /**
   * Resolves, in order of asking, to the function that ends the turn.
   * @returns {Promise<() => void>}
   */
  turn() {
    return new Promise((granted) => {
      this.#turns = this.#turns.then(() => new Promise((end) => granted(() => end())));
    });
  }

  /**
   * Within a turn.
   * @param {unknown[]} call
   * @returns {Promise<any>}
   */
  ask(...call) {
    return new Promise((resolve, reject) => {
      if (this.#ended) throw this.#ended;
      this.#waiting = { resolve, reject };
      this.#worker.postMessage(call);
    }).catch((error) => Promise.reject(coded(error)));
  }

  /**
   * In a turn of its own.
   * @param {unknown[]} call
   */
  async send(...call) {
    const end = await this.turn();
    return this.ask(...call).finally(end);
  }

  /**
   * Frees all the worker's memory and files.
   * @param {Error} reason for any call from now on
   */
  close(reason) {
    this.#worker.terminate();
    this.#waiting?.reject((this.#ended ??= reason));
  }
}
