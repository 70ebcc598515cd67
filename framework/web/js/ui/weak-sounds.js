/** @import { Assessment } from "../types.js" */
import { soundName } from "../practice/hints.js";
import { Stored } from "../storage.js";
import { byId, make, span } from "./dom.js";

const [SHOWN, DRILLED] = [6, 3];

/** How often each initial, final and tone was tried and missed. */
export class WeakSounds {
  /** @type {Stored<Record<string, {tries: number, misses: number}>>} */
  tally = new Stored("sounds", {});
  beforeLastCount = this.tally.value;

  /** @param {string[]} aspects the errors' names @param {(sounds: string[]) => void} onDrill */
  constructor(aspects, onDrill) {
    this.aspects = aspects;
    byId("drill").onclick = () => onDrill(this.weakest(DRILLED).map(([name]) => name));
    byId("clear").onclick = () => {
      this.tally.clear();
      this.beforeLastCount = {};
      this.show();
      byId("weak-title").focus();
    };
    this.show();
  }

  /** @param {Assessment} result */
  count({ words }) {
    this.beforeLastCount = this.tally.value;
    const tally = { ...this.tally.value };
    for (const { unit } of words) {
      if (!unit?.heard || unit.isOtherWord) continue;
      this.aspects.forEach((error, aspect) => {
        if (!unit.expectedParts[aspect]) return;
        const name = soundName(aspect, unit.expectedParts[aspect]);
        const { tries, misses } = tally[name] ?? { tries: 0, misses: 0 };
        tally[name] = { tries: tries + 1, misses: misses + Number(unit.errors.includes(error)) };
      });
    }
    this.tally.value = tally;
    this.show();
  }

  undoCount() {
    this.tally.value = this.beforeLastCount;
  }

  /** Two tries are added, so that one miss in one does not outrank eight in ten. @param {number} count */
  weakest(count) {
    return Object.entries(this.tally.value)
      .filter(([, { misses }]) => misses)
      .sort(([, a], [, b]) => b.misses / (b.tries + 2) - a.misses / (a.tries + 2))
      .slice(0, count);
  }

  show() {
    const rows = this.weakest(SHOWN).map(([name, { tries, misses }]) => {
      const bar = span("bar");
      bar.style.setProperty("--share", `${(100 * misses) / tries}%`);
      return make("li", {}, span("pinyin", name), bar, span("quiet", `missed ${misses} of ${tries}`));
    });
    byId("weak").replaceChildren(...rows);
    byId("weak-note").textContent = rows.length
      ? "Kept in this browser only."
      : "Sounds that you miss will gather here, to make a drill of your own.";
    byId("drill").hidden = !rows.length;
    byId("clear").hidden = !Object.keys(this.tally.value).length;
  }
}
