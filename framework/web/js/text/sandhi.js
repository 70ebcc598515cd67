// Tone sandhi, as framework/text/sandhi.py applies it.

/** @import { ReadingTables } from "../types.js" */
import { NEUTRAL } from "./pinyin.js";

const DIGITS = "〇零一二三四五六七八九十";

export class Syllable {
  /**
   * @param {string} written
   * @param {string} token
   * @param {number} word the same for the syllables of one dictionary word
   * @param {string} character empty where the reading was typed
   * @param {string[]} alsoRight
   */
  constructor(written, token, word, character = "", alsoRight = []) {
    this.written = written;
    this.token = token;
    this.word = word;
    this.character = character;
    this.alsoRight = new Set(alsoRight);
    this.afterSpace = false;
  }

  get tone() {
    return this.token.slice(-1);
  }

  /** @param {string} tone */
  accept(tone) {
    this.alsoRight.add(this.token.slice(0, -1) + tone);
  }

  /** @param {string} tone @param {boolean} isOptional */
  change(tone, isOptional) {
    if (isOptional) this.accept(this.tone);
    this.token = this.token.slice(0, -1) + tone;
  }
}

/** @param {Syllable[]} phrase with no pause inside it @param {ReadingTables} tables */
export function applySandhi(phrase, tables) {
  const tones = phrase.map((syllable) => syllable.tone);
  phrase.slice(0, -1).forEach((syllable, index) => {
    const [next, following] = [phrase[index + 1], tones[index + 1]];
    const { token, character } = syllable;
    if (token === "yi1" && ["一", ""].includes(character)) {
      changeYi(syllable, phrase[index - 1]?.character ?? "", next, tables);
    } else if (token === "bu4" && ["4", NEUTRAL].includes(following) && ["不", ""].includes(character)) {
      if (character && following === "4") syllable.change("2", false);
      else syllable.accept("2");
    } else if (syllable.tone === "3" && following === "3") {
      const isPair = tones[index + 2] !== "3" && (phrase.length === 2 || syllable.word === next.word);
      syllable.change("2", !(isPair && character));
    } else if (syllable.tone === "3" && following === NEUTRAL && !next.character) {
      syllable.accept("2");
    }
  });

  phrase.slice(1).forEach((syllable, index) => {
    const previous = phrase[index];
    if (syllable.afterSpace) previous.accept(tones[index]);
    if (!syllable.character) return;
    syllable.accept(NEUTRAL);
    if (syllable.character === previous.character && previous.tone === "2" && syllable.tone === "3") {
      previous.accept("3");
    }
  });
}

/** @param {Syllable} syllable @param {string} before @param {Syllable} after @param {ReadingTables} tables */
function changeYi(syllable, before, after, tables) {
  const changed = ["4", NEUTRAL].includes(after.tone) ? "2" : "4";
  if (before === "第") {
    if (!DIGITS.includes(after.character)) syllable.accept(changed);
    return;
  }
  const mightBePlain =
    (before && (DIGITS + tables.beforePlainYi).includes(before)) ||
    (DIGITS + tables.afterPlainYi).includes(after.character);
  if (mightBePlain || !syllable.character) syllable.accept(changed);
  else syllable.change(changed, false);
}
