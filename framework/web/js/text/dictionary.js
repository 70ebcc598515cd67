/** @import { ReadingTables } from "../types.js" */

/** pypinyin's characters and words, with its way of cutting a text into words. */
export class Dictionary {
  /** @param {ReadingTables} tables */
  constructor(tables) {
    /** @type {Map<string, string[]>} */
    this.characters = new Map();
    for (const [readings, characters] of Object.entries(tables.characters)) {
      const list = readings.split(" ");
      for (const character of characters) this.characters.set(character, list);
    }
    /** A word's readings, or nothing where they are its characters' usual ones. */
    this.words = new Map(Object.entries(tables.words));
    for (const word of tables.plainWords.split(" ")) this.words.set(word, "");
    this.prefixes = new Set();
    for (const word of this.words.keys()) {
      let prefix = "";
      for (const character of word) {
        prefix += character;
        this.prefixes.add(prefix);
      }
    }
  }

  /** The usual reading comes first. @param {string} character */
  readingsOf(character) {
    return this.characters.get(character) ?? [];
  }

  /** One for each character, and empty for a character that has none. @param {string[]} word */
  read(word) {
    const own = this.words.get(word.join(""));
    return own ? own.split(" ") : word.map((character) => this.readingsOf(character)[0] ?? "");
  }

  /** Longest match first, from the left. @param {string[]} characters */
  segment(characters) {
    const words = [];
    for (let start = 0; start < characters.length; ) {
      let [prefix, end, longest] = ["", start, 0];
      while (end < characters.length && this.prefixes.has(prefix + characters[end])) {
        prefix += characters[end++];
        if (this.words.has(prefix)) longest = end - start;
      }
      // pypinyin looks for no word inside an ending that merely begins one.
      if (!longest && end === characters.length) return [...words, ...characters.slice(start).map((one) => [one])];
      words.push(characters.slice(start, start + (longest || 1)));
      start += longest || 1;
    }
    return words;
  }
}
