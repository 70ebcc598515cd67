// Another pitch in the same voice, by pitch-synchronous overlap-add: the voice's periods are cut out and laid down
// closer together or further apart, which keeps its vowels and its timing.

/** @import { Clip } from "../types.js" */
import { argmax, clamp, interpolate, max, mean, range } from "../numeric.js";
import { hertz } from "./pitch.js";
import { frameLevels, LEVELS_A_SECOND } from "./silence.js";

const SHORTEST_VOICE = 5; // frames; less is the edge of a neighbouring syllable, or a chance in noise
const [LOW_BAND_HZ, CREAK_DB] = [1200, 20];
const PERIOD_SLACK = 0.15;
const FADE_SECONDS = 0.01;

/** The frames from a syllable's first voice to its last, as a start and an end. @param {number[]} pitch */
export function voicedPart(pitch) {
  const starts = range(Math.max(pitch.length - SHORTEST_VOICE + 1, 0)).filter((frame) =>
    pitch.slice(frame, frame + SHORTEST_VOICE).every(Number.isFinite),
  );
  return starts.length ? [starts[0], starts[starts.length - 1] + SHORTEST_VOICE] : [0, 0];
}

/**
 * Change one syllable, in place.
 * @param {Clip} clip @param {number} start in seconds @param {number[]} pitch as trackPitch gives it, from the start
 * @param {(share: number) => number} target semitones at each share of the way through its voice
 */
export function imposePitch({ samples, rate }, start, pitch, target) {
  const sampleAt = (/** @type {number} */ frame) => Math.round((start + frame / LEVELS_A_SECOND) * rate);
  const [first, last] = voicedPart(pitch);
  const frames = withCreak(first, last, samples.subarray(sampleAt(0), sampleAt(pitch.length)), rate);
  const steady = pitch.map((value, frame) => (frame >= first && frame < last ? value : NaN));
  const own = withoutGaps(steady.slice(...frames));
  const [from, to] = frames.map((frame) => Math.min(sampleAt(frame), samples.length));
  const shareAt = (/** @type {number} */ at) => (at - from) / (to - from);
  const periodAt = (/** @type {number} */ at) => rate / hertz(interpolate(own, shareAt(at)));
  const marks = pitchMarks(samples, from, to, periodAt);

  const voice = new Float32Array(to - from);
  for (let at = marks[0], period = 0; at < to + period; at += period) {
    period = rate / hertz(target(shareAt(at)));
    const mark = marks[argmax(marks.map((other) => -Math.abs(other - at)))];
    const reach = Math.round(Math.min(periodAt(mark), period));
    for (let offset = -reach; offset <= reach; offset++) {
      const index = Math.round(at) + offset - from;
      const weight = 0.5 + 0.5 * Math.cos((Math.PI * offset) / reach);
      if (index >= 0 && index < voice.length) voice[index] += weight * (samples[mark + offset] ?? 0);
    }
  }
  voice.forEach((value, index) => {
    const weight = clamp(Math.min(from + index - marks[0], voice.length - index) / (FADE_SECONDS * rate), 0, 1);
    samples[from + index] += weight * (value - samples[from + index]);
  });
}

/**
 * Widens the voiced part over a creak, which has no steady pitch but, unlike a hiss, is loud at low frequencies.
 * @param {number} first @param {number} last @param {Float32Array} syllable @param {number} rate
 */
function withCreak(first, last, syllable, rate) {
  const width = Math.round(rate / LOW_BAND_HZ);
  const low = syllable.map((_, index) => mean(syllable.subarray(index, index + width)));
  const levels = frameLevels(low, rate);
  const floor = max(levels) - CREAK_DB;
  while (levels[first - 1] > floor) first--;
  while (levels[last] > floor) last++;
  return [first, last];
}

/** Each gap takes the pitch before it, or at the start the first one. @param {number[]} pitch */
function withoutGaps(pitch) {
  let last = pitch[pitch.findIndex(Number.isFinite)];
  return pitch.map((value) => {
    if (Number.isFinite(value)) last = value;
    return last;
  });
}

/**
 * The same point in each period: from the highest peak outwards, each where the wave is most like the one before.
 * @param {Float32Array} samples @param {number} from @param {number} to @param {(at: number) => number} periodAt
 */
function pitchMarks(samples, from, to, periodAt) {
  const peak = from + argmax(samples.subarray(from, to).map(Math.abs));
  const marks = [peak];
  for (const direction of [-1, 1]) {
    for (let mark = peak; ; ) {
      const period = periodAt(mark);
      const lags = range(Math.round(2 * PERIOD_SLACK * period)).map(
        (step) => direction * (Math.round((1 - PERIOD_SLACK) * period) + step),
      );
      mark += lags[argmax(lags.map((lag) => likeness(samples, mark, mark + lag, Math.round(period / 2))))];
      if (!(mark >= from && mark < to)) break;
      marks.push(mark);
    }
  }
  return marks.sort((a, b) => a - b);
}

/** @param {Float32Array} samples @param {number} known @param {number} candidate @param {number} reach */
function likeness(samples, known, candidate, reach) {
  let [product, energy] = [0, 1e-12];
  for (let offset = -reach; offset <= reach; offset++) {
    const value = samples[candidate + offset] ?? 0;
    product += value * (samples[known + offset] ?? 0);
    energy += value * value;
  }
  return product / Math.sqrt(energy);
}
