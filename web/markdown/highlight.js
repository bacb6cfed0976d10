// Colours comments, strings, numbers and keywords, with one rough grammar for each style of comment.

import { h } from "../common/dom.js";

const MAX_LENGTH = 50000;
/** @param {string} text */
const words = (text) => new Set(text.split(/\s+/));

const KEYWORDS = words(`and as async await bool break case catch char class const continue def default defer do
  done double elif else end enum esac except export extends false False fi finally float fn for from func function
  if impl import in int interface lambda let long match mut namespace new nil None not null NULL or package pass
  private pub public raise return self sizeof static struct switch then this throw trait true True try typedef
  unsigned use using val var void while with yield AND AS BY CREATE DELETE FROM GROUP INSERT INTO JOIN LIMIT NOT
  ON OR ORDER SELECT SET TABLE UPDATE VALUES WHERE`);

/** @param {RegExp} comment */
function grammar(comment) {
  const string = /"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"?|(?<!\w)'(?:[^'\\\n]|\\.){0,200}'|`[^`]*`?/;
  return new RegExp(`(${comment.source})|(${string.source})|(\\b\\d[\\w.]*)|\\w+`, "g");
}

const LANGUAGES = [
  {
    names: words(`c cpp c++ cs csharp css cuda dart go java javascript js json jsonc jsx kotlin php rs rust scala
      swift ts tsx typescript zig`),
    pattern: grammar(/\/\/.*|\/\*[^]*?(?:\*\/|$)/),
  },
  {
    names: words("bash cmake dockerfile julia makefile perl py python r rb ruby sh shell toml yaml yml zsh"),
    pattern: grammar(/(?<!\S)#.*/),
  },
  { names: words("haskell lua sql"), pattern: grammar(/--.*/) },
];

/**
 * @param {string} code
 * @param {string} language
 */
export function highlight(code, language) {
  const pattern = LANGUAGES.find(({ names }) => names.has(language.toLowerCase()))?.pattern;
  if (!pattern || code.length > MAX_LENGTH) return [code];
  const pieces = [];
  let at = 0;
  for (const { 0: text, 1: comment, 2: string, 3: number, index = 0 } of code.matchAll(pattern)) {
    const kind = comment ? "comment" : string ? "string" : number ? "number" : KEYWORDS.has(text) && "keyword";
    if (!kind) continue;
    pieces.push(code.slice(at, index), h("span", { class: kind }, text));
    at = index + text.length;
  }
  return [...pieces, code.slice(at)];
}
