// Which options of the server's table a request can carry, when they apply, and how they are sent.

import { json } from "../common/api.js";
import { preferences } from "../common/preferences.js";
import { currentModel, examineModel } from "../models/catalog.js";

/**
 * @typedef {object} Option A row of `weir options --json`.
 * @property {string} name
 * @property {"flag" | "switch" | "integer" | "size" | "number" | "choice" | "text" | "texts"} type
 * @property {[number, number]} [range]
 * @property {string | null} default
 * @property {string} group
 * @property {string} help
 * @property {string[]} commands
 * @property {string[]} excludes
 * @property {string} [value] What the server was given.
 *
 * @typedef {object} Rule
 * @property {(value: any) => Record<string, any>} members Those of a request that carry a value.
 * @property {(() => string | false)[]} [unless] Each may give a reason why it has no effect.
 * @property {boolean} [long] It takes several lines.
 * @property {boolean} [json]
 */

/** @type {Option[]} */
let table = [];

export async function optionTable() {
  if (!table.length) table = await json("weir/options");
  return table;
}

/** @param {string} name */
export const typed = (name) => preferences.settings[name] ?? "";
/** @param {string} name */
const inForce = (name) => typed(name) || table.find((option) => option.name === name)?.value;
/** @param {string} capability */
const lacks = (capability) => currentModel()?.capabilities?.includes(capability) === false;

const noReasoning = () => lacks("thinking") && "This model does not reason.";
const notThinking = () => inForce("--think") === "off" && "Thinking is off.";
const noCalls = () => lacks("tools") && "This model's template has no tools.";
const noTools = () => !typed("--tools") && "There are no tools.";
const greedy = () => Number(inForce("--temperature")) === 0 && "At temperature 0 nothing is drawn at random.";

/** @param {string} name */
const as = (name) => (/** @type {unknown} */ value) => ({ [name]: value });
/** @param {any} tool */
const asFunction = (tool) => (tool?.function ? tool : { type: "function", function: tool });
/** @param {string} name */
const asChoice = (name) => (["auto", "none", "required"].includes(name) ? name : asFunction({ name }));

/** @type {Record<string, Rule | undefined>} */
export const RULES = {
  "--system": { members: as("system"), long: true },
  "--think": { members: (on) => ({ chat_template_kwargs: { enable_thinking: on } }), unless: [noReasoning] },
  "--default-thinking-budget": {
    members: (tokens) => ({ thinking: { type: "enabled", budget_tokens: tokens } }),
    unless: [noReasoning, notThinking],
  },
  "--preserve-thinking": {
    members: (on) => ({ chat_template_kwargs: { preserve_thinking: on } }),
    unless: [noReasoning],
  },
  "--tools": {
    members: (tools) => ({ tools: [tools].flat().map(asFunction) }),
    unless: [noCalls],
    long: true,
    json: true,
  },
  "--tool-choice": { members: (name) => ({ tool_choice: asChoice(name) }), unless: [noCalls, noTools] },
  "--json-schema": {
    members: (schema) => ({ response_format: { type: "json_schema", schema } }),
    long: true,
    json: true,
  },
  "--regex": { members: (regex) => ({ response_format: { type: "regex", regex } }) },
  "--max-tokens": { members: as("max_tokens") },
  "--ignore-eos": { members: as("ignore_eos") },
  "--temperature": { members: as("temperature") },
  "--top-k": { members: as("top_k"), unless: [greedy] },
  "--top-p": { members: as("top_p"), unless: [greedy] },
  "--min-p": { members: as("min_p"), unless: [greedy] },
  "--repeat-penalty": { members: as("repetition_penalty") },
  "--presence-penalty": { members: as("presence_penalty") },
  "--frequency-penalty": { members: as("frequency_penalty") },
  "--seed": { members: as("seed"), unless: [greedy] },
  "--stop": { members: as("stop"), long: true },
};

/**
 * Why an option cannot be set here now, or "" if it can.
 * @param {Option} option
 */
export function obstacle({ name, excludes }) {
  const rule = RULES[name];
  if (!rule) return `Set when the server starts, with ${name}.`;
  /** @param {Option} other */
  const rivals = (other) => excludes.includes(other.name) || other.excludes.includes(name);
  const rival = !typed(name) && table.find((other) => typed(other.name) && rivals(other));
  if (rival) return `It cannot apply together with ${rival.name}.`;
  return rule.unless?.map((reason) => reason()).find(Boolean) || "";
}

/**
 * What is typed for an option, as a value. It throws if that is not one.
 * @param {Option} option
 */
export function valueOf({ name, type, range }) {
  const text = typed(name);
  if (type === "flag" || type === "switch") return text === "on";
  if (type === "texts") return text.split("\n").filter(Boolean);
  if (RULES[name]?.json) return JSON.parse(text);
  if (!range) return text;
  const [low, high] = [range[0], Math.min(range[1], Number.MAX_SAFE_INTEGER)];
  const value = text.trim() ? Number(text) : NaN;
  if (value >= low && value <= high && (type === "number" || Number.isInteger(value))) return value;
  throw new Error(`it takes a ${type === "integer" ? "whole " : ""}number from ${low} to ${high}`);
}

/** The members of a Chat Completions body for the settings that apply, and `system`. */
export async function requestSettings() {
  /** @type {Record<string, any>} */
  const body = {};
  if (!Object.values(preferences.settings).some(Boolean)) return body;
  await examineModel();
  for (const option of await optionTable()) {
    if (!typed(option.name) || obstacle(option)) continue;
    try {
      for (const [member, value] of Object.entries(RULES[option.name]?.members(valueOf(option)) ?? {}))
        body[member] = member in body ? { ...body[member], ...value } : value;
    } catch (error) {
      throw new Error(`the setting ${option.name} is wrong: ${error instanceof Error && error.message}`);
    }
  }
  return body;
}
