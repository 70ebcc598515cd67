/** @import { Assessment, Clip, UnitResult } from "../types.js" */
/** @import { Prompt } from "./prompt.js" */
/** @import { Sounds } from "./sounds.js" */
/** @import { Source } from "./takes.js" */
import { hintFor, isWellSaid } from "../practice/hints.js";
import { Tones } from "../practice/tones.js";
import { withMark } from "../text/pinyin.js";
import { byId, make, reveal, span, writtenForm } from "./dom.js";
import { pitchChart } from "./pitch-chart.js";
import { SHORT_TEXT } from "./prompt.js";

/** From the worst: each one's sign and name. @type {Record<string, string[]>} */
const VERDICTS = { wrong: ["✗", "Wrong"], unsure: ["?", "Unsure"], good: ["✓", "Good"] };
const REFUSALS = {
  no_speech: {
    title: "No speech was heard",
    microphone: "Check the microphone, move closer to it, and try again.",
    file: "That file holds only silence or noise. Choose another one.",
  },
  mismatch: {
    title: "That did not sound like the text",
    microphone: "Say just the words above, slowly and clearly.",
    file: "Type what the file says, or choose another one.",
  },
};

/** @typedef {{clip: Clip, source: Source, corrected: () => Clip, tones: Tones}} Take */
/** @typedef {{mark: HTMLElement, card?: HTMLElement, verdict?: string}} Entry a syllable in the line, and its feedback */

/** The marked text, and under it a card for each syllable that needs work. */
export class Result {
  /** Scores a recording anew, when a reading has been changed from its card. @type {(clip: Clip, source: Source) => void} */
  onReadingChanged = () => {};

  /** @param {Prompt} prompt @param {Sounds} sounds @param {string[]} aspects the errors' names */
  constructor(prompt, sounds, aspects) {
    this.prompt = prompt;
    this.sounds = sounds;
    this.aspects = aspects;
  }

  hide() {
    this.sounds.stop();
    byId("result").hidden = true;
    byId("announcement").textContent = "";
    byId("stage").classList.remove("scored", "well-said");
  }

  /** @param {Assessment} result @param {Clip} clip @param {Source} source */
  show(result, clip, source) {
    const { status, score, words } = result;
    const units = words.flatMap(({ unit }) => unit ?? []);
    const [title, note] =
      status === "ok" ? summarize(result, units) : [REFUSALS[status].title, REFUSALS[status][source]];
    byId("result-title").textContent = title;
    byId("result-note").textContent = note;
    byId("total").replaceChildren(String(Math.round(score)), make("small", {}, " of 100"));
    byId("total").style.setProperty("--share", `${score}%`);
    byId("total").hidden = status !== "ok";

    const tones = new Tones(units);
    const take = { clip, source, tones, corrected: () => tones.corrected(clip) };
    const entries = words.map(({ written, unit }, place) =>
      unit ? this.entry(written, unit, place, take) : { mark: unscoredMark(written) },
    );
    for (const extra of result.added.toReversed()) entries.splice(extra.beforeWord, 0, this.addedEntry(extra, clip));
    const cards = this.showEntries(entries, isWellSaid(result) && units.length <= SHORT_TEXT);
    byId("whole").hidden = !clip.samples.length || units.length === 1;
    byId("whole-sounds").replaceChildren(...this.soundButtons(take, units, status === "ok" ? this.prompt.script : ""));

    byId("stage").classList.toggle("scored", status === "ok");
    byId("stage").classList.toggle("well-said", isWellSaid(result));
    byId("result").hidden = false;
    const first = isWellSaid(result) ? undefined : cards[0];
    byId("announcement").textContent = `${title}. ${note} ${first?.ariaLabel ?? ""}`;
    for (const part of [byId("position"), first ?? byId("result-note")]) reveal(part);
  }

  /** The cards, the worst first. A good syllable's may wait until it is selected. @param {Entry[]} entries @param {boolean} showsGood */
  showEntries(entries, showsGood) {
    const cards = Object.keys(VERDICTS).flatMap((kind) =>
      entries.flatMap(({ card, verdict }) => (card && verdict === kind ? card : [])),
    );
    for (const { mark, card, verdict } of entries) {
      if (!card) continue;
      card.hidden = verdict === "good" && !showsGood;
      mark.onclick = () => {
        card.hidden = false;
        card.focus({ preventScroll: true });
        reveal(card);
      };
    }
    byId("marks").replaceChildren(...entries.map(({ mark }) => make("li", {}, mark)));
    byId("syllables").replaceChildren(...cards);
    return cards;
  }

