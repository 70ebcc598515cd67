// Numbers spelt out in Hanzi. The rules are those of framework/text/numbers/mandarin.py, applied as grammar.py does.

/** @import { NumberTables } from "../types.js" */

const DIGITS = "零一二三四五六七八九";
/** @type {[number, string][]} */
const UNITS = [
  [1e8, "亿"],
  [1e4, "万"],
  [1000, "千"],
  [100, "百"],
  [10, "十"],
];

export class NumberSpeller {
  /** @param {NumberTables} tables */
  constructor(tables) {
    this.tables = tables;
    this.rules = tables.rules.map((rule) => ({
      ...rule,
      pattern: new RegExp(rule.pattern, "uy"),
      context: new RegExp(`(?:${rule.before})$`, "u"),
    }));
    /** @type {Record<string, (text: string) => string>} */
    this.spellers = {
      plain,
      number,
      count: (text) => number(text).replace(/^二$/, "两"),
      digits,
      phone: (text) => digits(text).replaceAll("一", "幺"),
      minutes: (text) => (/^0[1-9]$/.test(text) ? digits(text) : plain(text)),
      name: (text) => tables.names[text],
      written: (text) => text,
    };
  }

  /**
   * The text with each sure number spelt out, and the positions of what was spelt. Other numbers stay as they are.
   * @param {string} written
   */
  spell(written) {
    const text = written.replace(/\p{Nd}/gu, asciiDigit);
    /** @type {Set<number>} */
    const spelt = new Set();
    let [result, position] = ["", 0];
    for (const { start, end, reading } of this.numerals(text.replaceAll("\t", " ").replaceAll("٪", "%"))) {
      if (!reading) continue;
      result += text.slice(position, start);
      for (const character of reading) {
        spelt.add(result.length);
        result += character;
      }
      position = end;
    }
    return { text: result + text.slice(position), spelt };
  }

  /** @param {string} text */
  *numerals(text) {
    const forms = [...text.matchAll(new RegExp(this.tables.form, "gu"))];
    const inside = new Set(forms.flatMap((form) => [...form[0]].slice(1).map((_, place) => form.index + place + 1)));
    const letter = new RegExp(`[${this.tables.letters}]`, "u");
    const ending = new RegExp(`^['’]?${letter.source}`, "u");
    let position = 0;
    for (const { index: start } of forms) {
      if (start < position) continue;
      let part = this.readPart(text, start, letter.test(text[start - 1] ?? ""));
      let reading = part.words ?? "";
      while (part.words !== null && inside.has(part.end)) {
        part = this.readPart(text, part.end, false);
        reading += part.words ?? "";
      }
      position = part.end;
      while (inside.has(position)) position++;
      const isSure = part.words !== null && !ending.test(text.slice(position, position + 2));
      yield { start, end: position, reading: isSure ? reading : null };
    }
  }

  /** @param {string} text @param {number} position @param {boolean} isWithinWord */
  readPart(text, position, isWithinWord) {
    for (const { pattern, before, context, ascending, reading } of this.rules) {
      pattern.lastIndex = position;
      const match = isWithinWord && !before ? null : pattern.exec(text);
      if (!match || (before && !context.test(text.slice(0, position)))) continue;
      if (ascending && Number(match[1].replaceAll(",", "")) >= Number(match[2].replaceAll(",", ""))) continue;
      const words = reading?.replace(/\{(\d):(\w+)\}/g, (_, group, name) => this.spellers[name](match[group]));
      return { words: words ?? null, end: position + match[0].length };
    }
    return { words: null, end: position + 1 };
  }
}

/** Every script's digits lie in runs of ten. @param {string} digit */
function asciiDigit(digit) {
  const code = digit.codePointAt(0) ?? 0;
  let before = 0;
  while (/\p{Nd}/u.test(String.fromCodePoint(code - before - 1))) before++;
  return String(before % 10);
}

/** @param {string} text */
function digits(text) {
  return [...text.replace(/\D/g, "")].map((digit) => DIGITS[Number(digit)]).join("");
}

/** @param {number} value @returns {string} */
function cardinal(value) {
  const found = UNITS.find(([size]) => value >= size);
  if (!found) return DIGITS[value];
  const [size, unit] = found;
  const rest = value % size;
  return cardinal((value - rest) / size) + unit + (rest ? (rest < size / 10 ? "零" : "") + cardinal(rest) : "");
}

/** With 二 throughout, as in an ordinal. @param {string} text */
function plain(text) {
  const [whole, decimals] = text.split(".");
  return cardinal(Number(whole.replaceAll(",", ""))).replace(/^一十/, "十") + (decimals ? `点${digits(decimals)}` : "");
}

/** @param {string} text */
function number(text) {
  return plain(text).replace(/^二(?=[千万亿])/, "两");
}
