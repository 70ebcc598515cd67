// Pinyin that is written beside its Hanzi, found as framework/text/mandarin_glosses.py does.

/** @import { Dictionary } from "./dictionary.js" */
/** @import { Syllable } from "./sandhi.js" */
import { NEUTRAL } from "./pinyin.js";

/**
 * Let each Hanzi follow its pinyin, and return that pinyin.
 * @param {Syllable[][]} phrases @param {Dictionary} dictionary @param {number} minFit
 */
export function followGlosses(phrases, dictionary, minFit) {
  /** @type {{isPinyin: boolean, syllables: Syllable[]}[]} */
  const runs = [];
  for (const phrase of phrases) {
    let isPinyin = phrase.find(({ fromDigits }) => !fromDigits)?.character === "";
    for (const syllable of phrase) {
      if (!syllable.fromDigits) isPinyin = !syllable.character;
      if (runs.at(-1)?.isPinyin !== isPinyin) runs.push({ isPinyin, syllables: [] });
      runs[runs.length - 1].syllables.push(syllable);
    }
  }
  /** @param {Syllable} hanzi @param {Syllable} pinyin */
  const fits = (hanzi, pinyin) =>
    [hanzi.token, ...hanzi.alsoRight, ...dictionary.readingsOf(hanzi.character)].some(
      (token) => token.slice(0, -1) === pinyin.token.slice(0, -1),
    );

  /** @type {Set<unknown>} */
  const glosses = new Set();
  runs.slice(1).forEach(({ syllables: second }, index) => {
    const { isPinyin, syllables: first } = runs[index];
    const length = Math.min(first.length, second.length);
    const neighbours = [first.slice(first.length - length), second.slice(0, length)];
    const [hanzi, pinyin] = isPinyin ? neighbours.reverse() : neighbours;
    if (hanzi.filter((one, place) => fits(one, pinyin[place])).length < minFit * length) return;
    second.splice(0, length);
    hanzi.forEach((one, place) => {
      const { token } = pinyin[place];
      glosses.add(pinyin[place]);
      const isChoice = dictionary.readingsOf(one.character).includes(token) && !token.endsWith(NEUTRAL);
      if (!isChoice || "一不".includes(one.character)) return;
      one.alsoRight.add(one.token).delete(token);
      one.token = token;
    });
  });
  return glosses;
}
