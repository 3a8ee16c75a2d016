// The head of a safetensors file: a 64-bit length, then JSON that gives each tensor's type, shape and place in the data.
import { isAscii, transcode } from "node:buffer";
import type { FileHandle } from "node:fs/promises";
import { z } from "zod";
import { formatShape } from "../util/index.js";
import { UsageError } from "./errors.js";
import { describeExcess, exceededLimit, type JsonLimits } from "./json-size.js";
import { refuseOnnx } from "./onnx-signature.js";
import { readExactly } from "./read.js";

const LENGTH_BYTES = 8;
/** The format's own limit. */
const MAX_HEADER_BYTES = 100_000_000;
/** More than the checkpoint of a job with the most layers holds. */
const MAX_TENSORS = 2 ** 17;
/** The header and its metadata are objects, and so is each tensor, which has three keys and two lists. */
const JSON_LIMITS: JsonLimits = {
  depth: 32,
  objects: MAX_TENSORS + 2,
  lists: 4 * MAX_TENSORS,
  keys: 8 * MAX_TENSORS,
  values: 16 * MAX_TENSORS,
};

const METADATA = "__metadata__";
const CHECKSUM = "scull.crc32";
/** Our headers all start alike, so the checksum has a fixed offset. The checksum is computed with zeros there. */
const OPENING = `{"${METADATA}":{"${CHECKSUM}":"`;
export const CHECKSUM_OFFSET = LENGTH_BYTES + OPENING.length;
export const formatChecksum = (crc: number): string => crc.toString(16).padStart(8, "0");

// prettier-ignore
const BITS = {
  F4: 4, F6_E2M3: 6, F6_E3M2: 6, BOOL: 8, U8: 8, I8: 8, F8_E4M3: 8, F8_E5M2: 8, F8_E8M0: 8,
  U16: 16, I16: 16, F16: 16, BF16: 16, U32: 32, I32: 32, F32: 32, U64: 64, I64: 64, F64: 64, C64: 64,
};

export type Dtype = keyof typeof BITS;

const count = z.int().nonnegative();
const entrySchema = z.object({
  dtype: z.enum(Object.keys(BITS) as Dtype[]),
  shape: z.array(count),
  data_offsets: z.tuple([count, count]),
});
const metadataSchema = z.record(z.string(), z.string()).nullish();

export interface Header {
  metadata: Record<string, string>;
  checksum: string | undefined;
  /** The size of the whole file, and the offset of its data. */
  size: number;
  dataStart: number;
  /** The tensors, in the order of their data. Offsets count bytes from `dataStart`. */
  entries: Map<string, { dtype: Dtype; shape: number[]; start: number; end: number }>;
}

export const elementCount = (shape: readonly number[]): number => shape.reduce((a, b) => a * b, 1);

export interface TensorType {
  readonly name: string;
  readonly shape: readonly number[];
  /** By default, F32. */
  readonly dtype?: Dtype;
}

export const bytesPerElement = ({ dtype = "F32" }: { dtype?: Dtype }): number => BITS[dtype] / 8;
export const byteCount = (tensor: TensorType): number => elementCount(tensor.shape) * bytesPerElement(tensor);

/** All that comes before the data of these tensors, padded to a multiple of 8 bytes. */
export function encodeHeader(tensors: readonly TensorType[], metadata: Record<string, string>): Buffer {
  if (Object.hasOwn(metadata, CHECKSUM)) throw new Error(`the metadata key "${CHECKSUM}" is reserved`);
  if (tensors.length > MAX_TENSORS) throw new UsageError(`a file holds at most ${MAX_TENSORS} tensors`);
  const member = (key: string, value: unknown): string => `,${JSON.stringify(key)}:${JSON.stringify(value)}`;
  let json = `${OPENING}${formatChecksum(0)}"`;
  for (const [key, value] of Object.entries(metadata)) json += member(key, value);
  json += "}";
  const taken = new Set([METADATA]);
  let offset = 0;
  for (const { name, shape, dtype = "F32" } of tensors) {
    if (taken.has(name)) throw new Error(`the tensor name "${name}" is already taken`);
    taken.add(name);
    const end = offset + byteCount({ name, shape, dtype });
    json += member(name, { dtype, shape, data_offsets: [offset, end] });
    offset = end;
  }
  json += "}";

  const length = Math.ceil(Buffer.byteLength(json) / 8) * 8;
  if (length > MAX_HEADER_BYTES) throw new Error(`a header of ${length} bytes exceeds ${MAX_HEADER_BYTES}`);
  const head = Buffer.alloc(LENGTH_BYTES + length, " ");
  head.writeBigUInt64LE(BigInt(length));
  head.write(json, LENGTH_BYTES);
  return head;
}

