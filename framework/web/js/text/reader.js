// Hanzi and pinyin as the syllables that a speaker says. framework/text/mandarin.py has the reasons for each rule.

/** @import { Corrections, ReadingTables, Word } from "../types.js" */
import { Problem } from "../problem.js";
import { Dictionary } from "./dictionary.js";
import { NumberSpeller } from "./numbers.js";
import { hasTone, NEUTRAL, parsePinyin } from "./pinyin.js";
import { applySandhi, Syllable } from "./sandhi.js";

const HAN = "\\u3007\\u3400-\\u4dbf\\u4e00-\\u9fff\\uf900-\\ufaff\\u{20000}-\\u{323af}";
const LETTER = `(?![${HAN}])[\\p{L}\\p{Nl}\\p{No}]`;
const WORD = `${LETTER}(?:${LETTER}|[0-9\\u0300-\\u036f]|(?<=[lnLN][uU]):|['’](?=${LETTER}))*`;
const HANZI_WITH_READING = `(?<han>[${HAN}]+)(?:[ \\t]*[\\[(【](?<reading>[^\\])】${HAN}]+)[\\])】])?`;
const PAUSE = "[^\\p{White_Space}\\x1c-\\x1f\\-]|\\n";

/** @typedef {Syllable | string} Item a string is an unknown word, or if empty a pause */

export class Reader {
  /** @param {ReadingTables} tables */
  constructor(tables) {
    this.tables = tables;
    this.dictionary = new Dictionary(tables);
    this.syllables = new Set(tables.syllables);
    this.numbers = new NumberSpeller(tables.numbers);
    const pieces = [HANZI_WITH_READING, `(?<word>${WORD})`, `(?<numeral>${tables.numbers.form})`, PAUSE];
    this.piecePattern = new RegExp(pieces.join("|"), "gu");
    this.wordsSeen = 0;
  }

  /** @param {string} text @param {Corrections} corrections @returns {Word[]} */
  read(text, corrections = {}) {
    const [length, limit] = [[...text].length, this.tables.maxCharacters];
    if (length > limit) throw new Problem(`The text has ${length} characters, and the limit is ${limit}.`);
    let place = 0;
    const items = this.pieces(text).map((item) => {
      const correction = item && corrections[place++];
      return correction ? this.corrected(item, correction) : item;
    });
    /** @type {Syllable[]} */
    let phrase = [];
    for (const item of [...items, ""]) {
      if (item instanceof Syllable) phrase.push(item);
      else {
        applySandhi(phrase, this.tables);
        phrase = [];
      }
    }
    return items.filter(Boolean).map((item) => {
      const written = item instanceof Syllable ? item.written : item;
      const readings = this.dictionary.readingsOf([...written][0]).filter((token) => this.isKnown(token));
      return { written, unit: item instanceof Syllable ? unitOf(item) : null, readings };
    });
  }

  /** @param {string} token */
  isKnown(token) {
    return this.syllables.has(token.slice(0, -1));
  }

  /** @param {string} word */
  parse(word) {
    return parsePinyin(word, this.syllables);
  }

  /** @param {Item} item @param {string} typed */
  corrected(item, typed) {
    const plain = typed.normalize("NFKC").trim();
    const parsed = this.parse(plain);
    if (parsed?.length !== 1 || !hasTone(plain)) {
      throw new Problem("Write one syllable with its tone, such as háng or hang2. The neutral tone is 5.");
    }
    if (typeof item === "string") return new Syllable(item, parsed[0].token, this.wordsSeen++);
    return Object.assign(new Syllable(item.written, parsed[0].token, item.word), { afterSpace: item.afterSpace });
  }

  /** @param {string} text @returns {Item[]} */
  pieces(text) {
    const parts = text
      .replaceAll("，", "、")
      .split(new RegExp(`((?<=[0-9])[${this.tables.numbers.smallDigits}]+)`, "u"));
    const folded = parts.map((part, index) => (index % 2 ? part : part.normalize("NFKC"))).join("");
    const { text: plain, spelt } = this.numbers.spell(folded.replaceAll("ɑ", "a").replaceAll("ɡ", "g"));
    const matches = [...plain.matchAll(this.piecePattern)];
    const pieces = matches.map((match) => match.groups ?? {});
    const typed = pieces.filter(({ word }) => word && this.parse(word));
    const isPinyin = typed.some(({ word }) => hasTone(word));
    if (typed.length && !isPinyin && typed.length === pieces.filter(({ word, han }) => word || han).length) {
      throw new Problem(
        "The pinyin has no tones. Write them as marks or digits: nǐ hǎo, ni3 hao3, or ma5 for neutral.",
      );
    }
    return pieces.flatMap(({ han, reading, word, numeral }, place) => {
      if (han) {
        const fromDigits = [...han.matchAll(/./gu)].map(({ index }) => spelt.has(matches[place].index + index));
        return this.hanzi(han, reading, fromDigits);
      }
      const number = this.wordsSeen++;
      const syllables = word && isPinyin ? this.parse(word) : null;
      return syllables?.map(({ written, token }) => new Syllable(written, token, number)) ?? [word ?? numeral ?? ""];
    });
  }

