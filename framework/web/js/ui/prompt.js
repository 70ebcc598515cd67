/** @import { Engine } from "../engine.js" */
/** @import { Corrections, Word } from "../types.js" */
import { explain } from "../problem.js";
import { withMark } from "../text/pinyin.js";
import { byId, make, span, writtenForm } from "./dom.js";

/** The text to say, its expected pinyin, and the dialog that corrects a reading. */
export class Prompt {
  input = byId("text", HTMLInputElement);
  /** @type {Corrections} */
  corrections = {};

  /** @param {Engine} engine @param {() => void} onChange */
  constructor(engine, onChange) {
    this.engine = engine;
    this.onChange = onChange;
    this.input.addEventListener("input", () => {
      this.corrections = {};
      this.refresh();
    });
  }

  get text() {
    return this.input.value;
  }

  set text(text) {
    this.input.value = text;
    this.input.dispatchEvent(new Event("input"));
  }

  async isScorable() {
    const words = await this.engine.call("read", this.text, this.corrections).catch(() => []);
    return words.some(({ unit }) => unit);
  }

  /** While a recording is made or scored, it must keep its text. @param {boolean} isLocked */
  lock(isLocked) {
    this.input.readOnly = byId("expected").inert = byId("phrases").inert = isLocked;
  }

  async refresh() {
    this.onChange();
    /** @type {Word[]} */
    let words = [];
    let problem = "";
    try {
      words = await this.engine.call("read", this.text, this.corrections);
    } catch (error) {
      problem = explain(error);
    }
    byId("expected").replaceChildren(...words.map((word, place) => make("li", {}, this.chip(word, place))));
    byId("text-note").className = problem ? "notice" : "quiet";
    byId("text-note").textContent =
      problem ||
      (words.some(({ unit }) => unit)
        ? "Tones are shown as they are spoken. Select a syllable to change its reading."
        : "Type Hanzi or pinyin with tones, or pick from a practice list.");
  }

  /** @param {Word} word @param {number} place */
  chip(word, place) {
    const written = writtenForm(word.written, Boolean(word.unit));
    const chip = make(
      "button",
      { type: "button", className: "word", onclick: () => this.correct(word, place) },
      word.unit ? span("pinyin", withMark(word.unit.token)) : make("small", {}, "not scored"),
      ...written,
    );
    chip.classList.toggle("typed", !written.length);
    chip.classList.toggle("unknown", !word.unit);
    chip.classList.toggle("corrected", place in this.corrections);
    return chip;
  }

  /** @param {Word} word @param {number} place */
  correct(word, place) {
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
      byId("expected").children[place].querySelector("button")?.focus();
    };
    byId("correction-word").textContent = word.written;
    byId("readings").replaceChildren(
      ...word.readings.map((token) =>
        make("button", { type: "button", onclick: () => choose(token) }, withMark(token)),
      ),
    );
    field.value = word.unit?.token ?? "";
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
