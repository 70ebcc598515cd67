// Hanzi and pinyin as the syllables that a speaker says. framework/text/mandarin.py has the reasons for each step.

/** @import { Corrections, ReadingTables, Word } from "../types.js" */
import { Problem } from "../problem.js";
import { Dictionary } from "./dictionary.js";
import { followGlosses } from "./glosses.js";
import { NumberSpeller } from "./numbers.js";
import { hasTone, parsePinyin } from "./pinyin.js";
import { applySandhi, Syllable } from "./sandhi.js";

/** @typedef {{written: string, context: string}} Other a word with no known reading, or with nothing written a pause */
/** @typedef {Syllable | Other} Item */

export class Reader {
  /** @param {ReadingTables} tables */
  constructor(tables) {
    this.tables = tables;
    this.dictionary = new Dictionary(tables.dictionary);
    this.syllables = new Set(tables.syllables);
    this.numbers = new NumberSpeller(tables.numbers);
  }

  /** @param {string} text @param {Corrections} corrections @returns {Word[]} */
  read(text, corrections = {}) {
    const [length, limit] = [[...text].length, this.tables.maxCharacters];
    if (length > limit) throw new Problem(`The text has ${length} characters, and the limit is ${limit}.`);
    const found = this.lookUp(this.cut(text));
    const glosses = followGlosses(phrases(found), this.dictionary, this.tables.minGlossFit);
    let place = 0;
    const items = this.withForeignWords(found.filter((item) => !glosses.has(item))).map((item) => {
      const correction = item.written && corrections[place++];
      return correction ? this.corrected(item, correction) : item;
    });
    for (const phrase of phrases(items)) applySandhi(phrase, this.tables.sandhi);
    return items.flatMap((item, index) =>
      item.written ? { ...this.word(item), endsPhrase: items[index + 1]?.written === "" } : [],
    );
  }

  /** @param {Item} item @returns {Omit<Word, "endsPhrase">} */
  word(item) {
    const { written } = item;
    const readings = this.dictionary.readingsOf([...written][0]);
    if (!(item instanceof Syllable)) return { written, unit: null, readings, sandhi: null };
    const { token, isErhua, sandhi } = item;
    const accepted = new Set([token, ...item.alsoRight]);
    for (const own of isErhua ? [...accepted] : []) accepted.add(own.replace(new RegExp(this.tables.erhua.lost), ""));
    accepted.delete(token);
    return { written, unit: { token, alsoRight: [...accepted].sort(), isErhua }, readings, sandhi };
  }

  /** @param {string} word */
  parse(word) {
    return [...word].length > this.tables.maxWordLetters ? null : parsePinyin(word, this.syllables);
  }

  /** @param {string} pinyin */
  endsInErhua(pinyin) {
    return new RegExp(this.tables.erhua.ending).test(pinyin.toLowerCase());
  }

  /** One of Python's messages, as a sentence. @param {string} name */
  problem(name, detail = "") {
    const message = this.tables.messages[name].replace("{}", () => detail);
    return new Problem(message[0].toUpperCase() + message.slice(1).replace(/\.?$/, "."));
  }

  /** @param {Item} item @param {string} typed */
  corrected(item, typed) {
    const plain = typed.normalize("NFKC").trim();
    const parsed = this.parse(plain);
    if (parsed?.length !== 1 || !hasTone(plain)) {
      throw new Problem("Write one syllable with its tone, such as háng or hang2. The neutral tone is 5.");
    }
    const syllable = item instanceof Syllable ? item : new Syllable(item.written, "", Number.NaN);
    return Object.assign(syllable, { token: parsed[0].token, alsoRight: new Set(), isTyped: true });
  }

  /** @param {string} written */
  spokenForm(written) {
    const { otherScript, unspoken, plainForms, unfolded } = this.tables.layout;
    /** @param {string} hanzi */
    const simplified = (hanzi) => [...hanzi].map((character) => this.dictionary.simplify(character)).join("");
    let text = written.normalize("NFC").replace(new RegExp(otherScript, "gu"), (match, hanzi, start, whole) => {
      const before = [...whole.slice(0, start)].slice(-[...hanzi].length).join("");
      return before !== hanzi && simplified(before) === simplified(hanzi) ? "" : match;
    });
    for (const [source, minCount] of unspoken) {
      const pattern = new RegExp(source, "gu");
      if ((text.match(pattern)?.length ?? 0) >= minCount) text = text.replace(pattern, "\n");
    }
    const parts = text
      .replace(/./gu, (character) => plainForms[character] ?? character)
      .split(new RegExp(unfolded, "u"));
    return this.numbers.spell(parts.map((part, index) => (index % 2 ? part : part.normalize("NFKC"))).join(""));
  }