  /** The tokens in brackets, or null if those hold a remark. @param {string} reading */
  givenTokens(reading) {
    const words = reading.split(/\s+/).filter(Boolean);
    const parsed = words.map((word) => this.parse(word));
    if (hasTone(reading) && parsed.every(Boolean)) return parsed.flatMap((own) => own ?? []).map((one) => one.token);
    if (words.length && words.every((word) => this.parse(word.replace(/\p{Nd}/gu, "")))) {
      throw new Problem(`The reading [${reading}] needs tones, as marks or as digits from 1 to 5.`);
    }
    return null;
  }

  /** @param {string} text @param {string | undefined} reading @param {boolean[]} fromDigits @returns {Item[]} */
  hanzi(text, reading, fromDigits) {
    const characters = [...text];
    const given = reading === undefined ? [] : this.givenTokens(reading);
    const firstGiven = characters.length - (given?.length ?? 0);
    if (firstGiven < 0) {
      throw new Problem(`The reading [${reading}] has more syllables than there are characters before it.`);
    }
    const matches = text.matchAll(new RegExp(this.tables.fullEr, "gu"));
    const fullEr = new Set([...matches].map((match) => [...text.slice(0, match.index)].length));
    const inContext = this.readingsInContext(text);

    /** @type {Item[]} */
    const items = [];
    let position = 0;
    for (const word of this.dictionary.segment(characters)) {
      const number = this.wordsSeen++;
      for (const token of this.dictionary.read(word)) {
        const [character, last] = [characters[position], items.at(-1)];
        if (given && position >= firstGiven) items.push(new Syllable(character, given[position - firstGiven], number));
        else if ("儿兒".includes(character) && !fullEr.has(position) && last instanceof Syllable) {
          last.written += character;
        } else {
          const item = this.fromDictionary(characters, position, token, inContext.get(position), number, word);
          const other = fromDigits[position] && this.otherNumberReading(character, characters[position + 1] ?? " ");
          if (other && item instanceof Syllable) item.alsoRight.add(other);
          items.push(item);
        }
        position++;
      }
    }
    if (items[0] instanceof Syllable) items[0].afterSpace = true;
    return given ? items : [...items, (reading ?? "").trim()];
  }

  /** What else may be said for a character that was spelt from digits. @param {string} character @param {string} next */
  otherNumberReading(character, next) {
    return character === "二" && !"百千万亿".includes(next) ? undefined : this.tables.numbers.otherReadings[character];
  }

  /** By position, as in framework/text/mandarin_context.py. @param {string} text */
  readingsInContext(text) {
    /** @type {Map<number, string>} */
    const readings = new Map();
    for (const [pattern, reading] of this.tables.context) {
      for (const match of text.matchAll(new RegExp(pattern, "gu"))) {
        readings.set([...text.slice(0, match.index + match[0].length)].length - 1, reading);
      }
    }
    return readings;
  }

  /**
   * @param {string[]} characters @param {number} position @param {string} listed the dictionary's reading
   * @param {string | undefined} inContext @param {number} number @param {string[]} word
   */
  fromDictionary(characters, position, listed, inContext, number, word) {
    const { interjections, anywhere, alone, grammar } = this.tables;
    const character = characters[position];
    let token = { 一: "yi1", 不: "bu4" }[character] ?? listed;
    token = (interjections[token.slice(0, -1)] ?? token.slice(0, -1)) + token.slice(-1);
    if (!this.isKnown(token)) return character;

    const others = [...(anywhere[character] ?? []), ...((word.length === 1 && alone[character]) || [])];
    if (character in grammar && word[0] === character && position) others.push(grammar[character]);
    const [usual] = this.dictionary.readingsOf(character);
    if (token.endsWith(NEUTRAL) && usual?.slice(0, -1) === token.slice(0, -1)) others.push(usual);
    if (inContext) {
      others.push(token);
      token = inContext === NEUTRAL ? token.slice(0, -1) + NEUTRAL : inContext;
    }
    return new Syllable(character, token, number, character, others);
  }
}

/** @param {Syllable} syllable */
function unitOf({ written, token, alsoRight }) {
  const accepted = new Set([token, ...alsoRight]);
  if (/.[儿兒r]\d?$/.test(written) && token.slice(0, -1) !== "er") {
    for (const own of [...accepted]) accepted.add(own.replace(/(?<=[ae])(ng|n|i)(?=\d)/, ""));
  }
  accepted.delete(token);
  return { token, alsoRight: [...accepted].sort() };
}
