/** @import { Corrections } from "../types.js" */

/**
 * The corrections of the words that an edit left, at their new places. None where most of the text is new, and none
 * for a character that has only new neighbours: it may now be part of another word.
 * @param {Corrections} corrections @param {string[]} before the words as written @param {string[]} after
 */
export function carryOver(corrections, before, after) {
  /** @type {Corrections} */
  const carried = {};
  if (!Object.keys(corrections).length) return carried;
  const pairs = commonSubsequence(before, after);
  if (2 * pairs.length < Math.min(before.length, after.length)) return carried;
  const places = new Map(pairs);
  for (const [from, to] of pairs) {
    const keepsNeighbour = [-1, 1].some((side) => places.get(from + side) === to + side);
    const staysAlone = before.length === 1 && after.length === 1;
    if (from in corrections && (keepsNeighbour || staysAlone)) carried[to] = corrections[from];
  }
  return carried;
}

/** The longest one, as pairs of places. @param {string[]} before @param {string[]} after */
function commonSubsequence(before, after) {
  const lengths = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      const skipping = Math.max(lengths[i + 1][j], lengths[i][j + 1]);
      lengths[i][j] = before[i] === after[j] ? lengths[i + 1][j + 1] + 1 : skipping;
    }
  }
  /** @type {[number, number][]} */
  const pairs = [];
  for (let i = 0, j = 0; i < before.length && j < after.length; ) {
    if (before[i] === after[j]) pairs.push([i++, j++]);
    else if (lengths[i + 1][j] >= lengths[i][j + 1]) i++;
    else j++;
  }
  return pairs;
}
