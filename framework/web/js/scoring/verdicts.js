// From evidence to what a learner is told: framework/pronunciation/verdicts.py.

/** @import { ScoringTables, Unit, Verdict } from "../types.js" */
/** @import { Inventory } from "./inventory.js" */
import { argmax, range } from "../numeric.js";

/**
 * @param {Unit} unit @param {Float64Array} competitors @param {Inventory} inventory @param {ScoringTables} tables
 * @returns {Verdict}
 */
export function judge(unit, competitors, inventory, { calibration, errorNames, unsureBelow }) {
  const differences = inventory.differences(unit);
  const odds = inventory.odds(differences, competitors);
  const weakest = Math.min(...calibration.map(([slope, intercept], index) => slope * odds[index] + intercept));
  const score = 100 / (1 + Math.exp(-weakest));
  const flagged = calibration.map(([, , threshold], index) => odds[index] < threshold);
  const errors = errorNames.filter((_, index) => flagged[index]);
  if (flagged.at(-1) || (errors.length && odds[odds.length - 1] < 0)) {
    return { heard: null, score, errors: ["omitted"], verdict: "wrong" };
  }

  const verdict = errors.length ? "wrong" : score < unsureBelow ? "unsure" : "good";
  let candidates = range(competitors.length).filter((id) => inventory.isUnit[id]);
  if (verdict === "good") candidates = inventory.acceptedIds(unit);
  if (verdict === "wrong") {
    const exact = candidates.filter((id) => differences[id].every((differs, aspect) => differs === flagged[aspect]));
    candidates = exact.length ? exact : candidates.filter((id) => differences[id].some(Boolean));
  }
  return {
    heard: inventory.tokens[candidates[argmax(candidates.map((id) => competitors[id]))]],
    score,
    errors,
    verdict,
  };
}
