// Decodes and resizes a mask, whose pixels are numbers and not colours.

import { crc32 } from "node:zlib";
import { CellError } from "../cells/cell.js";
import { type ImageFile, loadImageFile, openImage } from "./image-file.js";
import { type Fit, resample } from "./resample.js";

const PNG_SIGNATURE = "89504e470d0a1a0a";
const BIT_DEPTH_AT = 24;
const COLOUR_TYPE_AT = 25;
const PALETTE_TYPE = 3;

/** A copy of a PNG whose palette has the grey i at index i, since the decoder gives only colours. */
function withGreyPalette(file: Uint8Array): Buffer {
  const png = Buffer.from(file);
  // A chunk is its data's length, its type, its data, and a checksum of those two.
  for (let at = PNG_SIGNATURE.length / 2; at + 12 <= png.length; at += 12 + png.readUInt32BE(at)) {
    const end = at + 8 + png.readUInt32BE(at);
    if (png.toString("latin1", at + 4, at + 8) !== "PLTE" || end + 4 > png.length) continue;
    for (let i = at + 8; i < end; i++) png[i] = Math.floor((i - at - 8) / 3);
    png.writeUInt32BE(crc32(png.subarray(at + 4, end)), end);
  }
  return png;
}

/** Each pixel's three samples, which are `step` times what the file stores. */
async function decodeSamples(
  { bytes, name }: ImageFile,
  column: number,
): Promise<{ samples: Uint8Array | Uint16Array; step: number; height: number; width: number }> {
  if (Buffer.from(bytes.subarray(0, 8)).toString("hex") !== PNG_SIGNATURE)
    throw new CellError(column, "a mask in a PNG file", `another format: ${name}`);
  const bits = bytes[BIT_DEPTH_AT];
  const hasPalette = bytes[COLOUR_TYPE_AT] === PALETTE_TYPE;
  const { image, broken } = await openImage({ bytes: hasPalette ? withGreyPalette(bytes) : bytes, name }, column, true);
  const { data, info } = await image
    .removeAlpha()
    .toColourspace(bits === 16 ? "rgb16" : "srgb")
    .raw({ depth: bits === 16 ? "ushort" : "uchar" })
    .toBuffer({ resolveWithObject: true })
    .catch(broken);
  const samples = bits === 16 ? new Uint16Array(data.buffer, data.byteOffset, data.length / 2) : data;
  return { samples, step: hasPalette || bits >= 8 ? 1 : 255 / (2 ** bits - 1), height: info.height, width: info.width };
}

/** The code of each pixel's grey level or palette index, resized to `size`. `file` is a path or bytes. Throws CellError. */
export async function readMask(
  file: string | Uint8Array,
  column: number,
  size: readonly number[],
  fit: Fit,
  codes: ReadonlyMap<number, number>,
): Promise<Uint8Array> {
  const loaded = await loadImageFile(file, column);
  const { samples, step, height, width } = await decodeSamples(loaded, column);
  const bytes = new Uint8Array(height * width);
  for (let at = 0; at < bytes.length; at++) {
    const sample = samples[3 * at];
    if (samples[3 * at + 1] !== sample || samples[3 * at + 2] !== sample)
      throw new CellError(column, "a mask of greys, or with a palette", `colours in ${loaded.name}`);
    const code = codes.get(sample / step);
    if (code === undefined)
      throw new CellError(
        column,
        "pixels that are class numbers, or are in the input's `values` or `ignore`",
        `${sample / step} in ${loaded.name}`,
      );
    bytes[at] = code;
  }
  return resample({ bytes, height, width, channels: 1 }, size, "nearest", fit);
}
