// Numbers spelt out in Hanzi, as framework/text/numbers.py does.

const DIGITS = "零一二三四五六七八九";
const MAX_CARDINAL_DIGITS = 15;
const NUMBER = /((?!0)\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+))?(%)?/g;
/** @type {[number, string][]} */
const UNITS = [
  [1e8, "亿"],
  [1e4, "万"],
  [1000, "千"],
  [100, "百"],
  [10, "十"],
];

/** @param {string} text */
export function spellNumbers(text) {
  return text
    .replace(/\p{Nd}/gu, asciiDigit)
    .replace(/(?<![\d.,])\d{4}(?=年)/g, digitByDigit)
    .replace(NUMBER, (_, whole, fraction, percent) => {
      const words = cardinal(whole.replaceAll(",", "")) + (fraction ? `点${digitByDigit(fraction)}` : "");
      return percent ? `百分之${words}` : words;
    });
}

/** Every script's digits lie in runs of ten. @param {string} digit */
function asciiDigit(digit) {
  const code = digit.codePointAt(0) ?? 0;
  let before = 0;
  while (/\p{Nd}/u.test(String.fromCodePoint(code - before - 1))) before++;
  return String(before % 10);
}

/** @param {string} digits */
function digitByDigit(digits) {
  return [...digits].map((digit) => DIGITS[Number(digit)]).join("");
}

/** @param {string} digits */
function cardinal(digits) {
  const isCode = digits.length > MAX_CARDINAL_DIGITS || (digits.length > 1 && digits[0] === "0");
  return isCode ? digitByDigit(digits) : spell(Number(digits)).replace(/^一十/, "十");
}

/** @param {number} number @returns {string} */
function spell(number) {
  const found = UNITS.find(([size]) => number >= size);
  if (!found) return DIGITS[number];
  const [size, unit] = found;
  const rest = number % size;
  return spell((number - rest) / size) + unit + (rest ? (rest < size / 10 ? "零" : "") + spell(rest) : "");
}
