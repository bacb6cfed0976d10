// Holds one model, and answers the page's calls one at a time.
import { Engine, blobReader, remoteReader } from "./engine.js";
import { findOffer, towerFiles } from "./hub.js";
import { Shelf } from "./store.js";
import { coded, failure } from "./support.js";

/** @typedef {import("./weir.js").LoadOptions & {threads: number}} Options */

const ROLES = ["system", "user", "assistant", "tool"];

/** @type {Engine} */
let engine;
/** @type {Shelf | null} */
let shelf = null;
/** What the model was opened with. */
let opening = {};
let vocabulary = 0;

let reportedAt = 0;
/** @param {import("./store.js").Progress} progress */
function report(progress) {
  if (progress.loaded < progress.total && performance.now() < reportedAt + 50) return;
  reportedAt = performance.now();
  postMessage({ progress });
}

/** @param {Shelf} from @param {import("./hub.js").Remote} file */
async function mountStored(from, file) {
  await navigator.locks.request(`weir fetch ${from.listing.id}`, () => from.fetch(file, report));
  const handle = await from.open(file, "read-only");
  engine.mount(file.name, file.size, (out, at) => handle.read(out, { at }));
}

/**
 * Keeps `remove` away until the worker ends.
 * @param {string} id
 */
const hold = (id) => new Promise((held) => navigator.locks.request(`weir ${id}`, { mode: "shared" }, () => new Promise(held)));

/**
 * Shows the engine a model where it now lies. `offer` is set if that is the network.
 * @param {string} name
 * @param {Options} options
 */
async function mount(name, options) {
  const { localFile, file, device, threads, budget, maxCtx, poolBytes } = options;
  const id = file ? `${name}/${file}` : name;
  const settings = (/** @type {string} */ main) => ({ path: `/model/${main}`, device, threads, budget, maxCtx, poolBytes });
  engine = await Engine.start(threads);
  if (localFile) {
    engine.mount("local.gguf", localFile.size, blobReader(localFile));
    return { id, how: settings("local.gguf") };
  }
  shelf = await Shelf.find(id);
  await hold(id);
  if (shelf && (await shelf.measure()).complete) {
    for (const part of shelf.listing.files) await mountStored(shelf, part);
    return { id, how: settings(shelf.listing.main) };
  }
  const offer = await findOffer(name, options);
  for (const part of offer.files) engine.mount(part.name, part.size, remoteReader(part.url));
  return { id, how: settings(offer.main), offer };
}

/** @param {import("./weir.js").Message} message @param {(bytes: Uint8Array) => number} put */
function flatten({ role, content, reasoning }, put) {
  if (!ROLES.includes(role)) throw new TypeError(`a message's role is "${role}", and not one of ${ROLES.join(", ")}`);
  const flat = { role: ROLES.indexOf(role), text: "", reasoning, images: /** @type {{then: string}[]} */ ([]) };
  for (const block of typeof content === "string" ? [{ type: /** @type {"text"} */ ("text"), text: content }] : content) {
    const last = flat.images.at(-1);
    if (block.type === "image") {
      const { rgb, width, height } = block;
      flat.images.push(Object.assign({ then: "" }, { address: put(rgb), bytes: rgb.length, width, height }));
    } else if (block.type !== "text") throw new TypeError("a block's type is neither text nor image");
    else if (last) last.then += block.text;
    else flat.text += block.text;
  }
  return flat;
}

/** @type {Record<string, (...args: any[]) => unknown>} */
const calls = {
  async look(/** @type {string} */ name, /** @type {Options} */ options, /** @type {boolean} */ plan) {
    const { how, offer } = await mount(name, options);
    return { ...JSON.parse((await engine.call("look", { ...how, plan: plan || undefined })).json), stored: !offer };
  },
  async load(/** @type {string} */ name, /** @type {Options} */ options) {
    const { id, how, offer } = await mount(name, options);
    if (offer) {
      shelf = await navigator.locks.request(`weir fetch ${id}`, () => Shelf.start(id, offer));
      for (const part of offer.files) await mountStored(/** @type {Shelf} */ (shelf), part);
    }
    const info = await engine.call("open", (opening = how));
    vocabulary = info.vocabulary;
    return info;
  },
  async ensureVision() {
    const files = shelf ? towerFiles(shelf.listing) : [];
    if (!shelf || !files.length) throw failure("UNSUPPORTED", "this model has no vision tower", "Choose a repository with an mmproj file.");
    for (const part of files) await mountStored(shelf, part);
    const { projector } = shelf.listing;
    try {
      return await engine.call("open", { ...opening, mmproj: projector && `/model/${projector.name}` });
    } catch (error) {
      await engine.call("open", opening);
      throw error;
    }
  },
  start: (/** @type {import("./weir.js").Message[]} */ messages, /** @type {object} */ options) =>
    engine.lend((put) => engine.call("start", { ...options, messages: messages.map((one) => flatten(one, put)) })),
  next: () => engine.call("next"),
  tokenize: async (/** @type {string} */ text) => (await engine.call("tokenize", { text })).ids,
  logits: (/** @type {Int32Array} */ ids) =>
    engine.lend(async (put) => {
      if (!ids.length) throw new TypeError("logits needs at least one token");
      const row = put(new Uint8Array(4 * Math.max(vocabulary, 1 << 16))); // It first holds a hidden state.
      await engine.call("logits", { tokens: put(new Uint8Array(ids.buffer)), count: ids.length, row });
      return new Float32Array(engine.memory().slice(row, row + 4 * vocabulary).buffer);
    }),
};

onmessage = async ({ data: [name, ...args] }) => {
  try {
    postMessage({ value: await calls[name](...args) });
  } catch (thrown) {
    const { code, message, remedy, needBytes } = coded(thrown);
    postMessage({ error: { code, message, remedy, needBytes } });
  }
};