  /** @param {string} written @param {UnitResult} unit @param {number} place @param {Take} take @returns {Entry} */
  entry(written, unit, place, take) {
    const { expected, heard, verdict, isErhua, isOtherWord } = unit;
    const [pinyin, score, hint] = [withMark(expected, isErhua), Math.round(unit.score), hintFor(unit, this.aspects)];
    const [sign, name] = heard ? VERDICTS[verdict] : ["✗", "Missing"];
    const mark = make(
      "button",
      { type: "button", className: `word ${verdict}`, ariaLabel: `${pinyin}: ${name}, ${score}` },
      span("pinyin", pinyin),
      ...writtenForm(written, true),
      span("verdict", `${sign} ${score}`),
    );
    const change = make("button", { type: "button", className: "link" }, "Change reading");
    change.onclick = () => this.prompt.correct(place, () => this.onReadingChanged(take.clip, take.source));
    const sounds = this.soundButtons(take, [unit], this.sounds.voice.spell([{ token: expected, isErhua }]), unit);
    const card = make(
      "li",
      { className: `syllable ${verdict}`, tabIndex: -1, ariaLabel: `${pinyin}: ${name}. ${hint}` },
      span("line", ...writtenForm(written, true), span("pinyin", pinyin), span("verdict", `${sign} ${name}`), change),
      span(
        "advice",
        heard && verdict !== "good" ? span("heard", "Heard ", span("pinyin", withMark(heard))) : "",
        span("hint", hint),
      ),
      take.tones.said(unit).length && !isOtherWord ? span("pitch", pitchChart(unit, take.tones), legend()) : "",
      span("sounds", ...sounds),
    );
    return { mark, card, verdict };
  }

  /** @param {Assessment["added"][number]} extra @param {Clip} clip @returns {Entry} */
  addedEntry(extra, clip) {
    const [pinyin, hint] = [withMark(extra.heard), "This syllable is not in the text: leave it out."];
    const heading = () => [span("pinyin", pinyin), span("verdict", "+ Added")];
    const mark = make("button", { type: "button", className: "word wrong" }, ...heading());
    const card = make(
      "li",
      { className: "syllable wrong", tabIndex: -1, ariaLabel: `${pinyin}: Added. ${hint}` },
      span("line", ...heading()),
      span("advice", span("hint", hint)),
      span(
        "sounds",
        this.sounds.clipButton("You", () => clip, extra),
      ),
    );
    return { mark, card, verdict: "wrong" };
  }

  /**
   * @param {Take} take @param {UnitResult[]} units @param {string} script for the device's voice
   * @param {{start?: number, end?: number}} stretch
   */
  soundButtons({ clip, corrected, tones }, units, script, stretch = {}) {
    const own = this.sounds.clipButton("You", () => clip, stretch);
    const right = this.sounds.clipButton("You, corrected", corrected, stretch);
    own.hidden = units.length > 0 && !units.some(({ heard }) => heard);
    right.hidden = !units.some((unit) => tones.canCorrect(unit));
    return [own, right, this.sounds.voiceButton("Listen", script)];
  }
}

/** @param {Assessment} result @param {UnitResult[]} units */
function summarize(result, units) {
  const [good, wrong] = ["good", "wrong"].map((kind) => units.filter(({ verdict }) => verdict === kind).length);
  const added = result.added.length;
  const note = `${good} of ${units.length} clearly right${added ? `, and ${added} added` : ""}.`;
  if (wrong) return [`${syllables(wrong)} to work on`, note];
  if (added) return [`${syllables(added)} too many`, note];
  return [isWellSaid(result) ? "Well said" : "Nearly there", note];
}

/** @param {number} count */
function syllables(count) {
  return `${count} ${count === 1 ? "syllable" : "syllables"}`;
}

/** @param {string} written */
function unscoredMark(written) {
  return span("word unknown", make("small", {}, "not scored"), ...writtenForm(written, false));
}

function legend() {
  return make("span", { className: "legend", ariaHidden: "true" }, span("key", "you"), span("key shape", "target"));
}
