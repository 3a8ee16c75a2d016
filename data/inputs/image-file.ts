// Opens an image's file. Only a job that reads images loads this file and its library.

import { readFile } from "node:fs/promises";
import sharp, { type Metadata, type Sharp } from "sharp";
import { regularFileSize, rethrowWithPath } from "../../files/index.js";
import { CellError } from "../cells/cell.js";
import { limits } from "../limits.js";
import { tiffGain } from "./tiff.js";

// The library's cache would only hold memory, since each image is decoded once.
sharp.cache(false);

export interface ImageFile {
  readonly bytes: Uint8Array;
  /** For messages. */
  readonly name: string;
}

/** An image file whose header is sound. `broken` throws the CellError for a fault in the rest. */
export interface OpenImage {
  readonly image: Sharp;
  readonly header: Metadata;
  readonly broken: (error: Error) => never;
}

function refuseFile(column: number, cause: string): never {
  throw new CellError(column, "an image", `a file that cannot be read: ${cause.split("\n")[0]}`);
}

/** `file` is a path or bytes. Throws CellError. */
export async function loadImageFile(file: string | Uint8Array, column: number): Promise<ImageFile> {
  if (typeof file !== "string") return { bytes: file, name: `${file.length} bytes` };
  const refuse = ({ message }: Error): never => refuseFile(column, message);
  const size = await regularFileSize(file, "a file").catch(refuse);
  if (size > limits.imageBytes) throw new CellError(column, `at most ${limits.imageBytes} bytes`, `${size} in ${file}`);
  if (size === 0) throw new CellError(column, "an image", `an empty file, ${file}`);
  return { bytes: await readFile(file).catch(rethrowWithPath(file)).catch(refuse), name: file };
}

/** The image upright. Throws CellError. */
export async function openImage({ bytes, name }: ImageFile, column: number, ignoreIcc: boolean): Promise<OpenImage> {
  const broken = ({ message }: Error): never => refuseFile(column, `${name}: ${message}`);
  const gain = await Promise.resolve(bytes).then(tiffGain).catch(broken);
  // Cameras and editors write much that the decoder warns of and yet reads well.
  const image = sharp(bytes, { failOn: "error", autoOrient: true, limitInputPixels: false, ignoreIcc });
  const header = await image.metadata().catch(broken);
  if (header.width * header.height > limits.imagePixels) {
    const found = `${header.width} × ${header.height} in ${name}`;
    throw new CellError(column, `at most ${limits.imagePixels} pixels`, found);
  }
  if (gain !== 1) image.linear(gain, 0);
  return { image, header, broken };
}
