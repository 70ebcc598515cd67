// One reading of a text, scored as framework/pronunciation/assessor.py scores it.

/** @import { Assessment, Clip, ScoringTables, Unit, Word } from "../types.js" */
/** @import { Model } from "./windows.js" */
import { trackPitch } from "../audio/pitch.js";
import { resample } from "../audio/resample.js";
import { isSteady, LEVELS_A_SECOND, squeezeSilence } from "../audio/silence.js";
import { mean, sum } from "../numeric.js";
import { Problem } from "../problem.js";
import { Evidence } from "./evidence.js";
import { Inventory } from "./inventory.js";
import { Lattice } from "./lattice.js";
import { unitSpans } from "./timing.js";
import { judge } from "./verdicts.js";
import { runInWindows } from "./windows.js";

const UNITS_A_DIGIT = 5;
const SHORT_TEXT = 4;

export class Assessor {
  /** @param {Model} model @param {ScoringTables} tables */
  constructor(model, tables) {
    this.model = model;
    this.tables = tables;
    this.inventory = new Inventory(tables);
  }

  /** @param {Clip} clip @param {Word[]} words @returns {Promise<Assessment>} */
  async assess(clip, words) {
    const { inventory, tables } = this;
    const units = words.flatMap(({ unit }) => unit ?? []);
    if (!units.length) throw new Problem("The text has nothing to score. Type Hanzi, or pinyin with tones.");
    if (!clip.samples.every(Number.isFinite)) throw new Problem("The recording is damaged.");
    const samples = resample(clip.samples, clip.rate, tables.rate);
    const audio = samples.length ? squeezeSilence(samples, tables.rate) : null;
    if (!audio || isSteady(audio)) return { status: "no_speech", score: 0, words: [] };

    const evidence = new Evidence(await runInWindows(this.model, audio.samples, tables), inventory);
    if (!evidence.spans.length && evidence.logProbs.every((frame) => Math.exp(frame[tables.blank]) >= 0.8)) {
      return { status: "no_speech", score: 0, words: [] };
    }
    const unknown = words.map(({ written, unit }) => (unit ? "" : written)).join("");
    const excused = sum([...unknown].map((character) => (/\d/.test(character) ? UNITS_A_DIGIT : 1)));
    const { places, agreement } = evidence.match(units, excused);
    if (this.isMismatch(units, evidence, agreement)) return { status: "mismatch", score: 0, words: [] };

    const heardIds = evidence.spans.map(({ token }) => token);
    const lattice = new Lattice(evidence.logProbs, heardIds, tables.blank);
    const verdicts = units.map((unit, index) => judge(unit, lattice.competitors(...places[index]), inventory, tables));
    const said = verdicts.map(({ heard }) => (heard === null ? null : inventory.idOf(heard)));
    const pitch = trackPitch(samples, tables.rate);
    const results = unitSpans(evidence, places, said, audio, tables.stride).map(({ start, end }, index) => ({
      ...verdicts[index],
      expected: units[index].token,
      expectedParts: tables.parts[inventory.idOf(units[index].token)] ?? [],
      heardParts: tables.parts[said[index] ?? tables.blank],
      start,
      end,
      pitch: pitch.slice(Math.round(start * LEVELS_A_SECOND), Math.round(end * LEVELS_A_SECOND)),
    }));
    let next = 0;
    return {
      status: "ok",
      score: mean(verdicts.map(({ score }) => score)),
      words: words.map(({ written, unit }) => ({ written, unit: unit && results[next++] })),
    };
  }

  /** @param {Unit[]} units @param {Evidence} evidence @param {number} agreement */
  isMismatch(units, { spans, logProbs }, agreement) {
    if (units.length === 1 && spans.length <= 2) return false;
    const repeats = units.filter(({ token }, index) => token === units[index - 1]?.token).length;
    if (units.length + repeats > logProbs.length) return true;
    if (agreement >= this.tables.mismatchBelow) return false;
    if (units.length > SHORT_TEXT || spans.length !== units.length) return true;
    // A learner can get every sound of a short word slightly wrong.
    const { families } = this.tables;
    const alike = units.flatMap(({ token }, index) => {
      const [expected, heard] = [families[this.inventory.idOf(token)] ?? [], families[spans[index].token]];
      return expected.map((part, place) => Number(part === heard?.[place]));
    });
    return mean(alike) < 0.5;
  }
}
