// The pitch that is drawn for the learner. It plays no part in the scores.

import { argmax, max, percentile, range } from "../numeric.js";
import { frameLevels, LEVELS_A_SECOND } from "./silence.js";

const [LOWEST_HZ, HIGHEST_HZ] = [60, 550];
const WINDOW_SECONDS = 0.025;
const [CLEAR, VOICED] = [0.15, 0.35]; // of the normalised difference, where 0 is perfectly periodic
const QUIET_DB = 35;
const FARTHEST_SEMITONES = 11; // from the speaker's median; beyond that lie octave errors

/**
 * Semitones above 100 Hz for each 10 ms, and NaN where there is no voice. The method is YIN.
 * @param {Float32Array} samples @param {number} rate
 */
export function trackPitch(samples, rate) {
  const levels = frameLevels(samples, rate);
  const floor = max(levels) - QUIET_DB;
  const signal = halved(samples);
  const raw = levels.map((level, frame) => {
    const hertz = level < floor ? NaN : pitchAt(signal, (frame + 0.5) / LEVELS_A_SECOND, rate / 2);
    return 12 * Math.log2(hertz / 100);
  });
  const middle = percentile(raw.filter(Number.isFinite), 50);
  const likely = raw.map((value) => (Math.abs(value - middle) <= FARTHEST_SEMITONES ? value : NaN));
  return likely.map((value, frame) => {
    const near = likely.slice(Math.max(frame - 2, 0), frame + 3).filter(Number.isFinite);
    return Number.isFinite(value) && near.length >= 3 ? percentile(near, 50) : NaN;
  });
}

/** Low-passed, at half the rate. @param {Float32Array} samples */
function halved(samples) {
  return new Float32Array(Math.max((samples.length >> 1) - 3, 0)).map((_, index) => {
    let total = 0;
    for (let k = 0; k < 7; k++) total += (4 - Math.abs(k - 3)) * samples[2 * index + k];
    return total;
  });
}

/** @param {Float32Array} signal @param {number} seconds @param {number} rate */
function pitchAt(signal, seconds, rate) {
  const [size, shortest, longest] = [WINDOW_SECONDS * rate, rate / HIGHEST_HZ, rate / LOWEST_HZ].map(Math.round);
  const centre = Math.round(seconds * rate);
  if (centre < size + longest / 2 || centre + size + longest / 2 >= signal.length) return NaN;
  let total = 0;
  const differences = range(longest + 1).map((lag) => {
    const start = centre - ((size + lag) >> 1);
    let squares = 0;
    for (let i = start; i < start + size; i++) squares += (signal[i] - signal[i + lag]) ** 2;
    total += squares;
    return lag >= shortest && total ? (squares * lag) / total : 1;
  });
  const deepest = differences[argmax(differences.map((value) => -value))];
  if (deepest > VOICED) return NaN;
  // The first dip that is nearly as deep: later ones are multiples of the period.
  let lag = differences.findIndex((value) => value <= Math.max(CLEAR, deepest + 0.08));
  while (lag < longest && differences[lag + 1] < differences[lag]) lag++;
  const [before, at, after] = differences.slice(lag - 1, lag + 2);
  return rate / (lag + (before - after) / (2 * (before - 2 * at + after)));
}
