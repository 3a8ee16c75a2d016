// The Open Inference Protocol's datatypes, and their raw form: little-endian values with no padding.

import { UsageError } from "../../api/index.js";
import { bf16ToNumber, loadF16Codec } from "../../util/index.js";
import { quote } from "../errors.js";

export interface Tensor {
  readonly name: string;
  readonly datatype: Datatype;
  readonly shape: readonly number[];
  /** Flat and row-major. A 64-bit integer may be text, and an element of BYTES is text or a Buffer. */
  readonly values: readonly unknown[];
}

type RawReader = readonly [bytes: number, read: (raw: Buffer, at: number) => unknown];

const READERS = {
  BOOL: [1, (raw, at) => [false, true].at(raw[at]) ?? raw[at]],
  UINT8: [1, (raw, at) => raw[at]],
  UINT16: [2, (raw, at) => raw.readUInt16LE(at)],
  UINT32: [4, (raw, at) => raw.readUInt32LE(at)],
  UINT64: [8, (raw, at) => raw.readBigUInt64LE(at)],
  INT8: [1, (raw, at) => raw.readInt8(at)],
  INT16: [2, (raw, at) => raw.readInt16LE(at)],
  INT32: [4, (raw, at) => raw.readInt32LE(at)],
  INT64: [8, (raw, at) => raw.readBigInt64LE(at)],
  FP16: [2, (raw, at) => loadF16Codec().widen(raw.readUInt16LE(at))],
  BF16: [2, (raw, at) => bf16ToNumber(raw.readUInt16LE(at))],
  FP32: [4, (raw, at) => raw.readFloatLE(at)],
  FP64: [8, (raw, at) => raw.readDoubleLE(at)],
} satisfies Record<string, RawReader>;

export type Datatype = keyof typeof READERS | "BYTES";

/** What precedes each element of BYTES. */
const LENGTH_BYTES = 4;

export const inputError = (name: string, expected: string, found: string | number): UsageError =>
  new UsageError(`input ${quote(name)}: expected ${expected}, found ${found}`);

export function parseDatatype(name: string, given: unknown): Datatype {
  if (given === "BYTES" || (typeof given === "string" && Object.hasOwn(READERS, given))) return given as Datatype;
  throw inputError(name, `a datatype among ${Object.keys(READERS).join(", ")} and BYTES`, quote(given));
}

/** Refuses a value that is none of its integer or BOOL datatype's. JSON can hold any, and gRPC's fields have 32 bits or more. */
export function checkValues({ name, datatype, values }: Tensor): void {
  const check = (fits: (value: unknown) => boolean, expected: string): void => {
    const at = values.findIndex((value) => !fits(value));
    if (at >= 0) throw inputError(name, `${expected} for ${datatype}`, `${quote(values[at])} at index ${at}`);
  };
  if (datatype === "BOOL") check((value) => typeof value === "boolean" || value === 0 || value === 1, "true or false");
  if (datatype === "BYTES" || !datatype.includes("INT")) return;
  const count = 2 ** (8 * READERS[datatype][0]);
  const [first, end] = datatype.startsWith("U") ? [0, count] : [-count / 2, count / 2];
  check(
    (value) => {
      const integer = integerIn(value);
      return integer !== undefined && integer >= first && integer < end;
    },
    `whole numbers from ${BigInt(first)} to ${BigInt(end) - 1n}`,
  );
}

function integerIn(value: unknown): number | bigint | undefined {
  if (typeof value === "string") return /^-?\d{1,20}$/.test(value) ? BigInt(value) : undefined;
  return typeof value === "bigint" || Number.isInteger(value) ? (value as number | bigint) : undefined;
}

export function decodeRaw(name: string, datatype: Datatype, raw: Buffer): unknown[] {
  const values: unknown[] = [];
  if (datatype !== "BYTES") {
    const [bytes, read] = READERS[datatype];
    if (raw.length % bytes !== 0) throw inputError(name, `${bytes} bytes for each value`, `${raw.length} in all`);
    for (let at = 0; at < raw.length; at += bytes) values.push(read(raw, at));
    return values;
  }
  for (let at = 0; at < raw.length;) {
    const start = at + LENGTH_BYTES;
    at = start > raw.length ? Infinity : start + raw.readUInt32LE(at);
    if (at > raw.length) throw inputError(name, "each element after its length in 4 bytes", "one that is cut off");
    values.push(raw.subarray(start, at));
  }
  return values;
}

const OUTPUT_ARRAYS = { FP32: Float32Array, FP64: Float64Array, INT32: Int32Array };

/** For the datatypes of outputs: those above, and BYTES. */
export function encodeRaw({ datatype, values }: Tensor): Buffer {
  if (datatype !== "BYTES")
    return Buffer.from(new OUTPUT_ARRAYS[datatype as keyof typeof OUTPUT_ARRAYS](values as number[]).buffer);
  const texts = values as string[];
  const raw = Buffer.alloc(texts.reduce((sum, text) => sum + LENGTH_BYTES + Buffer.byteLength(text), 0));
  let at = 0;
  for (const text of texts) {
    const length = raw.write(text, at + LENGTH_BYTES);
    at = raw.writeUInt32LE(length, at) + length;
  }
  return raw;
}
