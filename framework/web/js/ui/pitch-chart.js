// A syllable's pitch against its tone's shape, on the five levels of a speaker's range.

/** @import { Tones } from "../practice/tones.js" */
/** @import { UnitResult } from "../types.js" */
import { clamp } from "../numeric.js";
import { NEUTRAL } from "../text/pinyin.js";

const [WIDTH, HEIGHT, EDGE] = [120, 72, 9];

/** @param {UnitResult} unit @param {Tones} tones */
export function pitchChart(unit, tones) {
  const share = unit.expected.endsWith(NEUTRAL) ? 0.4 : 1;
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" });
  chart.append(
    ...[1, 3, 5].map((level) => svg("path", { class: "staff", d: line([level, level]) })),
    svg("path", { class: "shape", d: line(tones.shape(unit), share) }),
    svg("path", { class: "voice", d: line(tones.said(unit), share) }),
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
