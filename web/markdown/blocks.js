// Splits Markdown into blocks: CommonMark's, without HTML and link definitions, and GitHub's tables.

/**
 * @typedef {{ kind: "paragraph", text: string }
 *   | { kind: "heading", level: number, text: string }
 *   | { kind: "code", language: string, text: string }
 *   | { kind: "rule" }
 *   | { kind: "quote", blocks: Block[] }
 *   | { kind: "list", start: number | null, loose: boolean, items: Block[][] }
 *   | { kind: "table", aligns: string[], rows: string[][] }} Content
 * @typedef {Content & { from: number, to: number }} Block With the range of lines that it came from.
 * @typedef {(lines: string[], at: number, depth: number) => [Content, number] | undefined} Reader
 *   Gives the block that starts at a line, if it is of the reader's kind, and the line after it.
 */

const MAX_DEPTH = 16;
const MAX_COLUMNS = 64;
const FENCE = /^( {0,3})(`{3,}(?=[^`]*$)|~{3,})(.*)$/s;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t](.*))?$/s;
const RULE = /^ {0,3}([-*_])(?:[ \t]*\1){2,}[ \t]*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:([-+*])|(\d{1,9})([.)]))(?: {1,4}(?=\S)|[ \t]|$)/;
const UNDERLINE = /^ {0,3}(=+|-+)[ \t]*$/;

/** @param {string} line */
const isBlank = (line) => !/[^ \t]/.test(line);

/**
 * A line without `width` columns of indentation, or undefined if it has fewer.
 * @param {string} line
 * @param {number} width
 */
function unindent(line, width) {
  let at = 0;
  let column = 0;
  for (; column < width && (line[at] === " " || line[at] === "\t"); at++)
    column += line[at] === "\t" ? 4 - (column % 4) : 1;
  if (column >= width) return " ".repeat(column - width) + line.slice(at);
  return isBlank(line) ? "" : undefined;
}

/** @param {string} line */
const startsBlock = (line) => [FENCE, HEADING, RULE, QUOTE, ITEM].some((pattern) => pattern.test(line));

/** @param {string} line */
function endsParagraph(line) {
  const item = !RULE.test(line) && ITEM.exec(line);
  if (item) return Number(item[2] ?? 1) === 1 && !isBlank(line.slice(item[0].length));
  return isBlank(line) || startsBlock(line);
}

/**
 * Whether a line that lacks its container's prefix still goes on with the paragraph before it.
 * @param {string} before
 * @param {string} line
 */
function isLazy(before, line) {
  const text = before.replace(/^(?:[ >]|[-+*] |\d+[.)] ){1,64}/, "");
  return !isBlank(text) && !startsBlock(text) && !isBlank(line) && !startsBlock(line);
}

/** @type {Reader} */
function readIndentedCode(lines, at) {
  const code = [];
  for (let line; at < lines.length && (line = unindent(lines[at], 4)) !== undefined; at++) code.push(line);
  for (; code.length && isBlank(code[code.length - 1]); at--) code.pop();
  return code.length ? [{ kind: "code", language: "", text: code.join("\n") }, at] : undefined;
}

/** @type {Reader} */
function readFence(lines, at) {
  const [, indent, fence, info] = FENCE.exec(lines[at]) ?? [];
  if (!fence) return;
  const closing = new RegExp(`^ {0,3}${fence[0]}{${fence.length},}[ \\t]*$`);
  const code = [];
  while (++at < lines.length && !closing.test(lines[at]))
    code.push(unindent(lines[at], indent.length) ?? lines[at].trimStart());
  return [{ kind: "code", language: info.trim().split(/\s/)[0], text: code.join("\n") }, at + 1];
}

