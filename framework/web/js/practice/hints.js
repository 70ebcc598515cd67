// One plain hint for each syllable.

/** @import { Assessment, UnitResult } from "../types.js" */

/** What to do for each tone, and what a learner who is heard saying it is doing. @type {Record<string, string[]>} */
const TONES = {
  1: ["stay high and level", "stay level"],
  2: ["rise", "rise"],
  3: ["dip low", "dip"],
  4: ["fall sharply", "fall"],
  5: ["keep it short and light", "cut it short"],
};
/** @type {Record<string, string>} */
const PLACES = {
  "zh ch sh": "curl the tip of your tongue back",
  "z c s": "keep the tip of your tongue just behind your teeth",
  "j q x": "spread your lips, with the tip of your tongue behind your lower teeth",
  "b p m": "start with your lips closed",
  "d t": "tap the tip of your tongue behind your upper teeth",
  "g k": "close the back of your tongue against the roof of your mouth",
  n: "let the air go through your nose",
  l: "let the air flow round the sides of your tongue",
  r: "curl your tongue back without touching, and use your voice",
  f: "rest your upper teeth on your lower lip",
  h: "let the air rasp at the back of your mouth",
};
const [PLAIN, PUFFED] = ["b d g j zh z".split(" "), "p t k q ch c".split(" ")];
/** @type {Record<string, string>} */
const VOWELS = {
  a: "open your mouth wide for the a",
  o: "round your lips for the o",
  e: "keep your lips relaxed and unrounded for the e",
  i: "spread your lips for the i",
  u: "round your lips, with your tongue pulled back",
};

/** An initial, final or tone as a learner knows it. @param {number} aspect @param {string} value */
export function soundName(aspect, value) {
  if (aspect === 2) return value === "5" ? "neutral tone" : `tone ${value}`;
  if (aspect === 0) return value ? `${value}-` : "no consonant";
  const usual = { iou: "iu", uei: "ui", uen: "un", i: "i", "-i": "i (buzzed)" }[value] ?? value;
  return `-${usual.replace("v", "ü")}`;
}

/** True where every syllable is good, and none was added. @param {Assessment} result */
export function isWellSaid({ status, words, added }) {
  return status === "ok" && !added.length && words.every(({ unit }) => !unit || unit.verdict === "good");
}

/** @param {UnitResult} unit @param {string[]} aspects the errors' names, in the order of a syllable's parts */
export function hintFor({ verdict, errors, expectedParts, heardParts, isOtherWord }, aspects) {
  if (!heardParts) return "It was skipped or swallowed: give it its own beat.";
  if (verdict === "good") return "Keep it like that.";
  if (isOtherWord) return "That was another word. Read this one again, and then say it.";
  // The tone first, since it is the likeliest to change a word's meaning unnoticed.
  const aspect = [2, 0, 1].find(
    (index) => expectedParts[index] !== heardParts[index] && (verdict === "unsure" || errors.includes(aspects[index])),
  );
  if (aspect === undefined) return "It was not clear: say it a little more slowly.";
  const [expected, heard] = [expectedParts[aspect], heardParts[aspect]];
  const advice = [initialAdvice, finalAdvice, toneAdvice][aspect](expected, heard);
  if (!expected)
    return `It ${verdict === "unsure" ? "may have begun" : "began"} with ${soundName(aspect, heard)}: ${advice}.`;
  const link = verdict === "unsure" ? "may have been" : "heard as";
  const hint = `${soundName(aspect, expected)} ${link} ${soundName(aspect, heard)}: ${advice}.`;
  return hint.replace(/^(tone|neutral) /, (word) => word[0].toUpperCase() + word.slice(1));
}

/** @param {string} expected @param {string} heard */
function toneAdvice(expected, heard) {
  return `${TONES[expected][0]}, don't ${TONES[heard][1]}`;
}

/** @param {string} expected @param {string} heard */
function initialAdvice(expected, heard) {
  if (PLAIN[PUFFED.indexOf(expected)] === heard) return "add a strong puff of air";
  if (PUFFED[PLAIN.indexOf(expected)] === heard) return "hold back the puff of air";
  const group = Object.keys(PLACES).find((initials) => initials.split(" ").includes(expected));
  if (!group) return "start straight on the vowel";
  if (!group.split(" ").includes(heard)) return PLACES[group];
  if (["sh", "s", "x"].includes(expected)) return "let the air hiss without stopping it first";
  return expected === "m" ? "hum through your nose" : "stop the air completely, then release it";
}

/** @param {string} expected @param {string} heard */
function finalAdvice(expected, heard) {
  const [ending, heardEnding] = [expected, heard].map((final) => final.match(/ng?$/)?.[0] ?? "");
  if (expected.startsWith("v") && !heard.startsWith("v")) return "say “ee” and round your lips";
  if (expected === "-i") return "keep your tongue where the consonant left it, and buzz";
  if (expected === "er") return "curl your tongue back as the vowel ends";
  if (ending !== heardEnding) {
    if (!ending) return "end on the vowel, with no hum";
    return ending === "n" ? "end with your tongue behind your teeth" : "end at the back of your mouth, as in “sing”";
  }
  const missing = [...expected].find((vowel) => vowel in VOWELS && !heard.includes(vowel));
  if (missing === "e" && /ie|ve|ei/.test(expected)) return "say the e as in “yes”";
  if (missing) return VOWELS[missing];
  return expected.length < heard.length ? "leave out the extra glide" : "glide through its vowels in order";
}
