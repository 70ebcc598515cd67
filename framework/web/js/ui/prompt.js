/** @import { Engine } from "../engine.js" */
/** @import { Corrections, Word } from "../types.js" */
/** @import { Sounds } from "./sounds.js" */
import { carryOver } from "../practice/corrections.js";
import { LISTS } from "../practice/lists.js";
import { explain, Problem } from "../problem.js";
import { Stored } from "../storage.js";
import { withMark } from "../text/pinyin.js";
import { byId, make, span, writtenForm } from "./dom.js";

export const SHORT_TEXT = 4; // syllables
const LONG_TEXT = 24;
const NO_TEXT = "First type what you will say, or pick it from a list.";
const NO_MANDARIN = "None of this text can be read as Mandarin. Type Hanzi, or pinyin with tones.";

/** The text to say, its expected pinyin, and the dialog that corrects a reading. */
export class Prompt {
  input = byId("text", HTMLTextAreaElement);
  /** @type {Word[]} */
  words = [];
  /** By place in the last text that could be read, whose words are in `written`. @type {Corrections} */
  corrections = {};
  /** @type {string[]} */
  written = [];
  /** Why the text cannot be scored. */
  problem = "";
  reading = Promise.resolve();
  onChange = () => {};
  stored = new Stored("text", {
    text: Object.keys(LISTS[0].items)[0],
    written: this.written,
    corrections: this.corrections,
  });

  /** @param {Engine} engine @param {Sounds} sounds */
  constructor(engine, sounds) {
    this.engine = engine;
    this.sounds = sounds;
    this.input.oninput = () => this.refresh();
  }

  get text() {
    return this.input.value;
  }

  /** A new text, to which no correction applies. @param {string} text */
  replace(text) {
    this.corrections = {};
    this.input.value = text;
    return this.refresh();
  }

  restore() {
    ({ text: this.input.value, written: this.written, corrections: this.corrections } = this.stored.value);
    return this.refresh();
  }

  /** Throws unless there is something to score. */
  async check() {
    await this.reading;
    if (this.problem) throw new Problem(this.problem);
  }

  /** While a recording is made or scored, it must keep its text. @param {boolean} isLocked */
  lock(isLocked) {
    this.input.readOnly = isLocked;
    for (const button of byId("prompt").querySelectorAll("button")) button.disabled = isLocked;
  }

  refresh() {
    this.onChange();
    this.reading = this.reading.then(() => this.read());
    return this.reading;
  }

  async read() {
    const text = this.text;
    try {
      const plain = await this.engine.call("read", text, {});
      const written = plain.map((word) => word.written);
      this.corrections = carryOver(this.corrections, this.written, written);
      this.written = written;
      this.words = this.isCorrected ? await this.engine.call("read", text, this.corrections) : plain;
      this.problem = this.words.some(({ unit }) => unit) ? "" : text.trim() ? NO_MANDARIN : NO_TEXT;
    } catch (error) {
      this.words = [];
      this.problem = explain(error);
    }
    this.stored.value = { text, written: this.written, corrections: this.corrections };
    this.show();
  }

  get isCorrected() {
    return Object.keys(this.corrections).length > 0;
  }

  /** What the device's voice is given to read. */
  get script() {
    return this.sounds.voice.script(this.text, this.words, this.isCorrected);
  }

  show() {
    const { words, problem } = this;
    byId("expected").replaceChildren(
      ...words.map((word, place) => make("li", { className: word.endsPhrase ? "pause" : "" }, this.chip(word, place))),
    );
    byId("expected").classList.toggle("long", words.length > LONG_TEXT);
    byId("expected").classList.toggle("short", words.length <= SHORT_TEXT);
    byId("listen").replaceChildren(this.sounds.voiceButton("Listen", this.script));
    // One example of each rule, and each corrected reading that a rule then changed.
    const explained = words.filter(
      ({ sandhi }, place) =>
        sandhi &&
        (place in this.corrections || place === words.findIndex((word) => word.sandhi?.reason === sandhi.reason)),
    );
    byId("sandhi").replaceChildren(...explained.map((word) => make("li", {}, sandhiNote(word))));
    byId("text-note").className = problem && problem !== NO_TEXT ? "notice" : "quiet";
    byId("text-note").textContent = problem || "Select a syllable to change its reading.";
    this.lock(this.input.readOnly);
  }

  /** @param {Word} word @param {number} place */
  chip(word, place) {
    const written = writtenForm(word.written, Boolean(word.unit));
    const chip = make(
      "button",
      { type: "button", className: "word", onclick: () => this.correct(place) },
      word.unit ? span("pinyin", withMark(word.unit.token, word.unit.isErhua)) : make("small", {}, "not scored"),
      ...written,
    );
    chip.classList.toggle("typed", !written.length);
    chip.classList.toggle("unknown", !word.unit);
    chip.classList.toggle("corrected", place in this.corrections);
    return chip;
  }

  /** @param {number} place @param {() => void} onCorrected */
  correct(place, onCorrected = () => byId("expected").children[place].querySelector("button")?.focus()) {
    const word = this.words[place];
    const [dialog, field] = [byId("correction", HTMLDialogElement), byId("reading", HTMLInputElement)];
    /** @param {string | null} reading null for the dictionary's */
    const choose = async (reading) => {
      const corrections = { ...this.corrections, [place]: reading ?? "" };
      if (!reading) delete corrections[place];
      try {
        await this.engine.call("read", this.text, corrections);
      } catch (error) {
        byId("reading-problem").textContent = explain(error);
        return;
      }
      this.corrections = corrections;
      dialog.close();
      await this.refresh();
      onCorrected();
    };
    byId("correction-word").textContent = word.written;
    byId("reading-note").textContent = sandhiNote(word);
    byId("readings").replaceChildren(
      ...word.readings.map((token) =>
        make("button", { type: "button", onclick: () => choose(token) }, withMark(token)),
      ),
    );
    field.value = word.sandhi?.from ?? word.unit?.token ?? "";
    byId("reading-problem").textContent = "";
    byId("reading-reset").hidden = !(place in this.corrections);
    byId("reading-reset").onclick = () => choose(null);
    byId("reading-cancel").onclick = () => dialog.close();
    byId("correction-form").onsubmit = (event) => {
      event.preventDefault();
      choose(field.value);
    };
    dialog.showModal();
  }
}

/** @param {Word} word */
function sandhiNote({ unit, sandhi }) {
  return unit && sandhi ? `${withMark(sandhi.from)} is said ${withMark(unit.token)} here. ${sandhi.reason}` : "";
}
