// What NumPy does for the Python side.

/** @typedef {ArrayLike<number>} Numbers */

/** @param {number} count */
export const range = (count) => Array.from({ length: count }, (_, index) => index);

/** @param {number} value @param {number} low @param {number} high */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** @param {Numbers} values */
export function sum(values) {
  let total = 0;
  for (let i = 0; i < values.length; i++) total += values[i];
  return total;
}

/** @param {Numbers} values */
export const mean = (values) => sum(values) / values.length;

/** The first of the largest. @param {Numbers} values */
export function argmax(values) {
  let best = 0;
  for (let i = 1; i < values.length; i++) if (values[i] > values[best]) best = i;
  return best;
}

/** @param {Numbers} values */
export const max = (values) => values[argmax(values)];

/** @param {number} a @param {number} b */
export function logAdd(a, b) {
  const [high, gap] = [Math.max(a, b), Math.abs(a - b)];
  return gap < 37 ? high + Math.log1p(Math.exp(-gap)) : high;
}

/** @param {Numbers} values */
export function logSum(values) {
  const high = max(values);
  let total = 0;
  for (let i = 0; i < values.length; i++) total += Math.exp(values[i] - high);
  return high === -Infinity ? high : high + Math.log(total);
}

/** Interpolates between ranks. @param {Numbers} values @param {number} percent */
export function percentile(values, percent) {
  return interpolate(Float64Array.from(values).sort(), percent / 100);
}

/** On the line through values at even steps. @param {Numbers} values @param {number} share of the way, from 0 to 1 */
export function interpolate(values, share) {
  const place = (values.length - 1) * clamp(share, 0, 1);
  const below = values[Math.floor(place)];
  return below + (values[Math.ceil(place)] - below) * (place % 1);
}
