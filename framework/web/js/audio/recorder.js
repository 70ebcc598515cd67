/** @import { Clip } from "../types.js" */
import { Problem } from "../problem.js";

/** @type {Record<string, string>} */
const REFUSALS = {
  NotAllowedError:
    "The microphone is blocked. Allow it for this site, with the icon beside the address bar, or upload a recording.",
  NotFoundError: "No microphone was found. Connect one, or upload a recording.",
  NotReadableError: "The microphone is busy. Close the program that is using it, or upload a recording.",
};

/** One recording from the microphone, which is held only while it lasts. */
export class Recorder {
  /**
   * @param {string} captureUrl the script of capture.js
   * @param {(level: number, seconds: number) => void} onSound the level is the latest samples' peak, from 0 to 1
   */
  static async start(captureUrl, onSound) {
    if (!navigator.mediaDevices) {
      throw new Problem("Browsers allow the microphone only on https or localhost. You can still upload a recording.");
    }
    // At the device's own rate: Firefox refuses to join a microphone to a context with another.
    const context = new AudioContext();
    try {
      await context.audioWorklet.addModule(captureUrl);
      // The processing meant for calls clips the starts of syllables.
      const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
      return new Recorder(context, await navigator.mediaDevices.getUserMedia({ audio }), onSound);
    } catch (error) {
      context.close();
      const { name, message } = /** @type {Error} */ (error);
      throw new Problem(REFUSALS[name] ?? `The microphone cannot be used (${message}). You can upload a recording.`);
    }
  }

  /** @param {AudioContext} context @param {MediaStream} stream @param {(level: number, seconds: number) => void} onSound */
  constructor(context, stream, onSound) {
    this.context = context;
    this.stream = stream;
    /** @type {Float32Array[]} */
    this.blocks = [];
    this.length = 0;
    const mono = { channelCount: 1, channelCountMode: /** @type {const} */ ("explicit") };
    this.capture = new AudioWorkletNode(context, "capture", mono);
    this.capture.port.onmessage = (/** @type {MessageEvent<Float32Array>} */ { data }) => {
      this.blocks.push(data);
      this.length += data.length;
      onSound(Math.max(...data.map(Math.abs)), this.length / context.sampleRate);
    };
    context.createMediaStreamSource(stream).connect(this.capture).connect(context.destination);
    context.resume(); // Safari starts it suspended
  }

  /** @returns {Clip} */
  stop() {
    this.capture.port.onmessage = null;
    for (const track of this.stream.getTracks()) track.stop();
    this.context.close();
    const samples = new Float32Array(this.length);
    let at = 0;
    for (const block of this.blocks) {
      samples.set(block, at);
      at += block.length;
    }
    return { samples, rate: this.context.sampleRate };
  }
}
