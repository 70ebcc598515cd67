/** @import { Clip, DecodingTables } from "../types.js" */
import { Recorder } from "../audio/recorder.js";
import { decodeFile } from "../audio/upload.js";
import { explain } from "../problem.js";
import { byId, reveal } from "./dom.js";

const METER_RANGE_DB = 60;
const METER_DECAY = 0.985; // for each block of samples

/**
 * @typedef {object} Steps what the rest of the page does for a take
 * @property {() => Promise<void>} begin throws where there is nothing to say
 * @property {(clip: Clip, source: Source) => Promise<void>} score
 * @property {(isBusy: boolean) => void} lock
 */
/** @typedef {"microphone" | "file"} Source */

/** The Record and Upload buttons: one take at a time, from its start to its score. */
export class Takes {
  button = byId("record");
  isBusy = false;
  /** Set while recording. @type {(() => void) | null} */
  finish = null;

  /** @param {Steps} steps @param {string} captureUrl @param {number} maxSeconds @param {DecodingTables} decoding */
  constructor(steps, captureUrl, maxSeconds, decoding) {
    this.steps = steps;
    this.button.onclick = () => {
      if (this.finish) this.finish();
      else this.take("microphone", () => this.record(captureUrl, maxSeconds));
    };
    const picker = byId("file", HTMLInputElement);
    byId("upload").onclick = () => picker.click();
    picker.onchange = () => {
      const [file] = picker.files ?? [];
      picker.value = ""; // so that the same file can be chosen again
      if (file) this.take("file", () => decodeFile(file, maxSeconds, decoding));
    };
  }

  /** For a new text, or a new take. */
  reset() {
    byId("problem").textContent = "";
    this.button.textContent = "Record";
  }

  /** @param {Source} source @param {() => Promise<Clip>} getClip */
  async take(source, getClip) {
    if (this.isBusy) return;
    this.setBusy(true);
    this.reset();
    try {
      await this.steps.begin();
      const clip = await getClip();
      byId("activity").textContent = "Scoring…";
      await this.steps.score(clip, source);
      this.button.textContent = "Try again";
    } catch (error) {
      byId("problem").textContent = explain(error);
    }
    byId("activity").textContent = "";
    this.setBusy(false);
  }

  /** @param {boolean} isBusy */
  setBusy(isBusy) {
    this.isBusy = byId("upload", HTMLButtonElement).disabled = isBusy;
    this.button.ariaDisabled = String(isBusy); // not disabled, which would drop the keyboard's focus
    this.steps.lock(isBusy);
  }

  /** @param {string} captureUrl @param {number} maxSeconds */
  async record(captureUrl, maxSeconds) {
    const [meter, clock] = [byId("meter", HTMLMeterElement), byId("clock")];
    let [peak, shown] = [0, 0];
    byId("activity").textContent = "Waiting for the microphone…";
    const recorder = await Recorder.start(captureUrl, (level, seconds) => {
      peak = Math.max(level, peak * METER_DECAY);
      if (seconds >= maxSeconds) this.finish?.();
      if (seconds - shown < 0.05) return;
      shown = seconds;
      meter.value = Math.max(1 + (20 * Math.log10(peak)) / METER_RANGE_DB, 0);
      clock.textContent = `${seconds.toFixed(1)} s`;
    });
    clock.textContent = "0.0 s";
    byId("activity").textContent = "Listening. Say it, then press Stop.";
    this.showRecording(true);
    reveal(byId("expected"));
    await new Promise((resolve) => {
      this.finish = () => resolve(null);
      recorder.stream.getTracks()[0].onended = this.finish; // it was unplugged
    });
    this.finish = null;
    this.showRecording(false);
    return recorder.stop();
  }

  /** @param {boolean} isRecording */
  showRecording(isRecording) {
    this.button.textContent = isRecording ? "Stop" : "Record";
    this.button.ariaDisabled = String(!isRecording);
    byId("stage").classList.toggle("recording", isRecording);
    byId("level").hidden = !isRecording;
  }
}
