// Decodes and resizes a photo. Only a job that reads photos loads this file and its library.

import { readFile } from "node:fs/promises";
import sharp from "sharp";
import { regularFileSize, rethrowWithPath } from "../../files/index.js";
import { CellError } from "../cells/cell.js";
import { limits } from "../limits.js";
import { tiffGain } from "./tiff.js";

// No image is decoded twice.
sharp.cache(false);

const fits = { crop: "cover", pad: "contain", stretch: "fill" } as const;

function refuseFile(column: number, cause: string): never {
  throw new CellError(column, "an image", `a file that cannot be read: ${cause.split("\n")[0]}`);
}

async function readImageFile(path: string, column: number): Promise<Uint8Array> {
  const refuse = ({ message }: Error): never => refuseFile(column, message);
  const size = await regularFileSize(path, "a file").catch(refuse);
  if (size > limits.imageBytes) throw new CellError(column, `at most ${limits.imageBytes} bytes`, `${size} in ${path}`);
  if (size === 0) throw new CellError(column, "an image", `an empty file, ${path}`);
  return readFile(path).catch(rethrowWithPath(path)).catch(refuse);
}

/** The image upright and in sRGB, on white where it is transparent. `file` is a path or bytes. Throws CellError. */
export async function readPixels(
  file: string | Uint8Array,
  column: number,
  [channels, height, width]: readonly number[],
  fit: keyof typeof fits,
): Promise<Uint8Array> {
  const [bytes, name] =
    typeof file === "string" ? [await readImageFile(file, column), file] : [file, `${file.length} bytes`];
  const broken = ({ message }: Error): never => refuseFile(column, `${name}: ${message}`);

  const gain = await Promise.resolve(bytes).then(tiffGain).catch(broken);
  // Cameras and editors write much that the decoder warns of and yet reads well.
  const image = sharp(bytes, { failOn: "error", autoOrient: true, limitInputPixels: false });
  const header = await image.metadata().catch(broken);
  if (header.width * header.height > limits.imagePixels) {
    const found = `${header.width} × ${header.height} in ${name}`;
    throw new CellError(column, `at most ${limits.imagePixels} pixels`, found);
  }
  if (gain !== 1) image.linear(gain, 0);
  const interleaved = await image
    .flatten({ background: "white" })
    .resize(width, height, { fit: fits[fit], background: "black", fastShrinkOnLoad: false })
    .toColourspace(channels === 1 ? "b-w" : "srgb")
    .raw()
    .toBuffer()
    .catch(broken);

  const area = height * width;
  const planar = new Uint8Array(channels * area);
  for (let channel = 0; channel < channels; channel++) {
    for (let at = 0; at < area; at++) planar[channel * area + at] = interleaved[at * channels + channel];
  }
  return planar;
}
