// Several channels as one, as in framework/data/audio.py.

const CANCELLED = 1e-3;

/** @param {Float32Array} samples */
const energy = (samples) => samples.reduce((sum, value) => sum + value * value, 0);

/** Their mean, or the first alone where another cancels it. @param {Float32Array[]} channels */
export function mix(channels) {
  const mean = new Float32Array(channels[0].length);
  for (const channel of channels) {
    for (let i = 0; i < mean.length; i++) mean[i] += channel[i] / channels.length;
  }
  return energy(mean) < CANCELLED * energy(channels[0]) ? channels[0].slice() : mean;
}
