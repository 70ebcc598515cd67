// Where a speaker left the text: framework/pronunciation/departures.py.

/** @import { Unit, Word } from "../types.js" */
/** @import { Evidence } from "./evidence.js" */
import { range } from "../numeric.js";

/**
 * The heard tokens that are no part of the text.
 * @param {Word[]} words @param {[number, number][]} places @param {Evidence} evidence
 */
export function findAdded(words, places, evidence) {
  const { spans, inventory } = evidence;
  const owners = [-1, ...words.flatMap(({ unit }, number) => (unit ? number : [])), words.length];
  return range(places.length + 1).flatMap((gap) => {
    const [start, end] = [places[gap - 1]?.[1] ?? 0, places[gap]?.[0] ?? spans.length];
    const nearby = words.slice(Math.max(owners[gap] - 1, 0), owners[gap + 1] + 2);
    if (start === end || !nearby.every(({ unit }) => unit)) return [];
    const isSuffix = words[owners[gap]]?.unit?.isErhua && inventory.tokens[spans[start].token].slice(0, -1) === "er";
    return range(end)
      .slice(isSuffix ? start + 1 : start)
      .filter((span) => evidence.absence(span) < inventory.tables.maxAbsence)
      .map((span) => ({ span, beforeWord: owners[gap + 1] }));
  });
}

/**
 * For each unit, whether another syllable was heard in its place.
 * @param {Unit[]} units @param {[number, number][]} places @param {Evidence} evidence
 */
export function otherSyllables(units, places, { spans, inventory }) {
  const { families, rhymes, weights } = inventory.tables;
  return units.map((unit, index) => {
    const [start, end] = places[index];
    if (start === end) return false;
    const [own, heard] = [inventory.idOf(unit.token), spans[start].token];
    const sharesSound = inventory
      .acceptedParts(unit)
      .some((values, aspect) => weights[aspect] && values.has(inventory.parts[aspect][heard]));
    return !sharesSound && rhymes[own] !== rhymes[heard] && String(families[own]) !== String(families[heard]);
  });
}
