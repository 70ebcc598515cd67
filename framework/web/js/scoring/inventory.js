// The model's tokens, seen through initial, final and tone: framework/pronunciation/inventory.py.

/** @import { ScoringTables, Unit } from "../types.js" */
import { clamp } from "../numeric.js";
import { Problem } from "../problem.js";

export class Inventory {
  /** @param {ScoringTables} tables */
  constructor(tables) {
    const { tokens, blank, parts, weights } = tables;
    this.tables = tables;
    this.tokens = tokens;
    this.blank = blank;
    this.weights = weights;
    this.ids = new Map(tokens.map((token, id) => [token, id]));
    this.isUnit = parts.map(Boolean);
    /** For each aspect, each token's value. */
    this.parts = weights.map((_, aspect) => parts.map((own, id) => own?.[aspect] ?? tokens[id]));
  }

  /** @param {string} token */
  idOf(token) {
    const id = this.ids.get(token);
    if (id === undefined) throw new Problem(`The model does not know the syllable ${token}.`);
    return id;
  }

  /** @param {Unit} unit */
  acceptedIds(unit) {
    return [this.idOf(unit.token), ...unit.alsoRight.flatMap((token) => this.ids.get(token) ?? [])];
  }

  /** For each aspect, the values that are right. @param {Unit} unit */
  acceptedParts(unit) {
    const ids = this.acceptedIds(unit);
    return this.parts.map((values) => new Set(ids.map((id) => values[id])));
  }

  /** For each token, whether it is wrong in each aspect. @param {Unit} unit */
  differences(unit) {
    const accepted = this.acceptedParts(unit);
    return this.tokens.map((_, id) => accepted.map((values, aspect) => !values.has(this.parts[aspect][id])));
  }

  /**
   * Log-odds that each aspect was right if the unit was said, and that it was said at all.
   * @param {boolean[][]} differences @param {Float64Array} competitors
   */
  odds(differences, competitors) {
    const [right, wrong] = [this.weights.map(() => 0), this.weights.map(() => 0)];
    const { furtherError, maxOdds } = this.tables;
    let said = 0;
    differences.forEach((differs, id) => {
      if (!this.isUnit[id]) return;
      const [probability, errors] = [Math.exp(competitors[id]), differs.filter(Boolean).length];
      said += probability;
      differs.forEach((isWrong, aspect) => {
        (isWrong ? wrong : right)[aspect] += probability * (errors > Number(isWrong) ? furtherError : 1);
      });
    });
    right.push(said);
    wrong.push(Math.exp(competitors[this.blank]));
    return right.map((value, index) => clamp(Math.log((value + 1e-30) / (wrong[index] + 1e-30)), -maxOdds, maxOdds));
  }
}
