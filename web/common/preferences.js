// What this browser remembers, but for conversations.

const KEY = "weir.preferences";

export const preferences = {
  theme: "auto",
  model: "",
  /** @type {Record<string, string>} As typed, by flag. */
  settings: {},
};

try {
  Object.assign(preferences, JSON.parse(localStorage.getItem(KEY) ?? "{}"));
} catch {
  // Storage is blocked or damaged, and the defaults stand.
}

export function savePreferences() {
  localStorage.setItem(KEY, JSON.stringify(preferences));
}

export function applyTheme() {
  document.documentElement.dataset.theme = preferences.theme;
}
