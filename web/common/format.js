// Figures for people. Sizes count in thousands, as the command line's do.

/** @param {number} count */
export function bytes(count) {
  if (count >= 1e9) return `${(count / 1e9).toFixed(2)} GB`;
  return count >= 1e6 ? `${(count / 1e6).toFixed(count < 1e7 ? 1 : 0)} MB` : `${Math.round(count / 1e3)} kB`;
}

/** @param {number} value */
export function rate(value) {
  return value.toLocaleString("en", { maximumFractionDigits: value < 1 ? 2 : value < 100 ? 1 : 0 });
}

/** @param {number} count */
export function whole(count) {
  return Math.round(count).toLocaleString("en");
}

/**
 * @param {number} part
 * @param {number} total
 */
export function percent(part, total) {
  return total ? `${Math.round((100 * part) / total)}%` : "–";
}

/** @param {number} seconds */
export function duration(seconds) {
  return seconds < 90 ? `${Math.max(1, Math.round(seconds))} s` : `${Math.round(seconds / 60)} min`;
}

/**
 * A failure's message, as a sentence.
 * @param {unknown} error
 */
export function sentence(error) {
  const text = (error instanceof Error ? error.message : String(error)).replace(/^model: /, "");
  return text.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1)).replace(/(?<![.?!])$/, ".");
}

/**
 * Joins the facts that there are.
 * @param {...(string | false | 0 | null | undefined)} items
 */
export function facts(...items) {
  return items.filter(Boolean).join(" · ");
}
