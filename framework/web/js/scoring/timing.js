// Where each syllable lies in the recording: framework/pronunciation/timing.py.

/** @import { Squeezed } from "../audio/silence.js" */
/** @import { ScoringTables } from "../types.js" */
/** @import { Evidence } from "./evidence.js" */
import { frameLevels, LEVELS_A_SECOND } from "../audio/silence.js";
import { argmax, clamp, range } from "../numeric.js";
import { Problem } from "../problem.js";

/**
 * Seconds in the original audio for each unit, given the token said for it. An omitted unit has no length.
 * Likewise, by its number, for each heard token with no unit.
 * @param {Evidence} evidence @param {[number, number][]} places @param {(number | null)[]} said
 * @param {Squeezed} audio
 */
export function unitSpans(evidence, places, said, audio) {
  const { tables } = evidence.inventory;
  const heard = evidence.spans.map(({ token }) => token);
  /** @type {number[]} */
  const tokens = [];
  /** @type {Map<number, number>} */
  const unpaired = new Map();
  let consumed = 0;
  const addUpTo = (/** @type {number} */ end) => {
    for (; consumed < end; consumed++) unpaired.set(consumed, tokens.push(heard[consumed]) - 1);
  };
  const positions = places.map(([start, end], index) => {
    addUpTo(start);
    consumed = end;
    return said[index] === null ? null : tokens.push(said[index]) - 1;
  });
  addUpTo(heard.length);

  const { origins, rate } = audio;
  const levels = frameLevels(audio.samples, rate);
  const scale = (tables.stride / rate) * LEVELS_A_SECOND;
  const spikes = align(evidence.logProbs, tokens, evidence.inventory.blank).map((edges) =>
    edges.map((edge) => Math.floor(Math.min(edge * scale, levels.length - 1))),
  );
  const cuts = [];
  for (let i = 1; i < origins.length; i++) if (origins[i] - origins[i - 1] > 1) cuts.push((i * LEVELS_A_SECOND) / rate);
  const extents = widen(spikes, levels, cuts, tables);

  const times = extents.map((extent) => {
    const [first, last] = extent.map((edge, isEnd) =>
      clamp(Math.round((edge / LEVELS_A_SECOND) * rate) - isEnd, 0, origins.length - 1),
    );
    return { start: origins[first] / rate, end: origins[Math.max(first, last)] / rate };
  });

  let reached = 0;
  const spans = positions.map((position) => {
    if (position === null) return { start: reached, end: reached };
    reached = times[position].end;
    return times[position];
  });
  return { spans, unpaired: Object.fromEntries([...unpaired].map(([number, position]) => [number, times[position]])) };
}

/** Each token's frames on the best CTC path. @param {Float32Array[]} logProbs @param {number[]} tokens @param {number} blank */
function align(logProbs, tokens, blank) {
  const labels = [blank, ...tokens.flatMap((token) => [token, blank])];
  let scores = labels.map((_, state) => (state ? -Infinity : 0));
  const stepsBack = logProbs.map((frame) => {
    const [steps, before] = [new Uint8Array(labels.length), scores];
    scores = labels.map((label, state) => {
      if (before[state - 1] > before[state]) steps[state] = 1;
      if (label !== labels[state - 2] && before[state - 2] > before[state - steps[state]]) steps[state] = 2;
      return before[state - steps[state]] + frame[label];
    });
    return steps;
  });
  let state = labels.length - (scores[labels.length - 2] >= scores[labels.length - 1] ? 2 : 1);
  if (scores[state] === -Infinity) throw new Problem("The text is too long for the recording.");
  const spikes = tokens.map(() => [0, 0]);
  for (let t = logProbs.length - 1; t >= 0; t--) {
    if (state % 2) spikes[state >> 1] = [t, spikes[state >> 1][1] || t + 1];
    state -= stepsBack[t][state];
  }
  return spikes;
}

/**
 * Neighbours meet at the deepest fall in level between their spikes, and no unit reaches into a pause.
 * @param {number[][]} spikes @param {number[]} levels @param {number[]} cuts @param {ScoringTables} tables
 */
function widen(spikes, levels, cuts, { maxReach, quietDb }) {
  const between = spikes.slice(1).map(([following], index) => {
    const [start, end] = spikes[index];
    const first = Math.min(Math.max(end, start + 1), following);
    let loudest = -Infinity;
    const falls = levels.slice(first, following + 1).map((level) => {
      loudest = Math.max(loudest, level);
      return loudest - level;
    });
    return following - argmax(falls.reverse());
  });
  const borders = [0, ...between, levels.length];
  return spikes.map(([start, end], index) => {
    const left = Math.max(borders[index], start - maxReach);
    const own = levels.slice(left, Math.max(Math.min(borders[index + 1], end + maxReach), start + 1));
    const peak = argmax(own);
    const loud = range(own.length).filter((frame) => own[frame] >= own[peak] - quietDb);
    return [
      Math.max(left + loud[0], ...cuts.filter((cut) => cut <= left + peak)),
      Math.min(left + loud[loud.length - 1] + 1, ...cuts.filter((cut) => cut > left + peak)),
    ];
  });
}
