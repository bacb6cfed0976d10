// Files in a message. The server decodes them, and says which kinds a model takes.

import { h } from "../common/dom.js";
import { bytes } from "../common/format.js";
import { icon, iconButton } from "../common/icons.js";

/**
 * @typedef {import("./conversation.js").Attachment} Attachment
 * @typedef {import("../models/catalog.js").Model} Model
 */

// What fits in the server's largest body, as base64.
const MAX_BYTES = 24e6;

const IMAGES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
const VIDEOS = ["video/mp4", "video/quicktime", "video/webm", "video/x-matroska"];
const SOUNDS = ["wav", "x-wav", "mpeg", "mp4", "x-m4a", "aac", "flac", "ogg", "webm"].map((name) => `audio/${name}`);

/** @type {{ kind: Attachment["kind"], capability: string, noun: string, types: string[] }[]} */
const KINDS = [
  { kind: "image", capability: "vision", noun: "images (PNG, JPEG, WebP, GIF)", types: IMAGES },
  { kind: "video", capability: "video", noun: "videos", types: VIDEOS },
  { kind: "audio", capability: "audio", noun: "audio", types: SOUNDS },
  { kind: "pdf", capability: "pdf", noun: "PDFs", types: ["application/pdf"] },
];

/** @param {Model | undefined} model */
export function kindsFor(model) {
  return KINDS.filter(({ capability }) => model?.capabilities?.includes(capability));
}

/**
 * @param {File} file
 * @param {Model | undefined} model
 * @returns {Promise<Attachment>}
 */
export async function readAttachment(file, model) {
  const { name } = file;
  const kinds = kindsFor(model);
  const kind = kinds.find(({ types }) => types.includes(file.type))?.kind;
  const taken = kinds.map(({ noun }) => noun).join(", ").replace(/,(?=[^,]*$)/, " and") || "text";
  if (!kind) throw new Error(`${name} was not attached: this model takes only ${taken}`);
  if (file.size > MAX_BYTES) throw new Error(`${name} was not attached: it is over ${bytes(MAX_BYTES)}`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ kind, name, data: `${reader.result}` });
    reader.onerror = () => reject(new Error(`${name} could not be read`));
    reader.readAsDataURL(file);
  });
}

/**
 * Its part of a message, on Chat Completions.
 * @param {Attachment} attachment
 */
export function partFor({ kind, name, data }) {
  if (kind === "image") return { type: "image_url", image_url: { url: data } };
  if (kind === "video") return { type: "video_url", video_url: { url: data } };
  if (kind === "audio") return { type: "audio_url", audio_url: { url: data } };
  return { type: "file", file: { filename: name, file_data: data } };
}

/** @param {Attachment} attachment */
export function showAttachment({ kind, name, data }) {
  const content = kind === "image" ? h("img", { src: data, alt: name }) : h("span", {}, icon("file"), name);
  return h("div", { class: "attachment", title: name }, content);
}

/**
 * Attachments that can be taken out again.
 * @param {Attachment[]} attachments
 * @param {(left: Attachment[]) => void} change
 */
export function removable(attachments, change) {
  return attachments.map((attachment) => {
    const tile = showAttachment(attachment);
    const drop = () => change(attachments.filter((other) => other !== attachment));
    tile.append(iconButton("close", `Remove ${attachment.name}`, drop));
    return tile;
  });
}
