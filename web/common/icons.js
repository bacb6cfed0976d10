import { h } from "./dom.js";

// Strokes on a grid of 24.
const PATHS = {
  add: "M12 5v14M5 12h14",
  attach: "M18 8v7a6 6 0 0 1-12 0V7a4 4 0 0 1 8 0v8a2 2 0 0 1-4 0V8",
  close: "M6 6l12 12M18 6L6 18",
  copy: "M11 9h7a2 2 0 0 1 2 2v7a2 2 0 0 1-2 2h-7a2 2 0 0 1-2-2v-7a2 2 0 0 1 2-2zM5 15l-1-1V6a2 2 0 0 1 2-2h8l1 1",
  done: "M5 13l5 5l9-11",
  down: "M12 5v14M6 13l6 6l6-6",
  download: "M12 4v11M7.5 11l4.5 4.5l4.5-4.5M5 20h14",
  edit: "M4 20l1-5L16 4l4 4L9 19zM13.5 6.5l4 4",
  file: "M6 3h8l4 4v14H6zM9 12h6M9 16h6",
  live: "M3 13h4l3-8l4 14l3-6h4",
  menu: "M4 7h16M4 12h16M4 17h16",
  models: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5l8-4.5M12 12v9",
  next: "M10 6l6 6l-6 6",
  previous: "M14 6l-6 6l6 6",
  redo: "M19.5 13A7.5 7.5 0 1 1 18 8M19 3.5V8.5h-5",
  remove: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  send: "M12 19V5M6 11l6-6l6 6",
  settings: "M4 8h9M17 8h3M4 16h3M11 16h9M13 8a2 2 0 1 0 4 0a2 2 0 1 0-4 0M7 16a2 2 0 1 0 4 0a2 2 0 1 0-4 0",
  stop: "M8 8h8v8H8zM10 10h4v4h-4zM12 10v4",
  think: "M9 17v-2a6 6 0 1 1 6 0v2zM10 21h4",
  tool: "M8 7l-5 5l5 5M16 7l5 5l-5 5M13.5 5l-3 14",
  upload: "M12 16V5M7.5 9l4.5-4.5l4.5 4.5M5 20h14",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const space = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(space, "svg");
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.setAttribute("class", "icon");
  picture.setAttribute("aria-hidden", "true");
  picture.appendChild(document.createElementNS(space, "path")).setAttribute("d", PATHS[name]);
  return picture;
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {(event: MouseEvent) => unknown} onclick
 */
export function iconButton(name, label, onclick) {
  return h("button", { type: "button", class: "plain", title: label, "aria-label": label, onclick }, icon(name));
}

/** @param {string} text */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // Plain HTTP from another machine gets no navigator.clipboard.
  const area = document.body.appendChild(h("textarea", { class: "unseen" }, text));
  area.select();
  document.execCommand("copy");
  area.remove();
}

/**
 * @param {string} label
 * @param {() => string} text
 */
export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    await copy(text());
    button.replaceChildren(icon("done"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1200);
  });
  return button;
}
