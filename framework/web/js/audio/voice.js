// The device's own Mandarin voice. A voice on a server is never used, since the text would be sent to it.

/** @import { Word } from "../types.js" */

const MANDARIN = /^(zh|cmn)\b(?!.*\b(HK|MO|yue)\b)/i;
const SPEED = 0.8;

/** Undefined where there is none. Browsers list their voices late, so ask each time. */
function localVoice() {
  const voices = globalThis.speechSynthesis?.getVoices() ?? [];
  const usable = voices.filter(({ localService, lang }) => localService && MANDARIN.test(lang.replaceAll("_", "-")));
  return usable.find(({ lang }) => /CN|Hans/i.test(lang)) ?? usable[0];
}

export class Voice {
  /** @param {Record<string, string>} homophones for each token, a character that is read no other way */
  constructor(homophones) {
    this.homophones = homophones;
  }

  /** Calls back now, and whenever the device's voices change. @param {(exists: boolean) => void} onChange */
  watch(onChange) {
    const report = () => onChange(Boolean(localVoice()));
    globalThis.speechSynthesis?.addEventListener("voiceschanged", report);
    report();
  }

  /**
   * A voice cannot read pinyin, and chooses for itself among a character's readings. So it is given characters that
   * leave it no choice. Empty where a syllable has none.
   * @param {{token: string, isErhua: boolean}[]} syllables
   */
  spell(syllables) {
    if (!syllables.every(({ token }) => token in this.homophones)) return "";
    return syllables.map(({ token, isErhua }) => this.homophones[token] + (isErhua ? "儿" : "")).join("");
  }

  /** Plain Hanzi sound most natural as they stand. @param {string} text @param {Word[]} words @param {boolean} isCorrected */
  script(text, words, isCorrected) {
    const written = words.map((word) => word.written).join("");
    const isPlain = /^\p{Script=Han}+$/u.test(written) && text.replace(/[\p{P}\s]/gu, "") === written;
    return isPlain && !isCorrected ? text : this.spell(words.flatMap(({ unit }) => unit ?? []));
  }

  /** Resolves when it ends or is stopped. @param {string} text */
  say(text) {
    const voice = localVoice();
    if (!voice) return Promise.resolve();
    const utterance = Object.assign(new SpeechSynthesisUtterance(text), { voice, lang: voice.lang, rate: SPEED });
    return new Promise((resolve) => {
      utterance.onend = utterance.onerror = resolve;
      speechSynthesis.speak(utterance);
    });
  }

  stop() {
    globalThis.speechSynthesis?.cancel();
  }
}
