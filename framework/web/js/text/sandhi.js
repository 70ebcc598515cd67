// Tone sandhi. The rules, and the description of a syllable that they match, are those of framework/text/sandhi.py.

/** @import { SandhiRule, Word } from "../types.js" */
import { NEUTRAL } from "./pinyin.js";

export class Syllable {
  /** Simplified, and empty for pinyin. */
  character = "";
  /** @type {Set<string>} */
  alsoRight = new Set();
  isTyped = false;
  isErhua = false;
  fromDigits = false;
  afterSpace = false;
  /** @type {Word["sandhi"]} */
  sandhi = null;

  /** @param {string} written @param {number} word the same for the syllables of one word, and negative for pinyin */
  constructor(written, token = "", word = 0) {
    this.written = written;
    this.token = token;
    this.word = word;
  }
}

/** @param {Syllable[]} phrase with no pause inside it @param {SandhiRule[]} rules */
export function applySandhi(phrase, rules) {
  phrase.slice(0, -1).forEach((syllable, index) => {
    const after = phrase[index + 1];
    const [before, thirdTone] = [phrase[index - 1]?.character, phrase[index + 2]?.token.slice(-1)];
    const bond = syllable.word === after.word ? "word" : phrase.length === 2 ? "pair" : "apart";
    const character = syllable.isTyped ? "" : syllable.character;
    const isParticle = after.token.endsWith(NEUTRAL) && bond !== "word";

    const spoken = [...syllable.alsoRight];
    let reason = "";
    for (const token of [...syllable.alsoRight, syllable.token]) {
      for (const following of isParticle ? [after.token] : [...after.alsoRight, after.token]) {
        const fields = [before, character, token, after.character, following.slice(-1), thirdTone, bond];
        const description = `<${fields.map((field) => field || "_").join(" ")}>`;
        const rule = rules.find(({ pattern }) => new RegExp(pattern, "u").test(description));
        for (const tone of (rule?.accepted ?? "") + (rule?.shown || token.slice(-1)))
          spoken.push(token.slice(0, -1) + tone);
        reason = rule?.reason ?? "";
      }
    }
    if (after.afterSpace) spoken.unshift(syllable.token);
    if (reason) syllable.sandhi = { from: syllable.token, reason };
    [syllable.token, syllable.alsoRight] = [spoken[spoken.length - 1], new Set(spoken)];
  });

  for (const syllable of phrase.slice(1)) {
    if (!syllable.isTyped) syllable.alsoRight.add(syllable.token.slice(0, -1) + NEUTRAL);
  }
}
