// Reads what a TIFF file says of its samples. The decoder takes them all for full-range colours and alpha.

import { asBytes } from "../../util/index.js";

const tags = {
  bitsPerSample: 258,
  photometric: 262,
  samplesPerPixel: 277,
  maxSampleValue: 281,
  extraSamples: 338,
  sampleFormat: 339,
  sMaxSampleValue: 341,
} as const;

/** The bytes of BYTE, SHORT and LONG, by their codes. */
const integerBytes: Partial<Record<number, number>> = { 1: 1, 3: 2, 4: 4 };

/** The bands of colour, by photometric interpretation: grey either way round, a palette and CMYK. Others have 3. */
const colourBands: Partial<Record<number, number>> = { 0: 1, 1: 1, 3: 1, 5: 4 };

const BLACK_IS_ZERO = 1;
const RGB = 2;
const BIG_TIFF = 43;

/**
 * The factor that scales the samples to their type's range, which is 1 for any file that is not TIFF. Throws if
 * nothing says which values are black and white.
 */
export function tiffGain(bytes: Uint8Array): number {
  const fields = readFields(bytes);
  if (!fields) return 1;

  const bits = fields.get(tags.bitsPerSample) ?? 1;
  const format = fields.get(tags.sampleFormat) ?? 1;
  // Format 4 is "undefined", which readers take for unsigned.
  const kind = format === 1 || format === 4 ? "unsigned" : format === 2 ? "signed" : "floating-point";
  if (kind !== "unsigned" || ![1, 2, 4, 8, 16].includes(bits)) {
    throw new Error(`the TIFF's samples are ${bits}-bit ${kind} numbers; scale them to 8 or 16 unsigned bits`);
  }

  const photometric = fields.get(tags.photometric) ?? BLACK_IS_ZERO;
  const bands = fields.get(tags.samplesPerPixel) ?? 1;
  const extraBands = bands - (colourBands[photometric] ?? 3);
  if (extraBands > ([1, 2].includes(fields.get(tags.extraSamples) ?? 0) ? 1 : 0)) {
    throw new Error(`the TIFF has ${bands} bands, not all of them colour or alpha; save only the bands to be seen`);
  }

  // Some writers put the picture's brightest value here, so only the largest value of fewer bits counts.
  const usedBits = Math.log2((fields.get(tags.maxSampleValue) ?? fields.get(tags.sMaxSampleValue) ?? 0) + 1);
  if (bits !== 16 || !Number.isInteger(usedBits) || usedBits < 8 || usedBits >= 16) return 1;
  if (extraBands > 0 || (photometric !== BLACK_IS_ZERO && photometric !== RGB)) {
    throw new Error(`the TIFF uses ${usedBits} of its 16 bits, and is not plain grey or RGB; scale it to all 16`);
  }
  return (2 ** 16 - 1) / (2 ** usedBits - 1);
}

/** The first value of each of `tags` in the first image. A broken directory is left for the decoder to refuse. */
function readFields(bytes: Uint8Array): Map<number, number> | undefined {
  const file = asBytes(bytes);
  const magic = file.toString("latin1", 0, 4);
  if (!["II*\0", "MM\0*", "II+\0", "MM\0+"].includes(magic)) return undefined;
  const isLittle = magic[0] === "I";
  const read = (at: number, size: number): number => {
    if (size === 8) return Number(isLittle ? file.readBigUInt64LE(at) : file.readBigUInt64BE(at));
    return isLittle ? file.readUIntLE(at, size) : file.readUIntBE(at, size);
  };

  try {
    const word = read(2, 2) === BIG_TIFF ? 8 : 4;
    const directory = read(word, word);
    const countBytes = word === 8 ? 8 : 2;
    const fields = new Map<number, number>();
    for (let index = 0; index < Math.min(read(directory, countBytes), 2 ** 16); index++) {
      // A field is a tag, a type, a count, and its values or their offset.
      const field = directory + countBytes + index * (4 + 2 * word);
      const size = integerBytes[read(field + 2, 2)];
      const count = read(field + 4, word);
      if (!size || count === 0 || !Object.values<number>(tags).includes(read(field, 2))) continue;
      const values = field + 4 + word;
      fields.set(read(field, 2), read(count * size <= word ? values : read(values, word), size));
    }
    return fields;
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}