/** @type {Reader} */
function readLine(lines, at) {
  if (RULE.test(lines[at])) return [{ kind: "rule" }, at + 1];
  const [, marks, rest = ""] = HEADING.exec(lines[at]) ?? [];
  const text = rest.trim().replace(/(?:^|\s)#+$/, "").trim();
  return marks ? [{ kind: "heading", level: marks.length, text }, at + 1] : undefined;
}

/** @type {Reader} */
function readQuote(lines, at, depth) {
  if (depth > MAX_DEPTH || !QUOTE.test(lines[at])) return;
  const inner = [];
  for (; at < lines.length && (QUOTE.test(lines[at]) || isLazy(lines[at - 1], lines[at])); at++)
    inner.push(lines[at].replace(QUOTE, ""));
  return [{ kind: "quote", blocks: parseBlocks(inner, depth + 1) }, at];
}

/** @type {Reader} */
function readList(lines, at, depth) {
  const first = depth <= MAX_DEPTH && ITEM.exec(lines[at]);
  if (!first) return;
  const items = [];
  let loose = false;
  let end = at;
  for (let item; at < lines.length && !RULE.test(lines[at]) && (item = ITEM.exec(lines[at])); ) {
    if ((item[1] ?? item[3]) !== (first[1] ?? first[3])) break;
    loose ||= at > end;
    const width = Math.max(item[0].length, item[0].trimEnd().length + 1);
    const inner = [lines[at].slice(item[0].length)];
    for (end = ++at; at < lines.length; at++) {
      const line = unindent(lines[at], width);
      if (line === undefined && !isLazy(lines[at - 1], lines[at])) break;
      inner.push(line ?? lines[at]);
      if (!isBlank(lines[at])) end = at + 1;
    }
    const blocks = parseBlocks(inner, depth + 1);
    loose ||= blocks.some((block, i) => i > 0 && block.from > blocks[i - 1].to);
    items.push(blocks);
  }
  return [{ kind: "list", start: first[2] ? Number(first[2]) : null, loose, items }, end];
}

/** @param {string} line */
function cellsOf(line) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}

/**
 * The columns' alignments, if a table starts at a line.
 * @param {string[]} lines
 * @param {number} at
 */
function tableAligns(lines, at) {
  if (!lines[at].includes("|") || !/^ {0,3}(?:[|:]|-[^ ])/.test(lines[at + 1] ?? "")) return;
  const marks = cellsOf(lines[at + 1]);
  if (marks.length > MAX_COLUMNS || marks.length !== cellsOf(lines[at]).length) return;
  if (!marks.every((mark) => /^:?-+:?$/.test(mark))) return;
  return marks.map((mark) => ["", "left", "right", "center"][+mark.startsWith(":") + 2 * +mark.endsWith(":")]);
}

/** @type {Reader} */
function readTable(lines, at) {
  const aligns = tableAligns(lines, at);
  if (!aligns) return;
  const rows = [cellsOf(lines[at])];
  for (at += 2; at < lines.length && !isBlank(lines[at]) && !startsBlock(lines[at]); at++)
    rows.push(cellsOf(lines[at]));
  return [{ kind: "table", aligns, rows }, at];
}

/**
 * @param {string[]} lines
 * @param {number} at
 * @returns {[Content, number]}
 */
function readParagraph(lines, at) {
  const text = [lines[at]];
  const joined = () => text.map((line) => line.trimStart()).join("\n").trimEnd();
  while (++at < lines.length) {
    const underline = UNDERLINE.exec(lines[at]);
    if (underline) return [{ kind: "heading", level: underline[1][0] === "=" ? 1 : 2, text: joined() }, at + 1];
    if (endsParagraph(lines[at]) || tableAligns(lines, at)) break;
    text.push(lines[at]);
  }
  return [{ kind: "paragraph", text: joined() }, at];
}

const READERS = [readIndentedCode, readFence, readLine, readQuote, readList, readTable];

/**
 * @param {string[]} lines
 * @returns {Block[]}
 */
export function parseBlocks(lines, depth = 0) {
  const blocks = [];
  for (let from = 0; from < lines.length; from++) {
    if (isBlank(lines[from])) continue;
    let found;
    for (const read of READERS) found ??= read(lines, from, depth);
    const [content, to] = found ?? readParagraph(lines, from);
    blocks.push({ ...content, from, to });
    from = to - 1;
  }
  return blocks;
}
