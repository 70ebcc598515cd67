// Several channels as one, as in framework/data/audio.py.

/** @import { DecodingTables } from "../types.js" */

/** @param {Float32Array} samples */
const energy = (samples) => samples.reduce((sum, value) => sum + value * value, 0);

/** Their mean, or the first alone where another cancels it. @param {Float32Array[]} channels @param {DecodingTables} tables */
export function mix(channels, { cancelled }) {
  const mean = new Float32Array(channels[0].length);
  for (const channel of channels) {
    for (let i = 0; i < mean.length; i++) mean[i] += channel[i] / channels.length;
  }
  return energy(mean) < cancelled * energy(channels[0]) ? channels[0].slice() : mean;
}