  /** @param {string} written */
  cut(written) {
    const { text, spelt } = this.spokenForm(written);
    const pattern = new RegExp(this.tables.layout.piece, "gu");
    /** @type {Item[]} */
    const items = [];
    for (let piece = pattern.exec(text); piece; piece = pattern.exec(text)) {
      const [whole, hanzi, brackets, word, number] = piece;
      const [start, parsed] = [piece.index, word ? this.parse(word) : null];
      if (hanzi) {
        const syllables = [...hanzi.matchAll(/./gu)].map(({ 0: character, index }) =>
          Object.assign(new Syllable(character), { fromDigits: spelt.has(start + index), afterSpace: !index }),
        );
        items.push(...syllables);
        if (brackets && this.giveReading(syllables, brackets)) pattern.lastIndex += brackets.length;
      } else if (parsed) {
        for (const { written, token } of parsed) {
          const syllable = new Syllable(written, token, -pattern.lastIndex);
          items.push(Object.assign(syllable, { isTyped: true, isErhua: this.endsInErhua(written) }));
        }
      } else items.push({ written: word ?? number ?? "", context: word ? "A" : number ? "0" : whole });
    }
    return items;
  }

  /** @param {Syllable[]} syllables @param {string} brackets */
  giveReading(syllables, brackets) {
    const [reading, isRound] = [brackets.trim().slice(1, -1), brackets.endsWith(")")];
    const words = reading.split(/\s+/).filter(Boolean);
    const parsed = words.map((word) => this.parse(word));
    if (!hasTone(reading) || !parsed.every(Boolean)) {
      const isToneless = words.length && words.every((word) => this.parse(word.replace(/\d/g, "")));
      if (isToneless && !isRound) throw this.problem("reading_needs_tones", reading);
      return false;
    }
    const tokens = [];
    for (const { written, token } of parsed.flatMap((own) => own ?? []).reverse()) {
      const isSuffix = /[儿兒]/.test(syllables.at(-1 - tokens.length)?.written ?? "");
      if (isSuffix && this.endsInErhua(written)) tokens.push(this.tables.erhua.token);
      tokens.push(token);
    }
    if (tokens.length > syllables.length) {
      if (isRound) return false;
      throw this.problem("reading_too_long", reading);
    }
    for (const [index, token] of tokens.entries()) {
      Object.assign(syllables[syllables.length - 1 - index], { token, isTyped: true });
    }
    return true;
  }

  /** @param {Item[]} items */
  lookUp(items) {
    const text = items.map((item) => (item instanceof Syllable ? (item.word < 0 ? "A" : item.written) : item.context));
    const plain = text.map((character) => this.dictionary.simplify(character));
    const erhua = this.tables.erhua.token;
    /** @type {Item[]} */
    const result = [];
    this.dictionary.read(text).forEach(({ token, others, word }, position) => {
      const [item, last] = [items[position], result.at(-1)];
      if (!(item instanceof Syllable) || item.word < 0) {
        result.push(item);
        return;
      }
      Object.assign(item, { character: plain[position], word });
      if (!item.isTyped) {
        Object.assign(item, { token, alsoRight: new Set([...others].filter((one) => one !== erhua && one !== token)) });
      }
      for (const [start, other] of item.fromDigits ? Object.entries(this.tables.fromDigits) : []) {
        if (new RegExp(`^${start}`).test(plain.slice(position).join(""))) item.alsoRight.add(other);
      }
      if (item.token === erhua && last instanceof Syllable) {
        Object.assign(last, { written: last.written + item.written, isErhua: true });
      } else {
        if (item.token === erhua) item.token = "er2";
        result.push(item.token ? item : { written: item.written, context: item.written });
      }
    });
    return result;
  }

  /** @param {Item[]} items */
  withForeignWords(items) {
    const pinyin = items.filter(isPinyin);
    const hasTones = pinyin.some(({ written }) => hasTone(written));
    const hasOnlyPinyin = items.every((item) =>
      item instanceof Syllable ? isPinyin(item) : !item.written || item.context === "0",
    );
    if (pinyin.length && hasOnlyPinyin && !hasTones) throw this.problem("no_tones");
    /** @type {Item[][]} */
    const betweenPauses = [[]];
    for (const item of items) {
      if (item.written) betweenPauses[betweenPauses.length - 1].push(item);
      else betweenPauses.push([item], []);
    }
    return betweenPauses.flatMap((phrase) => {
      const hasForeignWord = phrase.some((item) => !(item instanceof Syllable) && item.context === "A");
      const isToneless = !phrase.some((item) => isPinyin(item) && hasTone(item.written));
      return !hasTones || (hasForeignWord && isToneless) ? pinyinAsForeign(phrase) : phrase;
    });
  }
}

/** @param {Item} item */
function isPinyin(item) {
  return item instanceof Syllable && item.word < 0;
}

/** @param {Item[]} items @returns {Item[]} */
function pinyinAsForeign(items) {
  const syllables = phrases(items).flat();
  return items.flatMap((item) => {
    if (!(item instanceof Syllable && isPinyin(item))) return [item];
    const word = syllables.filter((syllable) => syllable.word === item.word);
    return item === word[0] ? [{ written: word.map(({ written }) => written).join(""), context: "A" }] : [];
  });
}

/** The runs of syllables with nothing between them. @param {Item[]} items */
function phrases(items) {
  /** @type {Syllable[][]} */
  const runs = [[]];
  for (const item of items) {
    if (item instanceof Syllable) runs[runs.length - 1].push(item);
    else runs.push([]);
  }
  return runs;
}
