// Reads IDX, the format of MNIST: a short header, then one big-endian array.

import { z } from "zod";
import { UsageError } from "../../files/index.js";
import type { ByteStream } from "../io/bytes.js";
import { type ArrayHeader, elementsOf, type ElementType, readArrays } from "./arrays.js";
import { filePerInputFields } from "./fields.js";
import type { Format } from "./format.js";
import type { Files } from "./index.js";

export const idxSchema = z.strictObject({
  format: z.literal("idx").describe("The binary arrays of MNIST, with a file for each input."),
  ...filePerInputFields,
});

export const readIdx: Format<unknown, Files> = (files, _options, wanted) =>
  readArrays(files, wanted, { noun: "an IDX file", readHeader });

/** The element types, by the third byte of the file. */
const elementTypes: Partial<Record<number, ElementType>> = {
  0x08: elementsOf(Uint8Array),
  0x09: elementsOf(Int8Array),
  0x0b: elementsOf(Int16Array),
  0x0c: elementsOf(Int32Array),
  0x0d: elementsOf(Float32Array),
  0x0e: elementsOf(Float64Array),
};

async function readHeader(stream: ByteStream): Promise<ArrayHeader> {
  const { path } = stream;
  const magic = await stream.read(4);
  if (!magic) throw new UsageError(`${path}: the file is empty, or too short for an IDX header`);
  const [, , typeCode, rank] = magic;
  const element = elementTypes[typeCode];
  if (magic.readUInt16BE() !== 0 || !element || rank === 0) {
    const advice = "if the file is gzipped, end its name in .gz";
    throw new UsageError(`${path}: expected an IDX header, found the bytes ${magic.toString("hex")}; ${advice}`);
  }
  const sizes = await stream.read(4 * rank);
  if (!sizes) throw new UsageError(`${path}: the IDX header is cut short`);
  const shape = Array.from({ length: rank }, (_, axis) => sizes.readUInt32BE(4 * axis));
  return { shape, element, isBigEndian: true };
}
