// A Kaiser-windowed sinc with the response of soxr, which the Python side uses. Browsers' own resamplers differ from
// it and from each other near the top of the band, which the model hears.

const CUTOFF = 0.9567; // of the lower rate's band
const HALF_WIDTH = 96; // in samples at the lower rate
const BETA = 12.75;

/** @param {Float32Array<ArrayBuffer>} samples @param {number} from @param {number} to */
export function resample(samples, from, to) {
  if (from === to) return samples;
  const ratio = Math.min(1, to / from);
  const reach = Math.ceil(HALF_WIDTH / ratio);
  const padded = new Float32Array(samples.length + 2 * reach + 1);
  padded.set(samples, reach);

  const out = new Float32Array(Math.round((samples.length * to) / from));
  const divisor = gcd(from, to);
  const [phases, step] = [to / divisor, from / divisor];
  for (let phase = 0; phase < Math.min(phases, out.length); phase++) {
    const time = (phase * step) / phases;
    const taps = Float64Array.from(
      { length: 2 * reach + 1 },
      (_, k) => ratio * kernel((k - reach - (time % 1)) * ratio),
    );
    for (let index = phase, first = Math.floor(time); index < out.length; index += phases, first += step) {
      let total = 0;
      for (let k = 0; k < taps.length; k++) total += taps[k] * padded[first + k];
      out[index] = total;
    }
  }
  return out;
}

/** @param {number} distance in samples at the lower rate */
function kernel(distance) {
  if (Math.abs(distance) >= HALF_WIDTH) return 0;
  const window = besselI0(BETA * Math.sqrt(1 - (distance / HALF_WIDTH) ** 2)) / WINDOW_PEAK;
  return window * (distance ? Math.sin(Math.PI * CUTOFF * distance) / (Math.PI * distance) : CUTOFF);
}

/** @param {number} x */
function besselI0(x) {
  let total = 1;
  for (let k = 1, term = 1; term > 1e-12 * total; k++) {
    term *= (x * x) / (4 * k * k);
    total += term;
  }
  return total;
}

const WINDOW_PEAK = besselI0(BETA);

/** @param {number} a @param {number} b @returns {number} */
function gcd(a, b) {
  return b ? gcd(b, a % b) : a;
}
