// The pitch that is drawn and corrected for the learner. It plays no part in the scores.

import { argmax, max, percentile, range } from "../numeric.js";
import { frameLevels, LEVELS_A_SECOND } from "./silence.js";

const [LOWEST_HZ, HIGHEST_HZ] = [60, 550];
const REFERENCE_HZ = 100;
const WINDOW_SECONDS = 0.02;
const QUIET_DB = 35;
// Costs, on the scale of YIN's normalised difference, where 0 is perfectly periodic.
const UNVOICED = 0.55;
const VOICING_CHANGE = 0.35;
const SEMITONE_JUMP = 0.12;
const OCTAVE_LOWER = 0.04; // every multiple of a period is a period too

/** @typedef {{pitch: number, cost: number, before?: Candidate}} Candidate */

/** @param {number} semitones */
export const hertz = (semitones) => REFERENCE_HZ * 2 ** (semitones / 12);

/**
 * Semitones above 100 Hz for each 10 ms, and NaN where there is no voice: the smoothest path through YIN's candidates.
 * @param {Float32Array} samples @param {number} rate
 */
export function trackPitch(samples, rate) {
  const levels = frameLevels(samples, rate);
  const floor = max(levels) - QUIET_DB;
  const signal = halved(samples);
  /** @type {Candidate[]} */
  let ends = [{ pitch: NaN, cost: 0 }];
  levels.forEach((level, frame) => {
    const voiced = level < floor ? [] : candidatesAt(signal, (frame + 0.5) / LEVELS_A_SECOND, rate / 2);
    ends = [{ pitch: NaN, cost: UNVOICED }, ...voiced].map(({ pitch, cost }) =>
      cheapest(ends.map((before) => ({ pitch, before, cost: cost + before.cost + stepCost(before.pitch, pitch) }))),
    );
  });
  /** @type {number[]} */
  const path = [];
  for (let step = cheapest(ends); step.before; step = step.before) path.push(step.pitch);
  return path.reverse().map((pitch, frame) => {
    const near = path.slice(Math.max(frame - 1, 0), frame + 2).filter(Number.isFinite);
    return Number.isFinite(pitch) ? percentile(near, 50) : NaN;
  });
}

/** @param {Candidate[]} candidates */
const cheapest = (candidates) => candidates[argmax(candidates.map(({ cost }) => -cost))];

/** @param {number} from @param {number} to */
function stepCost(from, to) {
  if (Number.isNaN(from) !== Number.isNaN(to)) return VOICING_CHANGE;
  return SEMITONE_JUMP * Math.abs(to - from) || 0;
}

/** Low-passed, at half the rate. @param {Float32Array} samples */
function halved(samples) {
  return new Float32Array(Math.max((samples.length >> 1) - 3, 0)).map((_, index) => {
    let total = 0;
    for (let k = 0; k < 7; k++) total += (4 - Math.abs(k - 3)) * samples[2 * index + k];
    return total;
  });
}

/** @param {Float32Array} signal @param {number} seconds @param {number} rate @returns {Candidate[]} */
function candidatesAt(signal, seconds, rate) {
  const [size, shortest, longest] = [WINDOW_SECONDS * rate, rate / HIGHEST_HZ, rate / LOWEST_HZ].map(Math.round);
  const [centre, reach] = [Math.round(seconds * rate), (size + longest) / 2 + 1];
  if (centre < reach || centre + reach > signal.length) return [];
  let total = 0;
  const differences = range(longest + 1).map((lag) => {
    const start = centre - ((size + lag) >> 1);
    let squares = 0;
    for (let i = start; i < start + size; i++) squares += (signal[i] - signal[i + lag]) ** 2;
    total += squares;
    return total ? (squares * lag) / total : 1;
  });
  return differences.flatMap((at, lag) => {
    const [before, after] = [differences[lag - 1], differences[lag + 1]];
    if (!(lag >= shortest && at < before && at <= after && at < 0.9)) return [];
    const shift = (before - after) / (2 * (before - 2 * at + after));
    const depth = at - ((before - after) * shift) / 4;
    const pitch = 12 * Math.log2(rate / (lag + shift) / REFERENCE_HZ);
    return [{ pitch, cost: depth + OCTAVE_LOWER * Math.log2(lag / shortest) }];
  });
}