export const invalidFileLabel = (file: string): string => `${file}: not a valid safetensors file`;
const malformed = (file: string, reason: string): UsageError => new UsageError(`${invalidFileLabel(file)}: ${reason}`);

/** Reads the header of the open `file`, and checks that its tensors fill the data after it exactly. */
export async function readHeader(file: string, handle: FileHandle): Promise<Header> {
  // Measured through the handle, since a writer may have replaced the file in the meantime.
  const { size } = await handle.stat();
  const length = Number((await readExactly(handle, 0, LENGTH_BYTES, invalidFileLabel(file))).readBigUInt64LE());
  // A length this large means another kind of file. The error omits it, since it would reveal that file's first bytes.
  if (length >= 2 ** 32) {
    await refuseOnnx(file);
    throw malformed(file, "it does not start with the length of a header");
  }
  if (length > MAX_HEADER_BYTES)
    throw malformed(file, `it claims a header of ${length} bytes, and the limit is ${MAX_HEADER_BYTES}`);
  const json = await readExactly(handle, LENGTH_BYTES, length, invalidFileLabel(file));
  const dataStart = LENGTH_BYTES + length;
  const dataBytes = size - dataStart;

  const check = <T>(schema: z.ZodType<T>, name: string, value: unknown): T => {
    const { data, error } = schema.safeParse(value);
    if (error) throw malformed(file, `${[name, ...error.issues[0].path].join(": ")}: ${error.issues[0].message}`);
    return data;
  };
  const { [METADATA]: rawMetadata, ...tensors } = parseObject(file, json);
  const { [CHECKSUM]: checksum, ...metadata } = check(metadataSchema, METADATA, rawMetadata) ?? {};

  const entries = Object.entries(tensors).map(([name, value]) => {
    const { dtype, shape, data_offsets } = check(entrySchema, name, value);
    const [start, end] = data_offsets;
    const bytes = (elementCount(shape) * BITS[dtype]) / 8;
    if (end - start !== bytes) {
      throw malformed(file, `${name}: ${dtype} ${formatShape(shape)} takes ${bytes} bytes, but it has ${end - start}`);
    }
    return [name, { dtype, shape, start, end }] as const;
  });
  entries.sort(([, a], [, b]) => a.start - b.start || a.end - b.end);

  let offset = 0;
  for (const [name, { start, end }] of entries) {
    if (start !== offset) throw malformed(file, `${name}: expected its data at byte ${offset}, found it at ${start}`);
    offset = end;
  }
  const [cut] = entries.find(([, { end }]) => end > dataBytes) ?? [];
  if (cut !== undefined) throw malformed(file, `${cut}: it is cut short, with ${dataBytes} of ${offset} bytes of data`);
  if (offset < dataBytes) throw malformed(file, `${dataBytes - offset} bytes follow the last tensor`);
  return { metadata, checksum, size, dataStart, entries: new Map(entries) };
}

function parseObject(file: string, json: Buffer): Record<string, unknown> {
  const limit = exceededLimit(json, JSON_LIMITS);
  if (limit === "objects") throw new UsageError(`${file}: expected at most ${MAX_TENSORS} tensors, found more`);
  if (limit) throw malformed(file, `its header has ${describeExcess(limit, JSON_LIMITS)}`);
  try {
    // Node keeps a long string outside the heap in these two encodings, but not from UTF-8.
    const text = isAscii(json) ? json.toString("latin1") : transcode(json, "utf8", "utf16le").toString("utf16le");
    if (text.trimStart().startsWith("{")) return JSON.parse(text) as Record<string, unknown>;
  } catch {
    // Reported below.
  }
  throw malformed(file, "its header is not a JSON object");
}
