// Reading and scoring, off the main thread. engine.js is the other end.

/** @import { Clip, Corrections } from "./types.js" */
import { logSum, range } from "./numeric.js";
import { explain } from "./problem.js";
import { Assessor } from "./scoring/assessor.js";
import { Reader } from "./text/reader.js";
import { env, InferenceSession, Tensor } from "./vendor/ort.js";

/** @type {Reader} */
let reader;
/** @type {Assessor} */
let assessor;

const calls = {
  /** @param {ArrayBuffer} graph @param {ArrayBuffer} runtime @param {ArrayBuffer} tables */
  async start(graph, runtime, tables) {
    // One thread needs no special headers, so any static host will do.
    Object.assign(env.wasm, { wasmBinary: runtime, numThreads: 1 });
    const session = await InferenceSession.create(graph, { logSeverityLevel: 3, enableMemPattern: false });
    /** @param {Float32Array} samples */
    async function model(samples) {
      const { logits } = await session.run({ speech: new Tensor(samples, [1, samples.length]) });
      const [, frames, size] = logits.dims;
      return range(frames).map((t) => {
        const frame = /** @type {Float32Array} */ (logits.data).subarray(t * size, (t + 1) * size);
        const total = logSum(frame);
        return frame.map((value) => value - total);
      });
    }
    const { reading, scoring, decoding, homophones } = JSON.parse(new TextDecoder().decode(tables));
    reader = new Reader(reading);
    assessor = new Assessor(model, scoring);
    // A rehearsal on bursts of buzz, so that the browser has compiled the code before the learner is waiting.
    const buzz = new Float32Array(3 * 48000).map(
      (_, index) => (((index % 300) - 150) / 999) * Math.sin(index / 4000) ** 4,
    );
    await assessor.assess({ samples: buzz, rate: 48000 }, reader.read("妈")).catch(() => null);
    return {
      maxSeconds: assessor.tables.maxSeconds,
      aspects: assessor.tables.errorNames.slice(0, -1),
      decoding,
      homophones,
    };
  },

  /** @param {string} text @param {Corrections} corrections */
  read: async (text, corrections) => reader.read(text, corrections),

  /** For each syllable of each text, its initial, final and tone. @param {string[]} texts */
  async parts(texts) {
    const { inventory, tables } = assessor;
    const tokens = texts.map((text) => reader.read(text).flatMap(({ unit }) => unit?.token ?? []));
    return tokens.map((own) => own.map((token) => tables.parts[inventory.ids.get(token) ?? tables.blank] ?? []));
  },

  /** @param {Clip} clip @param {string} text @param {Corrections} corrections */
  assess: async (clip, text, corrections) => assessor.assess(clip, reader.read(text, corrections)),
};

/** @typedef {typeof calls} Calls */

self.onmessage = async (/** @type {MessageEvent<{name: keyof Calls, args: unknown[]}>} */ { data, ports: [reply] }) => {
  try {
    reply.postMessage({ result: await Reflect.apply(calls[data.name], null, data.args) });
  } catch (error) {
    reply.postMessage({ problem: explain(error) });
  }
};
