// The tones' shapes on the five levels of a speaker's range, and a recording with its wrong tones given those shapes.

/** @import { Clip, UnitResult } from "../types.js" */
import { imposePitch, voicedPart } from "../audio/psola.js";
import { clamp, interpolate, mean, percentile } from "../numeric.js";
import { NEUTRAL } from "../text/pinyin.js";

/** Levels from 1, low, to 5, high, at even steps through the syllable. @type {Record<string, number[]>} */
const SHAPES = {
  1: [4.7, 4.7],
  2: [2.7, 2.6, 3.1, 3.9, 4.8],
  3: [2.4, 1.4, 1, 1, 1.2, 2.2],
  4: [5, 4.6, 3.6, 2.4, 1.4],
  5: [2.8, 2.2],
};
const HALF_THIRD = [2.4, 1.5, 1.1, 1]; // tone 3 stays low where it has no time to rise
const NEUTRAL_AFTER_THIRD = [3, 3.5];
const [PAUSE_SECONDS, FULL_THIRD_SECONDS] = [0.2, 0.4];
// In semitones. A flat voice is drawn flat, and a creak or a squeak does not stretch the range.
const [NARROWEST_RANGE, WIDEST_RANGE] = [10, 13];

/** @param {string} token */
const toneOf = (token) => token.slice(-1);

/** @param {UnitResult} unit */
function hasWrongTone({ verdict, expected, heard, isOtherWord }) {
  return verdict !== "good" && !isOtherWord && heard !== null && toneOf(heard) !== toneOf(expected);
}

/** The tones of one recording. */
export class Tones {
  /** The speaker's average is put where the tones that were heard have theirs. @param {UnitResult[]} units */
  constructor(units) {
    this.units = units;
    const voiced = units.filter(({ pitch }) => pitch.some(Number.isFinite));
    const pitches = voiced.map(({ pitch }) => pitch.filter(Number.isFinite));
    const spread = percentile(pitches.flat(), 97) - percentile(pitches.flat(), 3);
    this.step = clamp(spread, NARROWEST_RANGE, WIDEST_RANGE) / 4;
    const level = mean(voiced.map((unit) => mean(this.shape(unit, unit.heard ?? unit.expected))));
    this.levelZero = mean(pitches.map(mean)) - level * this.step;
  }

  /** The levels of a token's tone, in this syllable's place. @param {UnitResult} unit */
  shape(unit, token = unit.expected) {
    const place = this.units.indexOf(unit);
    const [before, after] = [this.units[place - 1], this.units[place + 1]];
    const runsOn = after?.heard && after.start - unit.end < PAUSE_SECONDS;
    if (toneOf(token) === "3" && (runsOn || unit.end - unit.start < FULL_THIRD_SECONDS)) return HALF_THIRD;
    if (toneOf(token) === NEUTRAL && before && toneOf(before.expected) === "3") return NEUTRAL_AFTER_THIRD;
    return SHAPES[toneOf(token)];
  }

  /** The levels that were said, with NaN where the voice breaks off. @param {UnitResult} unit */
  said({ pitch }) {
    return pitch.slice(...voicedPart(pitch)).map((semitones) => (semitones - this.levelZero) / this.step);
  }

  /** A whispered syllable has no pitch to correct. @param {UnitResult} unit */
  canCorrect(unit) {
    return hasWrongTone(unit) && this.said(unit).length > 0;
  }

  /** @param {Clip} clip @returns {Clip} */
  corrected({ samples, rate }) {
    const clip = { samples: samples.slice(), rate };
    for (const unit of this.units.filter((own) => this.canCorrect(own))) {
      const target = this.shape(unit).map((level) => this.levelZero + level * this.step);
      imposePitch(clip, unit.start, unit.pitch, (share) => interpolate(target, share));
    }
    return clip;
  }
}
