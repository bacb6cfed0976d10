// Where the next message is written.

import { notify } from "../common/dialogs.js";
import { fill, fitHeight, h } from "../common/dom.js";
import { icon, iconButton } from "../common/icons.js";
import { currentModel } from "../models/catalog.js";
import { kindsFor, readAttachment, removable } from "./attachments.js";

/** @typedef {import("./conversation.js").Attachment} Attachment */

/**
 * Whether a key sends the text. On a touch screen Enter is the only way to a new line, so there it does not.
 * @param {KeyboardEvent} event
 */
export function isSendKey(event) {
  const modified = event.ctrlKey || event.metaKey;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return false;
  return modified || !matchMedia("(pointer: coarse)").matches;
}

export class Composer {
  /** @type {Attachment[]} */
  #attachments = [];
  #busy = false;
  #area = h("textarea", { rows: 1, placeholder: "Ask anything", "aria-label": "Message", dir: "auto" });
  #tray = h("div", { class: "attachments" });
  #picker = h("input", { type: "file", multiple: true, hidden: true });
  #attach = iconButton("attach", "Attach a file", () => this.#picker.click());
  #button = h("button", { type: "button", class: "primary" });
  element = h("div", { class: "composer" }, this.#tray, this.#picker, this.#attach, this.#area, this.#button);

  /**
   * @param {(text: string, attachments: Attachment[]) => void} send
   * @param {() => unknown} stop
   */
  constructor(send, stop) {
    const submit = () => {
      if (this.#busy || this.#button.disabled) return;
      send(this.#area.value, this.#attachments);
      this.#area.value = "";
      this.#setAttachments([]);
    };
    this.#button.onclick = () => (this.#busy ? stop() : submit());
    this.#area.oninput = () => this.#resize();
    this.#area.onkeydown = (event) => {
      if (!isSendKey(event)) return;
      event.preventDefault();
      submit();
    };
    this.#area.onpaste = (event) => {
      // Office programs put a picture of the copied text beside it.
      if (!event.clipboardData?.files.length || event.clipboardData.types.includes("text/rtf")) return;
      event.preventDefault();
      this.attach([...event.clipboardData.files]);
    };
    this.#picker.onchange = () => {
      this.attach([...(this.#picker.files ?? [])]);
      this.#picker.value = "";
    };
  }

  /** @param {File[]} files */
  async attach(files) {
    for (const file of files)
      await readAttachment(file, currentModel()).then(
        (attachment) => this.#setAttachments([...this.#attachments, attachment]),
        notify,
      );
  }

  focus() {
    if (!matchMedia("(pointer: coarse)").matches) this.#area.focus();
  }

  /** @param {boolean} busy Whether a reply is under way. */
  update(busy) {
    const label = busy ? "Stop" : "Send";
    if (this.#button.title !== label) {
      this.#button.title = this.#button.ariaLabel = label;
      this.#button.replaceChildren(icon(busy ? "stop" : "send"));
    }
    const types = kindsFor(currentModel()).flatMap((kind) => kind.types);
    this.#busy = busy;
    this.#picker.accept = types.join(",");
    this.#attach.hidden = !types.length;
    this.#button.disabled = !busy && !(currentModel() && (this.#area.value.trim() || this.#attachments.length));
  }

  #resize() {
    fitHeight(this.#area);
    this.update(this.#busy);
  }

  /** @param {Attachment[]} attachments */
  #setAttachments(attachments) {
    this.#attachments = attachments;
    fill(this.#tray, removable(attachments, (left) => this.#setAttachments(left)));
    this.#resize();
  }
}
