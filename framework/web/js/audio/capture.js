// Runs on the audio thread, and hands the microphone's samples to the page.

const scope = /** @type {any} */ (globalThis); // TypeScript has no library for this scope

scope.registerProcessor(
  "capture",
  class extends scope.AudioWorkletProcessor {
    /** @param {Float32Array[][]} inputs */
    process([[samples]]) {
      if (samples) this.port.postMessage(samples);
      return true;
    }
  },
);
