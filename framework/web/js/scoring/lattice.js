// CTC likelihoods of a token sequence with one place changed: framework/decoders/lattice.py.

/** @import { ScoringTables } from "../types.js" */
import { logAdd, logSum, max } from "../numeric.js";

/** @typedef {{inBlank: Float64Array, inToken: Float64Array}} Ending log-probabilities after each number of frames */

/** For each count of tokens. @param {Float32Array[]} frames @param {number[]} tokens @param {number} blank */
function prefixTable(frames, tokens, blank) {
  /** @type {Ending[]} */
  const table = [];
  for (let count = 0; count <= tokens.length; count++) {
    const inBlank = new Float64Array(frames.length + 1).fill(-Infinity);
    const inToken = inBlank.slice();
    const [shorter, token] = [table[count - 1], tokens[count - 1]];
    if (!shorter) inBlank[0] = 0;
    frames.forEach((frame, t) => {
      inBlank[t + 1] = logAdd(inBlank[t], inToken[t]) + frame[blank];
      if (!shorter) return;
      const entry = logAdd(shorter.inBlank[t], tokens[count - 2] === token ? -Infinity : shorter.inToken[t]);
      inToken[t + 1] = logAdd(inToken[t], entry) + frame[token];
    });
    table.push({ inBlank, inToken });
  }
  return table;
}

/** @param {Ending} ending */
const either = ({ inBlank, inToken }) => inBlank.map((value, t) => logAdd(value, inToken[t]));

export class Lattice {
  /** @param {Float32Array[]} logProbs @param {number[]} tokens @param {ScoringTables} tables */
  constructor(logProbs, tokens, { blank, floor, negligible }) {
    this.floor = floor;
    this.negligible = negligible;
    this.frames = logProbs.map((frame) => {
      const best = max(frame);
      return frame.map((value) => Math.max(value - best, floor));
    });
    this.tokens = tokens;
    this.blank = blank;
    this.before = prefixTable(this.frames, tokens, blank);
    this.after = prefixTable(this.frames.toReversed(), tokens.toReversed(), blank)
      .map(({ inBlank, inToken }) => ({ inBlank: inBlank.reverse(), inToken: inToken.reverse() }))
      .reverse();
  }

  /**
   * Log-posteriors of each token in place of those from start to end. The blank's is of nothing.
   * @param {number} start @param {number} end
   */
  competitors(start, end) {
    const [before, after] = [this.before[start], this.after[end]];
    const [previous, following] = [this.tokens[start - 1], this.tokens[end]];
    const [anyBefore, anyAfter] = [either(before), either(after)];
    const [floorBefore, floorAfter] = [max(anyBefore) - this.negligible, max(anyAfter) - this.negligible];
    const edges = [
      anyBefore.findIndex((value) => value >= floorBefore),
      anyAfter.findLastIndex((value) => value >= floorAfter),
    ];
    const first = Math.max(Math.min(...edges) - 1, 0);
    const last = Math.min(Math.max(...edges) + 1, this.frames.length);

    const scores = new Float64Array(this.frames[0].length).fill(-Infinity);
    const staying = scores.slice();
    for (let t = first; t < last; t++) {
      const frame = this.frames[t];
      for (let token = 0; token < frame.length; token++) {
        // A token that equals its neighbour needs a blank between them.
        const entry = (token === previous ? before.inBlank : anyBefore)[t];
        const leave = (token === following ? after.inBlank : anyAfter)[t + 1];
        staying[token] = logAdd(staying[token], entry) + frame[token];
        scores[token] = logAdd(scores[token], staying[token] + leave);
      }
    }
    const joined = (previous === following ? before.inBlank : anyBefore).map((value, t) => value + after.inToken[t]);
    scores[this.blank] = following === undefined ? anyBefore[this.frames.length] : logSum(joined);
    const total = logSum(scores);
    return scores.map((score) => Math.max(score - total, this.floor));
  }
}
