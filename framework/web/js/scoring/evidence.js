// What the model heard, paired with what was expected: framework/pronunciation/evidence.py.

/** @import { Span, Unit } from "../types.js" */
/** @import { Inventory } from "./inventory.js" */
import { argmax, clamp, mean, sum } from "../numeric.js";
import { Lattice } from "./lattice.js";

export class Evidence {
  /** @param {Float32Array[]} logProbs @param {Inventory} inventory */
  constructor(logProbs, inventory) {
    this.logProbs = logProbs;
    this.inventory = inventory;
    this.spans = withoutSplits(greedySearch(logProbs, inventory.blank), inventory);
    this.lattice = new Lattice(
      logProbs,
      this.spans.map(({ token }) => token),
      inventory.tables,
    );
    /** @type {Map<string, Float64Array>} */
    this.known = new Map();
    /** For each heard token at its strongest frame, and each aspect, the probability of each value. */
    this.peaks = this.spans.map(({ token, start, end }) => {
      const frames = logProbs.slice(start, end);
      const peak = frames[argmax(frames.map((frame) => frame[token]))];
      const probabilities = peak.map((value, id) => (inventory.isUnit[id] ? Math.exp(value) : 0));
      const total = sum(probabilities) + 1e-30;
      return inventory.parts.map((values) => {
        /** @type {Map<string, number>} */
        const shares = new Map();
        for (const [id, value] of values.entries()) {
          shares.set(value, (shares.get(value) ?? 0) + probabilities[id] / total);
        }
        return shares;
      });
    });
  }

  /** Log-posteriors of each token in place of these heard ones. @param {number} start @param {number} end */
  competitors(start, end) {
    const found = this.known.get(`${start} ${end}`) ?? this.lattice.competitors(start, end);
    this.known.set(`${start} ${end}`, found);
    return found;
  }

  /** The probability that nothing was said where this token was heard. @param {number} span */
  absence(span) {
    return Math.exp(this.competitors(span, span + 1)[this.inventory.blank]);
  }

  /**
   * Each unit's range among the spans, which is empty if it has no partner, and the agreement from 0 to 1.
   * @param {Unit[]} units @param {number} excused extra heard tokens that do not count against the agreement
   */
  match(units, excused) {
    const { pairGain, tieBreak } = this.inventory.tables;
    const count = this.spans.length;
    const best = [new Float64Array(count + 1)];
    const likeness = units.map((unit, row) => {
      const accepted = this.inventory.acceptedParts(unit);
      const [above, own] = [best[row], new Float64Array(count + 1)];
      best.push(own);
      return this.peaks.map((peak, heard) => {
        const shared = accepted.map((values, aspect) => sum([...values].map((value) => peak[aspect].get(value) ?? 0)));
        const alike = sum(shared.map((share, aspect) => share * this.inventory.weights[aspect]));
        const gain = Math.fround(pairGain + alike + tieBreak * mean(shared.map((share) => Math.log(share + 1e-6))));
        own[heard + 1] = Math.max(own[heard], above[heard + 1], above[heard] + gain);
        return alike;
      });
    });

    /** @type {[number, number][]} */
    const places = [];
    let [agreed, heard] = [0, count];
    for (let row = units.length - 1; row >= 0; row--) {
      const hasPartner = best[row + 1][heard] > best[row][heard];
      while (hasPartner && best[row + 1][heard] === best[row + 1][heard - 1]) heard--;
      places[row] = [heard - Number(hasPartner), heard];
      if (hasPartner) agreed += likeness[row][--heard];
    }
    return { places, agreement: (2 * agreed) / (units.length + count - clamp(count - units.length, 0, excused)) };
  }
}

/** @param {Float32Array[]} logProbs @param {number} blank */
function greedySearch(logProbs, blank) {
  /** @type {Span[]} */
  const spans = [];
  logProbs.forEach((frame, t) => {
    const [token, last] = [argmax(frame), spans.at(-1)];
    const probability = Math.exp(frame[token]);
    if (last?.token !== token) spans.push({ token, start: t, end: t + 1, probability });
    else Object.assign(last, { end: t + 1, probability: Math.max(last.probability, probability) });
  });
  return spans.filter(({ token }) => token !== blank);
}

/** ma2 and ma3 on adjacent frames are one syllable. @param {Span[]} spans @param {Inventory} inventory */
function withoutSplits(spans, inventory) {
  const parts = inventory.parts.filter((_, aspect) => inventory.weights[aspect] > 0);
  /** @type {Span[]} */
  const kept = [];
  for (const span of spans) {
    const last = kept.at(-1);
    if (last?.end === span.start && parts.some((values) => values[last.token] === values[span.token])) {
      Object.assign(last, span.probability > last.probability ? span : last, { start: last.start, end: span.end });
    } else kept.push(span);
  }
  return kept;
}
