// Ogg Opus, decoded as libsndfile does for Python: by libopus, at the rate that the file was made from. A browser
// decodes it at 48 kHz through a filter that bends the top of the band, which moves a doubtful syllable's score a lot.

/** @import { Clip, DecodingTables } from "../types.js" */
import "../vendor/opus.js";
import { mix } from "./mix.js";
import { resample } from "./resample.js";

const FULL_RATE = 48000; // the file counts its samples at this rate
const RATES = /** @type {const} */ ([8000, 12000, 16000, 24000]);
const PAGE_HEADER = 27;
const BEGINS_STREAM = 2;

/** @param {ArrayBuffer} bytes */
export function isOggOpus(bytes) {
  return /^OggS.{24}OpusHead/s.test(new TextDecoder("latin1").decode(bytes.slice(0, 36)));
}

/**
 * The channels mixed, up to some seconds.
 * @param {ArrayBuffer} bytes @param {number} seconds @param {DecodingTables} tables @returns {Promise<Clip>}
 */
export async function decodeOpus(bytes, seconds, tables) {
  /** @type {Clip[]} */
  const links = []; // streams that follow one another, as in files that were joined
  for (let start = 0, left = seconds; start < bytes.byteLength && left > 0; ) {
    const { packets, end, next } = oggPackets(bytes, start);
    const link = await decodeLink(packets, end, Math.ceil(left), tables);
    links.push(link);
    [start, left] = [next, left - link.samples.length / link.rate];
  }
  const rate = Math.max(...links.map((link) => link.rate));
  const parts = links.map((link) => resample(link.samples, link.rate, rate));
  const samples = new Float32Array(parts.reduce((length, part) => length + part.length, 0));
  let filled = 0;
  for (const part of parts) {
    samples.set(part, filled);
    filled += part.length;
  }
  return { samples, rate };
}

/** @param {Uint8Array[]} packets @param {number} end @param {number} seconds @param {DecodingTables} tables @returns {Promise<Clip>} */
async function decodeLink(packets, end, seconds, tables) {
  const [head, _tags, ...sound] = packets;
  const fields = new DataView(head.buffer);
  const rate = RATES.find((own) => own >= fields.getUint32(12, true)) ?? FULL_RATE;
  const [channels, skipped] = [head[9], Math.floor((fields.getUint16(10, true) * rate) / FULL_RATE)];
  const gain = 10 ** (fields.getInt16(16, true) / 256 / 20);
  const mapping = head[18]
    ? { streamCount: head[19], coupledStreamCount: head[20], channelMappingTable: [...head.subarray(21)] }
    : {};

  const decoder = new window["opus-decoder"].OpusDecoder({ sampleRate: rate, channels, ...mapping });
  await decoder.ready;
  const samples = new Float32Array(Math.min(Math.floor((end * rate) / FULL_RATE), skipped + seconds * rate));
  let length = 0;
  for (const packet of sound) {
    if (length >= samples.length) break;
    const { channelData, samplesDecoded, errors } = decoder.decodeFrame(packet);
    if (errors.length) throw new Error(errors[0].message);
    const mixed = mix(channelData, tables);
    for (let i = 0; i < samplesDecoded; i++) samples[length + i] = gain * mixed[i];
    length += samplesDecoded;
  }
  decoder.free();
  return { samples: samples.slice(skipped, length), rate };
}

/**
 * The packets of the stream that begins at a byte, the sample at which it ends, and the byte where the next begins.
 * @param {ArrayBuffer} bytes @param {number} start
 */
function oggPackets(bytes, start) {
  const view = new DataView(bytes);
  const packets = [];
  let [pieces, end] = [/** @type {Uint8Array[]} */ ([]), 0];
  for (let page = start, at = 0; page < bytes.byteLength; page = at) {
    if (view.getUint32(page) !== view.getUint32(0)) break; // a tag after the last page
    if (view.getUint8(page + 5) & BEGINS_STREAM && packets.length > 1) return { packets, end, next: page };
    const isOurs = view.getUint32(page + 14) === view.getUint32(start + 14);
    const sizes = new Uint8Array(bytes, page + PAGE_HEADER, view.getUint8(page + PAGE_HEADER - 1));
    at = page + PAGE_HEADER + sizes.length;
    for (const size of sizes) {
      if (isOurs) pieces.push(new Uint8Array(bytes, at, size));
      at += size;
      if (!isOurs || size === 255) continue; // a full piece says that the packet goes on
      const packet = new Uint8Array(255 * (pieces.length - 1) + size);
      for (const [index, piece] of pieces.entries()) packet.set(piece, 255 * index);
      packets.push(packet);
      [pieces, end] = [[], Number(view.getBigInt64(page + 6, true))];
    }
  }
  return { packets, end, next: bytes.byteLength };
}
