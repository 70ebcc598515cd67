// A syllable's pitch against its tone's shape, on the five levels of a speaker's range.

/** @import { UnitResult } from "../types.js" */
import { clamp, mean, percentile } from "../numeric.js";

/** Levels from 1, low, to 5, high, at even steps through the syllable. @type {Record<string, number[]>} */
const SHAPES = {
  1: [4.7, 4.7],
  2: [2.7, 2.6, 3.1, 3.9, 4.8],
  3: [2.3, 1.4, 1, 1.4, 2.6],
  4: [5, 4.6, 3.6, 2.4, 1.4],
  5: [2.8, 2.4],
};
const NARROWEST_RANGE = 9; // semitones; so that a flat voice is drawn flat
const [WIDTH, HEIGHT, EDGE] = [120, 60, 6];

/**
 * From semitones to levels. The speaker's average is put where the expected tones have theirs.
 * @param {UnitResult[]} units
 */
export function pitchScale(units) {
  const voiced = units.filter(({ pitch }) => pitch.some(Number.isFinite));
  const pitches = voiced.map(({ pitch }) => pitch.filter(Number.isFinite));
  const step = Math.max(percentile(pitches.flat(), 97) - percentile(pitches.flat(), 3), NARROWEST_RANGE) / 4;
  const middle = mean(pitches.map(mean));
  const level = mean(voiced.map(({ expected }) => mean(SHAPES[expected.slice(-1)])));
  return (/** @type {number} */ semitones) => level + (semitones - middle) / step;
}

/** @param {UnitResult} unit @param {(semitones: number) => number} scale */
export function pitchChart({ expected, pitch }, scale) {
  const tone = expected.slice(-1);
  const voiced = pitch.slice(pitch.findIndex(Number.isFinite), pitch.findLastIndex(Number.isFinite) + 1);
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" });
  chart.append(
    ...[1, 3, 5].map((level) => svg("path", { class: "staff", d: line([level, level]) })),
    svg("path", { class: "shape", d: line(SHAPES[tone], tone === "5" ? 0.4 : 1) }),
    svg("path", { class: "voice", d: line(voiced.map(scale), tone === "5" ? 0.4 : 1) }),
  );
  return chart;
}

/** With a gap at each NaN. @param {number[]} levels @param {number} share of the width */
function line(levels, share = 1) {
  const steps = levels.map((level, index) => {
    if (!Number.isFinite(level)) return "";
    const x = WIDTH / 2 + (index / (levels.length - 1 || 1) - 0.5) * share * (WIDTH - EDGE);
    const y = clamp(HEIGHT - EDGE - ((level - 1) / 4) * (HEIGHT - 2 * EDGE), 2, HEIGHT - 2);
    return `${Number.isFinite(levels[index - 1]) ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`;
  });
  return steps.join("");
}

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}
