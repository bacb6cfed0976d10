// Turns the text of a block into nodes: emphasis, code and links. Tags stay text, and TeX stays as it is.

import { h } from "../common/dom.js";

/**
 * @typedef {Node | string} Piece
 * @typedef {{ mark: string, left: number, length: number, closes: boolean, index: number }} Opener
 *   A run of marks that waits for its match. `left` of them are unused, and stand at `index` in the output.
 */

const SCHEMES = ["http:", "https:", "mailto:"];
// These bound the work and the depth that any text can cause.
const MAX_OPENERS = 32;
const MAX_RUN = 8;
const MAX_LABEL = 500;

const ESCAPE = /\\([!-/:-@[-`{-~])/g;
const TOKEN = /\\[!-/:-@[-`{-~\n]|`+|\*+|_+|~+|!?\[|<|&#?\w{1,8};|\$\$|\n|\bhttps?:\/\//g;
const LABEL_MARK = /\\.|`+|[[\]]/g;
const ADDRESS = /<([^<>\n]{0,2000})>|((?:[^\s()]|\([^\s()]{0,200}\)){0,2000})/;
const TARGET = new RegExp(String.raw`\( ?(?:${ADDRESS.source})(?: "[^"]{0,500}")? ?\)`, "y");
const AUTOLINK = /<([a-z][a-z\d+.-]{1,31}:[^\s<>]{0,2000})>/iy;
const BARE_LINK = /https?:\/\/(?:[^\s<>()`]|\([^\s<>()]{0,200}\)){1,2000}(?<![.,:;!?*_~'"\]])/y;
const TEX = /\\\([^\n]{1,500}?\\\)|\\\[\s[^]{1,2000}?\\\]|\$\$[^]{1,2000}?\$\$/y;
/** @type {Record<string, string | undefined>} */
const ENTITIES = { "&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&apos;": "'", "&nbsp;": "\xa0" };

/**
 * @param {RegExp} pattern A sticky one.
 * @param {string} text
 * @param {number} at
 */
function matchAt(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.exec(text);
}

/**
 * The browser's own parser names the scheme, since it is the one that will follow the link.
 * @param {string} address
 * @param {Piece[]} label
 */
function link(address, label) {
  try {
    const url = new URL(address);
    if (!SCHEMES.includes(url.protocol)) return;
    return h("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, label);
  } catch {
    return;
  }
}

/** @param {string} entity */
function decode(entity) {
  const code = /^&#(?:\d+|x[\da-f]+);$/i.test(entity) && Number(`0${entity.slice(2, -1)}`);
  return code && code <= 0x10ffff ? String.fromCodePoint(code) : ENTITIES[entity] ?? entity;
}

class Scanner {
  /** @type {Piece[]} */
  out = [];
  /** @type {Opener[]} */
  openers = [];
  /** @type {Map<string, number>} Runs of backticks, and from where on the text has no more of each. */
  unclosed = new Map();

  /**
   * @param {string} text
   * @param {boolean} inLink
   */
  constructor(text, inLink) {
    this.text = text;
    this.inLink = inLink;
  }

  run() {
    let at = 0;
    for (let token; (token = matchAt(TOKEN, this.text, at)); ) {
      const plain = this.text.slice(at, token.index);
      this.out.push(token[0] === "\n" ? plain.trimEnd() : plain);
      at = this.take(token[0], token.index) ?? this.add(token[0], token.index + token[0].length);
    }
    return [...this.out, this.text.slice(at)];
  }

  /**
   * @param {Piece} piece
   * @param {number} end
   */
  add(piece, end) {
    this.out.push(piece);
    return end;
  }

  /**
   * Adds what starts with a token, and gives its end; or nothing if the token is only text.
   * @param {string} token
   * @param {number} at
   */
  take(token, at) {
    const end = at + token.length;
    const tex = matchAt(TEX, this.text, at);
    if (tex) return this.add(h("span", { class: "tex" }, tex[0]), at + tex[0].length);
    if (token.endsWith("\n")) return this.add(h("br"), end);
    if (token[0] === "\\") return this.add(token[1], end);
    if (token[0] === "&") return this.add(decode(token), end);
    if (token[0] === "`") return this.takeCode(token, end);
    if ("*_~".includes(token[0])) return this.takeMarks(token, at);
    if (this.inLink) return;
    if (token.endsWith("[")) return this.takeLink(end);
    const bare = matchAt(token === "<" ? AUTOLINK : BARE_LINK, this.text, at);
    const node = bare && link(bare[1] ?? bare[0], [bare[1] ?? bare[0]]);
    return node ? this.add(node, at + bare[0].length) : undefined;
  }

  /**
   * Where the run of backticks is that closes one which ends at `from`, or 0.
   * @param {string} ticks
   * @param {number} from
   */
  findCodeEnd(ticks, from) {
    if (from >= (this.unclosed.get(ticks) ?? Infinity)) return 0;
    const found = matchAt(new RegExp(`(?<!\`)\`{${ticks.length}}(?!\`)`, "g"), this.text, from);
    if (!found) this.unclosed.set(ticks, from);
    return found?.index ?? 0;
  }

  /**
   * @param {string} ticks
   * @param {number} from
   */
  takeCode(ticks, from) {
    const end = this.findCodeEnd(ticks, from);
    if (!end) return;
    const code = this.text.slice(from, end).replaceAll("\n", " ");
    const padded = code.startsWith(" ") && code.endsWith(" ") && code.trim();
    return this.add(h("code", {}, padded ? code.slice(1, -1) : code), end + ticks.length);
  }

  /**
   * Where the bracket is that closes one before `from`, or 0.
   * @param {number} from
   */
  findLabelEnd(from) {
    const label = this.text.slice(from, from + MAX_LABEL);
    for (let at = 0, depth = 1, mark; (mark = matchAt(LABEL_MARK, label, at)); ) {
      at = mark.index + mark[0].length;
      depth += +(mark[0] === "[") - +(mark[0] === "]");
      if (!depth) return from + mark.index;
      const codeEnd = mark[0][0] === "`" && this.findCodeEnd(mark[0], from + at);
      if (codeEnd) at = codeEnd - from + mark[0].length;
    }
    return 0;
  }

  /**
   * An image becomes a link too, since loading it would tell its host what the model wrote in its address.
   * @param {number} from
   */
  takeLink(from) {
    const { text } = this;
    const end = this.findLabelEnd(from);
    const target = end && matchAt(TARGET, text, end + 1);
    if (!target) return;
    const address = (target[1] ?? target[2]).replace(ESCAPE, "$1");
    const node = link(address, new Scanner(text.slice(from, end) || address, true).run());
    return node && this.add(node, end + 1 + target[0].length);
  }

  /**
   * CommonMark's rules for which runs of marks open and close.
   * @param {string} run
   * @param {number} at
   */
  takeMarks(run, at) {
    const { length, 0: mark } = run;
    if (length > MAX_RUN || (mark === "~" && length !== 2)) return;
    const weight = (character = " ") => (/\s/.test(character) ? 0 : /[\p{P}\p{S}]/u.test(character) ? 1 : 2);
    const before = weight(this.text[at - 1]);
    const after = weight(this.text[at + length]);
    const inWord = mark === "_" && before === 2 && after === 2;
    const opens = after > 0 && after >= before && !inWord;
    const closes = before > 0 && before >= after && !inWord;
    /** @param {Opener} opener */
    const pairs = (opener) =>
      opener.mark === mark && !((opens || opener.closes) && (opener.length + length) % 3 === 0 && length % 3);

    let left = length;
    for (let i; closes && left && (i = this.openers.map(pairs).lastIndexOf(true)) >= 0; ) {
      const opener = this.openers[i];
      const used = Math.min(2, left, opener.left);
      const inner = this.out.splice(opener.index + 1);
      left -= used;
      opener.left -= used;
      this.out[opener.index] = mark.repeat(opener.left);
      this.out.push(h(mark === "~" ? "s" : used === 2 ? "strong" : "em", {}, inner));
      this.openers.length = opener.left ? i + 1 : i;
    }
    if (opens && left) this.openers.push({ mark, left, length, closes, index: this.out.length });
    if (this.openers.length > MAX_OPENERS) this.openers.shift();
    return this.add(mark.repeat(left), at + length);
  }
}

/** @param {string} text */
export function renderInline(text) {
  return new Scanner(text, false).run();
}
