// An uploaded file's samples, at the file's own rate.

/** @import { Clip, DecodingTables } from "../types.js" */
import { Problem } from "../problem.js";
import { mix } from "./mix.js";
import { decodeOpus, isOggOpus } from "./opus.js";
import { mendWav } from "./wav.js";

const MAX_BYTES = 100e6;
const USUAL_RATE = 48000; // and the only one of Opus in WebM

/** @param {Blob} file @param {number} maxSeconds @param {DecodingTables} tables @returns {Promise<Clip>} */
export async function decodeFile(file, maxSeconds, tables) {
  const tooLong = new Problem(`That recording is longer than ${maxSeconds} s. Score a few sentences at a time.`);
  if (file.size > MAX_BYTES) throw new Problem(`That file is larger than ${MAX_BYTES / 1e6} MB.`);
  // Before decoding, which would fill the memory with an hour of compressed speech.
  if ((await statedSeconds(file)) > maxSeconds + 1) throw tooLong;

  const bytes = await file.arrayBuffer();
  const decoding = isOggOpus(bytes) ? decodeOpus(bytes, maxSeconds + 1, tables) : decodeInBrowser(bytes, tables);
  const clip = await decoding.catch(() => {
    throw new Problem("That is not an audio file that this browser can read. Try WAV, MP3, M4A, FLAC or Ogg.");
  });
  if (clip.samples.length > maxSeconds * clip.rate) throw tooLong;
  return clip;
}

/** @param {ArrayBuffer} bytes @param {DecodingTables} tables @returns {Promise<Clip>} */
async function decodeInBrowser(bytes, tables) {
  mendWav(bytes, tables);
  const rate = nativeRate(bytes);
  const decoded = await new OfflineAudioContext(1, 1, rate).decodeAudioData(bytes);
  const channels = Array.from({ length: decoded.numberOfChannels }, (_, index) => decoded.getChannelData(index));
  return { samples: mix(channels, tables), rate };
}

/** Zero if the file does not say. @param {Blob} file @returns {Promise<number>} */
function statedSeconds(file) {
  const audio = Object.assign(new Audio(), { preload: "metadata", src: URL.createObjectURL(file) });
  return new Promise((resolve) => {
    audio.onloadedmetadata = audio.onerror = () => resolve(Number.isFinite(audio.duration) ? audio.duration : 0);
    setTimeout(resolve, 2000, 0); // phones may load nothing until it is played
  }).finally(() => URL.revokeObjectURL(audio.src));
}

/**
 * A browser resamples whatever it decodes to the rate that it is asked for, and never tells the file's own.
 * So that rate is read from the header.
 * @param {ArrayBuffer} bytes
 */
function nativeRate(bytes) {
  const view = new DataView(bytes);
  const text = new TextDecoder("latin1").decode(bytes);
  // An ID3 tag states its length in four bytes of seven bits.
  const start = text.startsWith("ID3") ? 10 + [6, 7, 8, 9].reduce((size, at) => size * 128 + view.getUint8(at), 0) : 0;
  const head = text.slice(start, start + 64);
  let rate = 0;
  if (head.startsWith("RIFF")) rate = view.getUint32(text.indexOf("fmt ") + 12, true);
  else if (head.startsWith("fLaC")) rate = view.getUint32(start + 18) >>> 12;
  else if (head.includes("\x01vorbis")) rate = view.getUint32(text.indexOf("\x01vorbis") + 12, true);
  else if (head.includes("ftyp") && text.includes("\0mp4a\0")) rate = view.getUint16(text.indexOf("\0mp4a\0") + 29);
  else if ((view.getUint16(start) & 0xffe6) === 0xffe2) {
    const [version, index] = [(view.getUint8(start + 1) >> 3) & 3, (view.getUint8(start + 2) >> 2) & 3];
    rate = [44100, 48000, 32000][index] / [4, 0, 2, 1][version]; // MP3
  }
  return rate >= 8000 && rate <= 96000 ? rate : USUAL_RATE;
}
