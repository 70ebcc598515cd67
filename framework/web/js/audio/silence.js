// Shortening silences, as framework/data/silence.py does.

/** @import { SilenceTables } from "../types.js" */
import { clamp, max, mean, percentile, range } from "../numeric.js";

export const LEVELS_A_SECOND = 100;

/** @typedef {{samples: Float32Array, origins: Int32Array, rate: number}} Squeezed origins: each sample's old index */

/** The level in dB of each 10 ms, averaged with its neighbours. @param {Float32Array} samples @param {number} rate */
export function frameLevels(samples, rate) {
  const size = Math.round(rate / LEVELS_A_SECOND);
  const power = range(Math.ceil(samples.length / size)).map((frame) => {
    let [total, squares] = [0, 0];
    for (let i = frame * size; i < (frame + 1) * size; i++) {
      const value = samples[Math.min(i, samples.length - 1)];
      total += value;
      squares += value * value;
    }
    return Math.max(squares / size - (total / size) ** 2, 0);
  });
  return sliding(power, 1, (near) => 10 * Math.log10(mean(near) + 1e-12));
}

/** @param {Float32Array} samples @param {number} rate @param {SilenceTables} tables @returns {Squeezed} */
export function squeezeSilence(samples, rate, tables) {
  const { blockFrames, belowPeakDb } = tables;
  const block = blockFrames * Math.round(rate / LEVELS_A_SECOND);
  const [size, all] = [samples.map(Math.abs), new Int32Array(samples.length).map((_, index) => index)];
  const loud = size.slice().sort()[Math.max(size.length - block, 0)];
  const sounding = withoutRuns(all, (index) => size[index] < 1e-6, tables.digitalSeconds * rate, 1);
  const audible = withoutRuns(
    sounding,
    (index) => size[index] < tables.faint * loud,
    tables.faintSeconds * rate,
    block,
  );
  const rest = audible.length ? audible : all;

  const levels = frameLevels(take(samples, rest), rate);
  const peak = max(sliding(levels, 7, (near) => percentile(near, 50)));
  const threshold = clamp(percentile(levels, 10) + tables.aboveNoiseDb, peak - belowPeakDb[0], peak - belowPeakDb[1]);
  const nearby = sliding(levels, Math.round(tables.marginSeconds * LEVELS_A_SECOND), max);
  const stays = range(Math.ceil(levels.length / blockFrames)).map(
    (index) => max(nearby.slice(index * blockFrames, (index + 1) * blockFrames)) >= threshold,
  );
  const origins = rest.filter((_, index) => stays[Math.floor(index / block)]);
  return { samples: take(samples, origins), origins, rate };
}

/** True for silence, hum and hiss. @param {Squeezed} audio @param {SilenceTables} tables */
export function isSteady({ samples, rate }, { steadyDb }) {
  if (samples.length < 0.1 * rate) return true;
  const differences = samples.subarray(1).map((value, index) => value - samples[index]);
  return [samples, differences]
    .map((signal) => frameLevels(signal, rate))
    .some((levels) => percentile(levels, 97) - percentile(levels, 3) < steadyDb);
}

/** @param {Float32Array} samples @param {Int32Array} indices */
function take(samples, indices) {
  return new Float32Array(indices.length).map((_, index) => samples[indices[index]]);
}

/**
 * Drop whole blocks from each long run of quiet samples.
 * @param {Int32Array} indices @param {(index: number) => boolean} isQuiet @param {number} shortest @param {number} block
 */
function withoutRuns(indices, isQuiet, shortest, block) {
  const dropped = new Uint8Array(indices.length);
  for (let start = 0, end = 0; end <= indices.length; end++) {
    if (end < indices.length && isQuiet(indices[end])) continue;
    if (end - start >= shortest) dropped.fill(1, start, end - ((end - start) % block));
    start = end + 1;
  }
  return indices.filter((_, place) => !dropped[place]);
}

/** Over each value's neighbours, mirrored at the ends. @param {number[]} values @param {number} reach @param {(near: number[]) => number} reduce */
function sliding(values, reach, reduce) {
  const period = 2 * values.length;
  const padded = range(values.length + 2 * reach).map((index) => {
    const place = (((index - reach) % period) + period) % period;
    return values[Math.min(place, period - 1 - place)];
  });
  return values.map((_, index) => reduce(padded.slice(index, index + 2 * reach + 1)));
}
