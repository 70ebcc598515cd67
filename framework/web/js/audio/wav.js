// Two faults of WAV files that a browser takes at their word, and framework/data/decoding does not: sizes that were
// never updated (headers.py), and floats at the scale of integers (scale.py).

/** @import { DecodingTables } from "../types.js" */

const [FLOAT, EXTENSIBLE] = [3, 0xfffe];

/** Mends a WAV file in place, and leaves any other as it is. @param {ArrayBuffer} bytes @param {DecodingTables} tables */
export function mendWav(bytes, tables) {
  const view = new DataView(bytes);
  const text = (/** @type {number} */ at, length = 4) => new TextDecoder("latin1").decode(bytes.slice(at, at + length));
  if (text(0) !== "RIFF" || text(8) !== "WAVE") return;
  let floatBytes = 0;
  for (let at = 12; at + 8 <= bytes.byteLength; ) {
    const [name, start, size] = [text(at), at + 8, view.getUint32(at + 4, true)];
    const end = start + size + (size % 2);
    if (name === "fmt ") {
      const format = view.getUint16(view.getUint16(start, true) === EXTENSIBLE ? start + 24 : start, true);
      floatBytes = format === FLOAT ? view.getUint16(start + 14, true) / 8 : 0;
    } else if (name === "data") {
      const isMetadata =
        end + 8 > bytes.byteLength ||
        /^(ID3|TAG|APETAGEX)/.test(text(end, 8)) ||
        (/^[ -~]{4}$/.test(text(end)) && end + view.getUint32(end + 4, true) <= bytes.byteLength);
      if ((size === 0 || view.getUint32(4, true) + 8 < bytes.byteLength) && !isMetadata) {
        view.setUint32(4, bytes.byteLength - 8, true);
        view.setUint32(at + 4, bytes.byteLength - start, true);
      }
      const length = Math.min(view.getUint32(at + 4, true), bytes.byteLength - start);
      if (floatBytes === 4 || floatBytes === 8)
        rescale(bytes, start, Math.floor(length / floatBytes), floatBytes, tables);
      return;
    }
    at = end;
  }
}

/** @param {ArrayBuffer} bytes @param {number} start @param {number} count @param {number} floatBytes @param {DecodingTables} tables */
function rescale(bytes, start, count, floatBytes, { overload, overloadedShare, integerScales, headroom }) {
  const own = bytes.slice(start, start + count * floatBytes); // a copy, since floats must be aligned
  const samples = floatBytes === 4 ? new Float32Array(own) : new Float64Array(own);
  let [peak, overloaded, sounding] = [0, 0, 0];
  for (const sample of samples) {
    peak = Math.max(peak, Math.abs(sample));
    overloaded += Number(Math.abs(sample) > overload);
    sounding += Number(sample !== 0);
  }
  if (overloaded <= overloadedShare * sounding) return;
  const scale = integerScales.find((full) => peak <= headroom * full) ?? Math.max(...integerScales);
  for (let i = 0; i < count; i++) samples[i] /= scale;
  new Uint8Array(bytes).set(new Uint8Array(own), start);
}
