// One reading of a text, scored as framework/pronunciation/assessor.py scores it.

/** @import { Assessment, Clip, ScoringTables, Unit, Word } from "../types.js" */
/** @import { Model } from "./windows.js" */
import { trackPitch } from "../audio/pitch.js";
import { resample } from "../audio/resample.js";
import { isSteady, LEVELS_A_SECOND, squeezeSilence } from "../audio/silence.js";
import { mean, sum } from "../numeric.js";
import { Problem } from "../problem.js";
import { findAdded, otherSyllables } from "./departures.js";
import { Evidence } from "./evidence.js";
import { Inventory } from "./inventory.js";
import { unitSpans } from "./timing.js";
import { chooseReading } from "./variants.js";
import { judge } from "./verdicts.js";
import { runInWindows } from "./windows.js";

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
    const expected = words.flatMap(({ unit }) => unit ?? []);
    if (!expected.length) throw new Problem("The text has nothing to score. Type Hanzi, or pinyin with tones.");
    if (!clip.samples.every(Number.isFinite)) throw new Problem("The recording is damaged.");
    const samples = resample(clip.samples, clip.rate, tables.rate);
    const audio = samples.length ? squeezeSilence(samples, tables.rate, tables.silence) : null;
    if (!audio || isSteady(audio, tables.silence)) return { status: "no_speech", score: 0, words: [], added: [] };

    const evidence = new Evidence(await runInWindows(this.model, audio.samples, tables), inventory);
    if (
      !evidence.spans.length &&
      evidence.logProbs.every((frame) => Math.exp(frame[tables.blank]) >= tables.sureBlank)
    ) {
      return { status: "no_speech", score: 0, words: [], added: [] };
    }
    const unknown = words.map((word) => (word.unit ? "" : word.written)).join("");
    const excused = sum([...unknown].map((character) => (/\d/.test(character) ? tables.unitsADigit : 1)));
    const match = evidence.match(expected, excused);
    if (this.isMismatch(expected, evidence, match)) return { status: "mismatch", score: 0, words: [], added: [] };

    const units = expected.map((unit, index) => chooseReading(unit, match.places[index], evidence));
    const { places } = evidence.match(units, excused);
    const verdicts = units.map((unit, index) => judge(unit, evidence.competitors(...places[index]), inventory, tables));
    const said = verdicts.map(({ heard }) => (heard === null ? null : inventory.idOf(heard)));
    const pitch = trackPitch(samples, tables.rate);
    const areOther = otherSyllables(units, places, evidence);
    const sounds = tables.errorNames.filter((_, aspect) => tables.weights[aspect]);
    const { spans, unpaired } = unitSpans(evidence, places, said, audio);
    const results = spans.map(({ start, end }, index) => ({
      ...verdicts[index],
      expected: units[index].token,
      isErhua: units[index].isErhua,
      isOtherWord: areOther[index] && sounds.every((name) => verdicts[index].errors.includes(name)),
      expectedParts: tables.parts[inventory.idOf(units[index].token)] ?? [],
      heardParts: tables.parts[said[index] ?? tables.blank],
      start,
      end,
      pitch: pitch.slice(Math.round(start * LEVELS_A_SECOND), Math.round(end * LEVELS_A_SECOND)),
    }));
    const added = findAdded(words, places, evidence);
    let next = 0;
    return {
      status: "ok",
      score: sum(verdicts.map(({ score }) => score)) / (units.length + added.length),
      words: words.map(({ written, unit }) => ({ written, unit: unit && results[next++] })),
      added: added.map(({ span, beforeWord }) => ({
        heard: inventory.tokens[evidence.spans[span].token],
        beforeWord,
        ...unpaired[span],
      })),
    };
  }

  /** @param {Unit[]} units @param {Evidence} evidence @param {ReturnType<Evidence["match"]>} match */
  isMismatch(units, evidence, { places, agreement }) {
    const { spans, logProbs } = evidence;
    if (units.length === 1 && spans.length <= 2) return false;
    const repeats = units.filter(({ token }, index) => token === units[index - 1]?.token).length;
    if (units.length + repeats > logProbs.length) return true;
    if (agreement >= this.tables.mismatchBelow) return false;
    if (units.length > this.tables.shortText || spans.length !== units.length) return true;
    if (otherSyllables(units, places, evidence).every(Boolean)) return true;
    // A learner can get every sound of a short word slightly wrong.
    const { families } = this.tables;
    const alike = units.flatMap(({ token }, index) => {
      const [expected, heard] = [families[this.inventory.idOf(token)] ?? [], families[spans[index].token]];
      return expected.map((part, place) => Number(part === heard?.[place]));
    });
    return mean(alike) < this.tables.minFamilyShare;
  }
}
