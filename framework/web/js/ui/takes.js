/** @import { Clip } from "../types.js" */
/** @import { Prompt } from "./prompt.js" */
import { Recorder } from "../audio/recorder.js";
import { decodeFile } from "../audio/upload.js";
import { explain, Problem } from "../problem.js";
import { byId } from "./dom.js";
import { hideResult } from "./result.js";

const METER_RANGE_DB = 60;
const METER_DECAY = 0.985; // for each block of samples

/** The Record and Upload buttons: one take at a time, from its start to its score. */
export class Takes {
  button = byId("record");
  isBusy = false;
  /** Set while recording. @type {(() => void) | null} */
  finish = null;

  /**
   * @param {Prompt} prompt @param {(clip: Clip) => Promise<void>} score
   * @param {string} captureUrl @param {number} maxSeconds
   */
  constructor(prompt, score, captureUrl, maxSeconds) {
    this.prompt = prompt;
    this.score = score;
    this.button.onclick = () => (this.finish ? this.finish() : this.take(() => this.record(captureUrl, maxSeconds)));
    const picker = byId("file", HTMLInputElement);
    byId("upload").onclick = () => picker.click();
    picker.onchange = () => {
      const [file] = picker.files ?? [];
      picker.value = ""; // so that the same file can be chosen again
      if (file) this.take(() => decodeFile(file, maxSeconds));
    };
    prompt.input.addEventListener("input", () => byId("problem").replaceChildren());
  }

  /** @param {() => Promise<Clip>} getClip */
  async take(getClip) {
    if (this.isBusy) return;
    this.setBusy(true);
    hideResult();
    byId("problem").textContent = "";
    try {
      if (!(await this.prompt.isScorable())) throw new Problem("First type what you will say, or pick it from a list.");
      const clip = await getClip();
      byId("activity").textContent = "Scoring…";
      await this.score(clip);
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
    this.prompt.lock(isBusy);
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
    this.button.classList.toggle("recording", isRecording);
    byId("level").hidden = !isRecording;
  }
}
