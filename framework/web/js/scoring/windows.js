// Running long audio in overlapping windows: framework/inference/windows.py.

/** @import { ScoringTables } from "../types.js" */
import { argmax, range, sum } from "../numeric.js";

/** @typedef {(samples: Float32Array) => Promise<Float32Array[]>} Model gives each frame's log-probabilities */

/** @param {Model} model @param {Float32Array} samples @param {ScoringTables} tables */
export async function runInWindows(model, samples, { window, overlap, stride, blank, neighbourhood }) {
  const frames = await model(samples.subarray(0, window));
  for (let start = window - overlap; start + overlap < samples.length; start += window - overlap) {
    const [next, first] = [await model(samples.subarray(start, start + window)), start / stride];
    const left = frames.slice(first, first + next.length);
    const cut = bestCut(left, next.slice(0, left.length), blank, neighbourhood);
    frames.splice(first + cut, Infinity, ...next.slice(cut));
  }
  return frames;
}

/**
 * Where two windows agree for some way on both sides, preferably on a blank.
 * @param {Float32Array[]} left @param {Float32Array[]} right @param {number} blank @param {number} neighbourhood
 */
function bestCut(left, right, blank, neighbourhood) {
  if (left.length < 4) return left.length >> 1;
  const gaps = left.map((frame, t) =>
    sum(frame.map((value, id) => Math.abs(Math.exp(value) - Math.exp(right[t][id])))),
  );
  const merits = range(left.length).map((t) => {
    const offCentre = Math.abs(t / left.length - 0.5);
    const disagreement = sum(gaps.map((gap, at) => gap * Math.max(1 - Math.abs(at - t) / (neighbourhood + 1), 0)));
    const speech = 2 - Math.exp(left[t][blank]) - Math.exp(right[t][blank]);
    return offCentre <= 0.3 ? -(disagreement + 0.1 * speech + 0.1 * offCentre) : -Infinity;
  });
  return argmax(merits);
}
