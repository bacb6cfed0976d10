// Models in the origin's private file system. docs/browser.md has the format.
import { request, towerFiles } from "./hub.js";
import { coded, failure } from "./support.js";

/** @typedef {import("./hub.js").Remote} Remote */
/** @typedef {import("./hub.js").Offer & {format: 1, id: string}} Listing */
/** @typedef {{file: string, loaded: number, total: number}} Progress */

const [ROOT, LISTING] = ["weir", "listing.json"];

async function root() {
  const all = await globalThis.navigator.storage?.getDirectory?.().catch(() => null);
  if (all) return all.getDirectoryHandle(ROOT, { create: true });
  throw failure("UNSUPPORTED", "this page has no private storage", "Use HTTPS outside private browsing, or pass localFile.");
}

/**
 * Any text as a file's name.
 * @param {string} text
 */
async function nameFor(text) {
  const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  return [...digest.subarray(0, 16)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {FileSystemDirectoryHandle} folder @returns {Promise<Listing | null>} */
async function listingIn(folder) {
  try {
    const listing = JSON.parse(await (await (await folder.getFileHandle(LISTING)).getFile()).text());
    return listing.format === 1 ? listing : null;
  } catch {
    return null;
  }
}

/** One model's files. A file's name includes its version, so a download never resumes into other bytes. */
export class Shelf {
  /** @param {FileSystemDirectoryHandle} folder @param {Listing} listing */
  constructor(folder, listing) {
    this.folder = folder;
    this.listing = listing;
  }

  /** @param {string} id */
  static async find(id) {
    const folder = await (await root()).getDirectoryHandle(await nameFor(id)).catch(() => null);
    const listing = folder && (await listingIn(folder));
    return listing && new Shelf(folder, listing);
  }

  /**
   * Keeps whatever part of the offer an earlier try has fetched.
   * @param {string} id
   * @param {import("./hub.js").Offer} offer
   */
  static async start(id, offer) {
    const folder = await (await root()).getDirectoryHandle(await nameFor(id), { create: true });
    const shelf = new Shelf(folder, { format: 1, id, ...offer });
    const wanted = await Promise.all([...offer.files, ...towerFiles(offer)].map((file) => shelf.nameOf(file)));
    for await (const name of /** @type {any} */ (folder).keys()) if (!wanted.includes(name)) await folder.removeEntry(name);
    const handle = await /** @type {any} */ (await folder.getFileHandle(LISTING, { create: true })).createSyncAccessHandle();
    try {
      handle.write(new TextEncoder().encode(JSON.stringify(shelf.listing)));
    } finally {
      handle.close();
    }
    return shelf;
  }

  /** @param {Remote} file */
  nameOf = (file) => nameFor(JSON.stringify([file.name, file.size, file.version]));

  /** @param {Remote} file */
  async bytesOf(file) {
    const entry = await this.folder.getFileHandle(await this.nameOf(file)).catch(() => null);
    return entry ? (await entry.getFile()).size : 0;
  }

  async measure() {
    const sum = (/** @type {number[]} */ sizes) => sizes.reduce((a, b) => a + b, 0);
    const bytes = sum(await Promise.all(this.listing.files.map((file) => this.bytesOf(file))));
    return { id: this.listing.id, bytes, complete: bytes === sum(this.listing.files.map((file) => file.size)) };
  }

  /**
   * In a worker.
   * @param {Remote} file
   * @param {"read-only" | "readwrite"} mode
   */
  async open(file, mode) {
    const entry = await this.folder.getFileHandle(await this.nameOf(file), { create: true });
    return /** @type {any} */ (entry).createSyncAccessHandle({ mode });
  }

  /** @param {Remote} file @param {(progress: Progress) => void} report */
  async fetch(file, report) {
    let at = await this.bytesOf(file);
    if (at === file.size) return;
    const handle = await this.open(file, "readwrite");
    try {
      const response = await request(file.url, at ? { headers: { range: `bytes=${at}-` } } : {});
      if (response.status !== 206) handle.truncate((at = 0));
      const reader = response.body?.getReader();
      for (let chunk; (chunk = (await reader?.read().catch(() => null))?.value); at += chunk.length) {
        if (handle.write(chunk, { at }) < chunk.length) throw new DOMException("", "QuotaExceededError");
        report({ file: file.name, loaded: at + chunk.length, total: file.size });
      }
      if (at > file.size) handle.truncate(0);
      if (at !== file.size) throw failure("NETWORK_ERROR", `${file.name} ended after ${at} of ${file.size} bytes`, "Load again to resume.");
      handle.flush();
    } finally {
      handle.close();
    }
  }
}

/**
 * The models in this origin's storage, whole or not.
 * @returns {Promise<{id: string, bytes: number, complete: boolean}[]>}
 */
export async function stored() {
  const models = [];
  for await (const folder of /** @type {any} */ (await root()).values()) {
    const listing = await listingIn(folder);
    if (listing) models.push(await new Shelf(folder, listing).measure());
  }
  return models;
}

/** @param {string} id as `stored` gives it */
export async function remove(id) {
  const folders = await root();
  await navigator.locks.request(`weir ${id}`, { ifAvailable: true }, async (lock) => {
    if (!lock) throw coded({ name: "NoModificationAllowedError" });
    await folders.removeEntry(await nameFor(id), { recursive: true }).catch((error) => {
      throw error.name === "NotFoundError" ? failure("NOT_FOUND", `${id} is not stored`, "Take an id from stored().") : coded(error);
    });
  });
}
