// Pinyin as people type it, read as framework/text/pinyin.py does, and pinyin for display.

export const NEUTRAL = "5";
const MARKS = ["\u0304", "\u0301", "\u030c", "\u0300"];
const TONE_OF_MARK = new Map(MARKS.map((mark, index) => [mark, String(index + 1)])).set("\u0306", "3");

/** @typedef {{written: string, token: string}} Typed */

/**
 * Cut nǐhǎo, ni3hao3 or lu:4 into syllables. Null if it is not pinyin.
 * @param {string} word
 * @param {Set<string>} known the toneless syllables
 */
export function parsePinyin(word, known) {
  const letters = word.normalize("NFD").match(/.(?:[\u0300-\u036f]|:)*/gu) ?? [];
  /** The best reading of the rest, from each letter on. @type {({cost: number, syllables: Typed[]} | null)[]} */
  const best = [...letters.map(() => null), { cost: 0, syllables: [] }];
  for (let start = letters.length - 1; start >= 0; start--) {
    if ("'’".includes(letters[start])) {
      best[start] = best[start + 1];
      continue;
    }
    for (let end = start + 1; end <= Math.min(start + 8, letters.length); end++) {
      const written = letters.slice(start, end).join("");
      const [token, rest] = [oneSyllable(written, known), best[end]];
      if (!token || !rest) continue;
      // Pinyin puts an apostrophe before a vowel that starts a syllable, so fangan is fan-gan.
      const runsOn = start > 0 && "aoe".includes(token[0]) && /^\p{L}/u.test(letters[start - 1]);
      const cost = 1 + (runsOn ? 10 : 0) + rest.cost;
      if (cost < (best[start]?.cost ?? Infinity)) {
        best[start] = { cost, syllables: [{ written: written.normalize("NFC"), token }, ...rest.syllables] };
      }
    }
  }
  return best[0]?.syllables.length ? best[0].syllables : null;
}

/** @param {string} word */
export function hasTone(word) {
  return [...word.normalize("NFD")].some((letter) => /\p{Nd}/u.test(letter) || TONE_OF_MARK.has(letter));
}

/** @param {string} written @param {Set<string>} known */
function oneSyllable(written, known) {
  const letters = [...written.toLowerCase()];
  const tones = letters.flatMap((letter) => TONE_OF_MARK.get(letter) ?? []);
  const plain = letters.filter((letter) => !TONE_OF_MARK.has(letter)).join("");
  const match = plain.replace(/u(?:\u0308|:)/g, "v").match(/^([a-z]+)(?:([0-5])r?)?$/);
  if (!match) return null;
  if (match[2]) tones.push(match[2].replace("0", NEUTRAL));
  let syllable = match[1].replace(/^([jqxy])v/, "$1u").replace(/^([ln])ue/, "$1ve");
  if (!known.has(syllable)) syllable = syllable.replace(/r$/, "");
  if (!known.has(syllable) || new Set(tones).size > 1 || tones.length > (match[2] ? 2 : 1)) return null;
  return syllable + (tones[0] ?? NEUTRAL);
}

/** lv4 as lǜ, and na3 with erhua as nǎr. @param {string} token */
export function withMark(token, isErhua = false) {
  const mark = MARKS[Number(token.slice(-1)) - 1] ?? "";
  const syllable = token.slice(0, -1).replace("v", "ü");
  const vowel = [/[ae]/, /o/, /[iuü](?![iuü])/].find((pattern) => pattern.test(syllable)) ?? /./;
  return syllable.replace(vowel, `$&${mark}`).normalize("NFC") + (isErhua ? "r" : "");
}
