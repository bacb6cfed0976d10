// The browser's regular expressions and Unicode tables, which stand in for PCRE2 and utf8proc.
import { sharedCopy } from "./support.js";

const WORD = "\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}";
const LONE_WORD = `[${WORD}²³¹¼½¾]`;
/** In the order of `unicode_category`. */
const CATEGORIES = "Cn Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Cs Co".split(" ");
const CATEGORY = new RegExp(CATEGORIES.map((name) => `(\\p{${name}})`).join("|"), "u");

/** @param {string} character */
const quoted = (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`;

/** @param {string} escape what follows the backslash @param {boolean} inClass */
function respellEscape(escape, inClass) {
  const edge = `(?:(?<=${LONE_WORD})(?!${LONE_WORD})|(?<!${LONE_WORD})(?=${LONE_WORD}))`;
  /** @type {Record<string, string>} */
  const named = { s: "\\p{White_Space}", S: "\\P{White_Space}", d: "\\p{Nd}", D: "\\P{Nd}" };
  Object.assign(named, inClass ? { w: WORD } : { w: LONE_WORD, W: `[^${LONE_WORD.slice(1)}`, b: edge });
  if (escape in named) return named[escape];
  if (escape === "W" || escape === "B") throw new SyntaxError("no equivalent");
  if (escape.startsWith("x{")) return `\\u${escape.slice(1)}`;
  if (/^[pP]\{\w{3,}\}$/.test(escape)) {
    try {
      return new RegExp(`\\${escape.replace("{", "{sc=")}`, "u").source;
    } catch {
      // It is no script.
    }
  }
  return /^[a-zA-Z0-9]/.test(escape) ? `\\${escape}` : quoted(escape);
}

/**
 * From Oniguruma's dialect. Syntax that has no equivalent throws, here or when compiled.
 * @param {string} pattern
 */
function respell(pattern) {
  let depth = 0;
  return pattern.replace(/\\([pPx]\{[^}]*\}|.)|\[[\^:]?|&&|[\].$^]/gsu, (/** @type {string} */ piece, /** @type {string} */ escape) => {
    if (escape) return respellEscape(escape, depth > 0);
    if (depth && ["[^", "[:", "&&"].includes(piece)) throw new SyntaxError("no equivalent");
    if (piece[0] === "[") return depth++ ? "" : piece;
    if (piece === "]") return !depth ? "\\]" : --depth ? "" : piece;
    return (!depth && { ".": "[^\\n]", $: "(?![^\\n])", "^": "(?<![^\\n])" }[piece]) || piece;
  });
}

/** @param {() => Uint8Array} memory */
export function textServices(memory) {
  const [decoder, encoder] = [new TextDecoder("utf-8", { ignoreBOM: true }), new TextEncoder()];
  /** @param {number} address @param {number} size */
  const read = (address, size) => decoder.decode(sharedCopy(memory(), address, size));
  /**
   * Each with the text that it last searched, and a place there in bytes and in UTF-16 units.
   * @type {Map<number, {regex: RegExp, address: number, size: number, text: string, byte: number, unit:
   *   number}>}
   */
  const searches = new Map();
  let [lastId, converted] = [0, new Uint8Array()];

  return {
    /** @param {number} address @param {number} size @param {boolean} literal */
    compile(address, size, literal) {
      try {
        const pattern = read(address, size);
        const regex = new RegExp(literal ? [...pattern].map(quoted).join("") : respell(pattern), "gu");
        searches.set(++lastId, { regex, address: 0, size: 0, text: "", byte: 0, unit: 0 });
        return lastId;
      } catch {
        return 0;
      }
    },
    /** @param {number} id */
    forget: (id) => searches.delete(id),
    /**
     * A text is searched from its start, so it is decoded once.
     * @param {number} id
     * @param {number} address
     * @param {number} size
     * @param {number} from
     * @param {number} span
     */
    find(id, address, size, from, span) {
      const [s, bytes] = [searches.get(id), memory()];
      if (!s) return false;
      if (!from || from < s.byte || address !== s.address || size !== s.size)
        Object.assign(s, { address, size, text: read(address, size), byte: 0, unit: 0 });
      const advance = () => {
        const lead = bytes[address + s.byte];
        s.byte += lead < 0x80 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
        s.unit += lead < 0xf0 ? 1 : 2;
      };
      while (s.byte < from) advance();
      s.regex.lastIndex = s.unit;
      const match = s.regex.exec(s.text);
      if (!match) return false;
      const ends = new Uint32Array(bytes.buffer, span, 2);
      for (const [i, unit] of [match.index, match.index + match[0].length].entries()) {
        while (s.unit < unit) advance();
        ends[i] = s.byte;
      }
      return true;
    },
    /** @param {number} point */
    category: (point) => (CATEGORY.exec(String.fromCodePoint(point)) ?? []).slice(1).findIndex(Boolean),
    /**
     * Returns the size of what `take` will give. No letter's case depends on its neighbours.
     * @param {number} address
     * @param {number} size
     * @param {string} form
     */
    convert(address, size, form) {
      const text = read(address, size);
      converted = encoder.encode(form === "lower" ? text.replaceAll("Σ", "σ").toLowerCase() : text.normalize(form));
      return converted.length;
    },
    /** @param {number} address */
    take: (address) => memory().set(converted, address),
    /** @param {number} address @param {number} size */
    grapheme: (address, size) => encoder.encode(new Intl.Segmenter().segment(read(address, size)).containing(0).segment).length,
  };
}
