// What the page's side and the worker's share.

/** Every failure. Its `code` is a name from the C library's `weir_status`, such as `BUDGET_TOO_SMALL`. */
export class WeirError extends Error {
  /** @param {{code: string, message: string, remedy: string, needBytes?: number}} facts */
  constructor({ code, message, remedy, needBytes }) {
    super(message);
    this.name = "WeirError";
    this.code = code;
    this.remedy = remedy;
    /** With `BUDGET_TOO_SMALL`, a budget that would work. */
    this.needBytes = needBytes;
  }
}

/** @param {string} code @param {string} message @param {string} remedy */
export const failure = (code, message, remedy) => new WeirError({ code, message, remedy });

/**
 * Gives the browser's own exceptions a code.
 * @param {any} error
 */
export function coded(error) {
  if (error instanceof WeirError) return error;
  if (error?.name === "QuotaExceededError")
    return failure("DISK_FULL", "this site's storage is full", "Remove a stored model, and load again to resume.");
  if (error?.name === "NoModificationAllowedError")
    return failure("BUSY", "another session is using the model's files", "Dispose of that session first.");
  if (error instanceof RangeError) return failure("OUT_OF_MEMORY", error.message, "Lower the budget.");
  if (error instanceof TypeError) return failure("INVALID_ARGUMENT", error.message, "Check the call's arguments.");
  return failure("IO_ERROR", String(error?.message ?? error), "Load the model again.");
}

/**
 * Several of the browser's functions refuse shared memory.
 * @param {Uint8Array} memory
 * @param {number} address
 * @param {number} size
 */
export const sharedCopy = (memory, address, size) => memory.slice(address, address + size);

/** A module of one function, which applies `i8x16.relaxed_swizzle` to its two arguments. */
const RELAXED = "AGFzbQEAAAABBwFgAnt7AXsDAgEACgsBCQAgACAB/YACCw==";

/** Whether the faster of the two builds can run. It has relaxed SIMD as well as threads. */
export const canThread = () => globalThis.crossOriginIsolated && WebAssembly.validate(Uint8Array.from(atob(RELAXED), (c) => c.charCodeAt(0)));
