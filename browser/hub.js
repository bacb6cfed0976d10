// Which files a name stands for, and where they are.
import { failure } from "./support.js";

/** @typedef {{name: string, size: number, url: string, version: string}} Remote */
/**
 * `main` is the file to open, or "" for a folder.
 * @typedef {{main: string, files: Remote[], projector?: Remote, encoder?: Remote[]}} Offer
 */

/** The first of these that a repository has is taken, and otherwise its smallest model. */
const QUANTS = ["Q4_K_M", "Q4_0", "IQ4_XS", "Q4_K_S", "Q5_K_M", "Q6_K", "Q8_0"];
/** In the order in which the engine looks for them. */
const EXPORTS = ["_q4f16", "_q4", "_q2f16", "_q2", "_fp16", ""]
  .flatMap((kind) => [`onnx/model${kind}.onnx`, `onnx/decoder_model_merged${kind}.onnx`])
  .concat("model.onnx");
const ENCODERS = ["_fp16", "", "_q4f16", "_q4"].map((kind) => `onnx/vision_encoder${kind}.onnx`);
const PART = /-(\d{5})-of-(\d{5})\.gguf$/i;
const OF_A_FOLDER = /^([^/]+\.(json|safetensors|jinja)|tokenizer\.model|merges\.txt)$/;

/**
 * The files that wait until images are wanted.
 * @param {Offer} offer
 */
export const towerFiles = ({ projector, encoder }) => (projector ? [projector] : (encoder ?? []));

/** @param {string} url @param {RequestInit} [init] */
export async function request(url, init) {
  const response = await fetch(url, { cache: "no-store", ...init }).catch(() => {
    throw failure("NETWORK_ERROR", `cannot reach ${url}`, "Check the connection, and that the server allows this origin.");
  });
  if (response.ok) return response;
  /** @type {Record<number, string>} */
  const codes = { 401: "ACCESS_DENIED", 403: "ACCESS_DENIED", 404: "NOT_FOUND", 429: "RATE_LIMITED" };
  throw failure(codes[response.status] ?? "NETWORK_ERROR", `${url} answered ${response.status}`, "Check the name, and that the model is public.");
}

/** @param {string} url @returns {Promise<Remote>} */
async function remoteAt(url) {
  const { headers } = await request(url, { method: "HEAD" });
  const size = Number(headers.get("content-length"));
  if (!size) throw failure("NETWORK_ERROR", `${url} does not state its size`, "Serve the file as it is, with Content-Length.");
  const name = decodeURIComponent(new URL(url).pathname.split("/").pop() || "model.gguf");
  return { name, size, url, version: headers.get("etag") ?? headers.get("last-modified") ?? "" };
}

/** @param {string} url @returns {Promise<Offer>} */
async function offerAt(url) {
  const count = PART.exec(url)?.[2];
  const part = (/** @type {number} */ i) => url.replace(PART, `-${String(i + 1).padStart(5, "0")}-of-${count}.gguf`);
  const files = await Promise.all(Array.from({ length: Number(count ?? 1) }, (_, i) => remoteAt(part(i))));
  return { main: files[0].name, files };
}

/**
 * @param {string} name a URL, or `owner/repo[:QUANT]`
 * @param {{file?: string, endpoint?: string}} options
 * @returns {Promise<Offer>}
 */
export async function findOffer(name, { file, endpoint = "https://huggingface.co" }) {
  if (/^https?:/.test(name)) return offerAt(name);
  const [, repository, quant] = /^([\w.-]+\/[\w.-]+)(?::(\w+))?$/.exec(name) ?? [];
  if (!repository) throw failure("INVALID_ARGUMENT", `"${name}" names no model`, "Give owner/repo, or a whole URL.");
  /** @type {{sha: string, siblings: {rfilename: string, size: number, blobId?: string}[]}} */
  const { sha, siblings } = await (await request(`${endpoint}/api/models/${repository}/revision/main?blobs=true`)).json();
  const all = siblings.map(({ rfilename, size, blobId }) => {
    const url = `${endpoint}/${repository}/resolve/${sha}/${rfilename.split("/").map(encodeURIComponent).join("/")}`;
    return { name: rfilename, size, url, version: blobId ?? sha };
  });
  const ggufs = all.filter((one) => /\.gguf$/i.test(one.name)).sort((a, b) => a.size - b.size);
  const models = ggufs.filter((one) => !/mmproj|mtp|imatrix/i.test(one.name) && Number(PART.exec(one.name)?.[1] ?? 1) === 1);
  const having = (/** @type {string} */ word) => models.find((one) => new RegExp(`[-_./]${word}[-./]`, "i").test(one.name));
  const main = file ? ggufs.find((one) => one.name === file) : quant ? having(quant) : (QUANTS.map(having).find(Boolean) ?? models[0]);
  if (main) {
    const parts = ggufs.filter((one) => one.name.replace(PART, "") === main.name.replace(PART, ""));
    return { main: main.name, files: parts, projector: ggufs.find((one) => /mmproj/i.test(one.name)) };
  }
  const files = all.filter((one) => OF_A_FOLDER.test(one.name));
  if (!file && !quant && files.some((one) => one.name.endsWith(".safetensors"))) return { main: "", files };
  const [graph, encoder] = [EXPORTS, ENCODERS].map((paths) => paths.find((path) => all.some((one) => one.name === path)));
  const withData = (/** @type {string[]} */ ...graphs) => all.filter((one) => graphs.some((path) => one.name.startsWith(path)));
  if (!file && !quant && graph) {
    files.push(...withData(graph, graph.replace("decoder_model_merged", "embed_tokens")));
    return { main: "", files, encoder: encoder ? withData(encoder) : undefined };
  }
  throw failure("NOT_FOUND", `${repository} has no ${file ?? quant ?? "model"}`, `Its GGUF files are: ${models.map((one) => one.name).join(", ") || "none"}.`);
}
