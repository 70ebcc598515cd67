/** @import { Clip } from "../types.js" */

const MARGIN_SECONDS = 0.03;

/** Plays one stretch at a time. */
export class Player {
  /** @type {AudioContext | undefined} */
  context;
  /** @type {AudioBufferSourceNode | undefined} */
  source;

  /** Resolves when the sound ends or is stopped. @param {Clip} clip */
  play({ samples, rate }, start = 0, end = samples.length / rate) {
    this.stop();
    this.context ??= new AudioContext();
    const buffer = new AudioBuffer({ length: samples.length, sampleRate: rate });
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(this.context, { buffer });
    source.connect(this.context.destination);
    const from = Math.max(start - MARGIN_SECONDS, 0);
    source.start(0, from, end + MARGIN_SECONDS - from);
    this.source = source;
    return new Promise((resolve) => source.addEventListener("ended", resolve));
  }

  stop() {
    this.source?.stop();
  }
}
