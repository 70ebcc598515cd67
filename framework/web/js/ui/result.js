/** @import { Assessment, Clip, UnitResult } from "../types.js" */
import { Player } from "../audio/player.js";
import { withMark } from "../text/pinyin.js";
import { byId, make, span, writtenForm } from "./dom.js";
import { hintFor } from "./hints.js";
import { pitchChart, pitchScale } from "./pitch-chart.js";

const VERDICTS = { good: "✓ Good", unsure: "? Unsure", wrong: "✗ Wrong" };
const REFUSALS = {
  no_speech: ["No speech was heard", "Check the microphone, move closer to it, and try again."],
  mismatch: ["That did not sound like the text", "Say just the words above, slowly and clearly."],
};
const player = new Player();

export function hideResult() {
  player.stop();
  byId("result").hidden = true;
}

/** @param {Assessment} result @param {Clip} clip */
export function showResult({ status, score, words }, clip) {
  const units = words.flatMap(({ unit }) => unit ?? []);
  const [title, note] = status === "ok" ? summarize(units) : REFUSALS[status];
  byId("result-title").textContent = title;
  byId("result-note").textContent = note;
  byId("total").replaceChildren(String(Math.round(score)), make("small", {}, " of 100"));
  byId("total").style.setProperty("--share", `${score}%`);
  byId("total").hidden = byId("legend").hidden = status !== "ok";
  byId("play").hidden = !clip.samples.length;
  byId("play").onclick = () => player.play(clip);

  const scale = pitchScale(units);
  const cards = words.map(({ written, unit }) =>
    unit
      ? syllableCard(written, unit, pitchChart(unit, scale), clip)
      : make("div", { className: "syllable" }, ...writtenForm(written, false), "Not scored: its reading is not known."),
  );
  byId("syllables").replaceChildren(...cards.map((card) => make("li", {}, card)));
  byId("result").hidden = false;
  byId("result-title").focus();
}

/** @param {UnitResult[]} units */
function summarize(units) {
  const [good, wrong] = ["good", "wrong"].map((kind) => units.filter(({ verdict }) => verdict === kind).length);
  const title = wrong ? `${wrong} ${wrong === 1 ? "syllable" : "syllables"} to work on` : "Nearly there";
  return [good === units.length ? "Well said" : title, `${good} of ${units.length} clearly right`];
}

/** @param {string} written @param {UnitResult} unit @param {Element} chart @param {Clip} clip */
function syllableCard(written, unit, chart, clip) {
  const { expected, heard, verdict, score, start, end } = unit;
  const card = make(
    heard ? "button" : "div",
    { className: `syllable ${verdict}` },
    span("line", ...writtenForm(written, true), span("pinyin", withMark(expected))),
    span("line", span("verdict", heard ? VERDICTS[verdict] : "✗ Missing"), span("score", String(Math.round(score)))),
    chart,
    span("heard", heard ? `Heard ${withMark(heard)}` : "Heard nothing"),
    span("hint", hintFor(unit)),
  );
  if (heard) {
    card.onclick = async () => {
      card.classList.add("playing");
      await player.play(clip, start, end);
      card.classList.remove("playing");
    };
  }
  return card;
}
