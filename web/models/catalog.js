// The models that the server has, and the one that the page talks to.

import { json } from "../common/api.js";
import { Signal } from "../common/dom.js";
import { sentence } from "../common/format.js";
import { preferences, savePreferences } from "../common/preferences.js";

/**
 * @typedef {object} Model
 * @property {string} name
 * @property {number} size
 * @property {{ family: string, parameter_size: string, quantization_level: string }} details
 * @property {{ size: number, context_length: number }} [loaded]
 * @property {string[]} [capabilities] Known once it has been the current one.
 */

export const catalog = {
  /** @type {Model[]} */
  models: [],
  known: false,
  failure: "",
};
export const modelsChanged = new Signal();
/** @type {Map<string, Promise<void>>} */
const examining = new Map();

export function currentModel() {
  const { models } = catalog;
  return models.find(({ name }) => name === preferences.model) ?? models.find((m) => m.loaded) ?? models.at(0);
}

/** @param {Model} model */
async function examine(model) {
  const { name } = model;
  const { capabilities, details } = await json("api/show", { model: name }).catch(() => model);
  for (const each of catalog.models) if (each.name === name) Object.assign(each, { capabilities, details });
  examining.delete(name);
  modelsChanged.send();
}

/** Asks what the current model can do. If that fails, so will a reply, which then gives the reason. */
export async function examineModel() {
  const model = currentModel();
  if (!model || model.capabilities) return;
  if (!examining.has(model.name)) examining.set(model.name, examine(model));
  await examining.get(model.name);
}

export async function refreshModels() {
  try {
    const [all, loaded] = await Promise.all([json("api/tags"), json("api/ps")]);
    /** @type {(models: Model[], name: string) => Model | undefined} */
    const find = (models, name) => models.find((model) => model.name === name);
    catalog.models = all.models.map((/** @type {Model} */ model) => ({
      ...model,
      loaded: find(loaded.models, model.name),
      capabilities: find(catalog.models, model.name)?.capabilities,
    }));
    catalog.failure = "";
  } catch (error) {
    catalog.failure = sentence(error);
  }
  catalog.known = true;
  modelsChanged.send();
  await examineModel();
}

/** @param {string} name */
export function chooseModel(name) {
  preferences.model = name;
  savePreferences();
  modelsChanged.send();
  examineModel();
}
