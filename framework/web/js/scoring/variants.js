// Choosing among a character's readings: framework/pronunciation/variants.py.

/** @import { Unit } from "../types.js" */
/** @import { Evidence } from "./evidence.js" */
import { argmax, sum } from "../numeric.js";
import { NEUTRAL } from "../text/pinyin.js";

/** @param {Unit} unit @param {[number, number]} place @param {Evidence} evidence @returns {Unit} */
export function chooseReading(unit, place, evidence) {
  const { inventory } = evidence;
  const accepted = inventory.acceptedIds(unit).map((id) => inventory.tokens[id]);
  const syllables = [...new Set(accepted.map((token) => token.slice(0, -1)))];
  if (syllables.length === 1 || unit.isErhua) return unit;
  const competitors = evidence.competitors(...place);
  const probability = (/** @type {string} */ token) => Math.exp(competitors[inventory.idOf(token)]);
  const inEveryTone = (/** @type {string} */ syllable) =>
    inventory.tokens.filter((one) => one.slice(0, -1) === syllable);
  const shares = syllables.map((syllable) => sum(inEveryTone(syllable).map(probability)));
  const best = argmax(shares);
  const chosen = syllables[shares[best] >= inventory.tables.minReadingShare ? best : 0];
  const own = accepted.filter((token) => token.slice(0, -1) === chosen);
  const full = own.filter((token) => !token.endsWith(NEUTRAL));
  const token = own.includes(unit.token) ? unit.token : (full[argmax(full.map(probability))] ?? own[0]);
  return { ...unit, token, alsoRight: own.filter((one) => one !== token) };
}
