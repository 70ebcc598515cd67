// How often each initial, final and tone was tried and missed. It is kept in this browser alone.

/** @import { Assessment } from "../types.js" */
import { byId, make, span } from "./dom.js";
import { soundName } from "./hints.js";

const KEY = "speechtask-tutor-sounds";
const SHOWN = 6;

/** @typedef {Record<string, {tries: number, misses: number}>} Tally */

/** For this visit, where the browser refuses storage. @type {Tally} */
let unsaved = {};

/** @returns {Tally} */
function read() {
  try {
    return JSON.parse(localStorage.getItem(KEY) ?? "null") ?? unsaved;
  } catch {
    return unsaved;
  }
}

/** @param {Tally} tally */
function write(tally) {
  try {
    if (Object.keys(tally).length) localStorage.setItem(KEY, JSON.stringify(tally));
    else localStorage.removeItem(KEY);
  } catch {
    unsaved = tally;
  }
  showWeakSounds();
}

/** @param {Assessment} result */
export function recordSounds({ words }) {
  const tally = { ...read() };
  for (const { unit } of words) {
    if (!unit?.heard) continue;
    ["initial", "final", "tone"].forEach((error, aspect) => {
      if (!unit.expectedParts[aspect]) return;
      const name = soundName(aspect, unit.expectedParts[aspect]);
      const { tries, misses } = tally[name] ?? { tries: 0, misses: 0 };
      tally[name] = { tries: tries + 1, misses: misses + Number(unit.errors.includes(error)) };
    });
  }
  write(tally);
}

export function showWeakSounds() {
  const sounds = Object.entries(read());
  // Two tries are added, so that one miss in one does not outrank eight in ten.
  const weakest = sounds
    .filter(([, { misses }]) => misses)
    .sort(([, a], [, b]) => b.misses / (b.tries + 2) - a.misses / (a.tries + 2));
  const rows = weakest.slice(0, SHOWN).map(([name, { tries, misses }]) => {
    const bar = span("bar");
    bar.style.setProperty("--share", `${(100 * misses) / tries}%`);
    return make("li", {}, span("pinyin", name), bar, span("quiet", `missed ${misses} of ${tries}`));
  });
  byId("weak").replaceChildren(...rows);
  byId("weak-note").textContent = rows.length ? "Kept in this browser only." : "Sounds that you miss will gather here.";
  byId("clear").hidden = !sounds.length;
  byId("clear").onclick = () => {
    write({});
    byId("weak-title").focus();
  };
}
