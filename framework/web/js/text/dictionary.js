// Which reading each Hanzi has in its sentence. framework/text/mandarin_dictionary.py has the reasons.

/** @import { DictionaryTables } from "../types.js" */

/** @typedef {{token: string, others: Set<string>, word: number, isAlone: boolean}} Reading */
/** @typedef {{start: number, end: number, cost: number}} Edge */

export class Dictionary {
  /** @type {Map<string, string[]>} */
  characters = new Map();
  /** @type {Map<string, {cost: number, readings: string[]}>} */
  words = new Map();

  /** @param {DictionaryTables} tables */
  constructor(tables) {
    this.tables = tables;
    for (const [readings, characters] of Object.entries(tables.characters)) {
      const list = readings.split("/");
      for (const character of characters) this.characters.set(character, list);
    }
    for (const [cost, entries] of Object.entries(tables.words)) {
      for (const entry of entries) {
        const [word, ...readings] = entry.split(" ");
        this.words.set(word, { cost: Number(cost), readings });
      }
    }
    const [traditional, simplified] = tables.simplified.map((characters) => [...characters]);
    this.simplified = new Map(traditional.map((character, index) => [character, simplified[index]]));
    this.rules = tables.rules.map((rule) => ({ ...rule, pattern: new RegExp(rule.pattern, "gu") }));
  }

  /** Every reading, the usual one first. @param {string} character */
  readingsOf(character) {
    return this.characters.get(character) ?? [];
  }

  /** @param {string} character */
  simplify(character) {
    return this.simplified.get(character) ?? character;
  }

  /** @param {string} character */
  alone(character) {
    return this.tables.alone[character]?.split("/") ?? [this.readingsOf(character)[0] ?? ""];
  }

  /** One for each character. @param {string[]} text @returns {Reading[]} */
  read(text) {
    const plain = text.map((character) => this.simplify(character));
    const { best, close } = this.segment(plain);
    const readings = best.flatMap((edge) =>
      this.wordReadings(text, plain, edge).map(([token, ...others]) => ({
        token,
        others: new Set(others),
        word: edge.start,
        isAlone: edge.end - edge.start === 1,
      })),
    );
    for (const edge of close) {
      for (const [offset, [token]] of this.wordReadings(text, plain, edge).entries()) {
        readings[edge.start + offset].others.add(token);
      }
    }
    this.applyRules(plain.join(""), readings);
    plain.forEach((character, place) => {
      for (const token of this.tables.freeVariants[character] ?? []) readings[place].others.add(token);
    });
    if (plain.join("") !== text.join("")) this.acceptTaiwanese(plain, best, readings);
    return readings;
  }

  /** The likeliest words, and the other words that are nearly as likely. @param {string[]} text */
  segment(text) {
    /** @type {Edge[]} */
    const edges = [];
    for (let start = 0; start < text.length; start++) {
      for (let end = Math.min(start + this.tables.maxWordLength, text.length); end > start; end--) {
        const entry = this.words.get(text.slice(start, end).join(""));
        if (entry || end === start + 1) edges.push({ start, end, cost: entry?.cost ?? this.tables.rareCost });
      }
    }
    const unknown = text.map(() => Infinity);
    const [before, after] = [
      [0, ...unknown],
      [...unknown, 0],
    ];
    for (const { start, end, cost } of edges) before[end] = Math.min(before[end], before[start] + cost);
    for (const { start, end, cost } of [...edges].reverse()) after[start] = Math.min(after[start], cost + after[end]);
    /** @type {{best: Edge[], close: Edge[]}} */
    const found = { best: [], close: [] };
    for (const edge of edges) {
      const extra = before[edge.start] + edge.cost + after[edge.end] - after[0];
      if (extra === 0 && edge.start === (found.best.at(-1)?.end ?? 0)) found.best.push(edge);
      else if (extra <= this.tables.doubtCost) found.close.push(edge);
    }
    return found;
  }

  /** @param {string[]} text @param {string[]} plain @param {Edge} edge */
  wordReadings(text, plain, { start, end }) {
    if (end === start + 1) return [this.alone(text[start] in this.tables.alone ? text[start] : plain[start])];
    const word = plain.slice(start, end);
    const listed = this.words.get(word.join(""))?.readings ?? [];
    return word.map((character, offset) => {
      const tokens = listed[offset] ?? this.tables.usual;
      return tokens === this.tables.usual ? this.alone(character).slice(0, 1) : tokens.split("/");
    });
  }

  /** @param {string} text @param {Reading[]} readings */
  applyRules(text, readings) {
    for (const rule of this.rules) {
      for (const match of text.matchAll(rule.pattern)) {
        const reading = readings[[...text.slice(0, match.index + match[0].length)].length - 1];
        if (!reading.isAlone && !rule.within_words) continue;
        reading.others = new Set(rule.is_sure ? [] : [...reading.others, reading.token]);
        reading.token = rule.reading;
      }
    }
  }

  /** @param {string[]} plain @param {Edge[]} words @param {Reading[]} readings */
  acceptTaiwanese(plain, words, readings) {
    for (const { start, end } of [...words, ...plain.map((_, start) => ({ start, end: start + 1 }))]) {
      const listed = this.tables.taiwan[plain.slice(start, end).join("")]?.split(" ") ?? [];
      listed.forEach((pair, offset) => {
        const [mainland, taiwan] = pair.split("/");
        if (readings[start + offset].token === mainland) readings[start + offset].others.add(taiwan);
      });
    }
  }
}
