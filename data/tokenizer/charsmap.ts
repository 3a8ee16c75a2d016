// Reads SentencePiece's compiled rules of normalization: the size of a trie in bytes, that trie as a double array of
// 32-bit units, and the replacements, each ended by a zero. The trie leads from UTF-8 to the offset of a replacement.

import { isUtf8 } from "node:buffer";
import { UsageError } from "../../files/index.js";
import { limits } from "../limits.js";

export interface Rule {
  /** The bytes that it matches. */
  readonly length: number;
  readonly replacement: string;
}

/** Finds the shortest rule that matches the bytes from `start`, and ends by `end`. */
export type Charsmap = (bytes: Uint8Array, start: number, end: number) => Rule | undefined;

const UNIT_BYTES = 4;
const IS_VALUE = 1 << 31;
const HAS_VALUE = 1 << 8;
const HAS_LONG_OFFSET = 1 << 9;
const LABEL = 0xff;

/** A node's value is at this index, and its child for a byte at this index xor the byte. */
const baseOf = (units: Int32Array, node: number): number =>
  node ^ ((units[node] >>> 10) << (units[node] & HAS_LONG_OFFSET ? 8 : 0));

const refuse = (cause: string): UsageError => new UsageError(`normalizer.precompiled_charsmap: ${cause}`);

export const isContinuationByte = (byte: number): boolean => (byte & 0xc0) === 0x80;

function splitSections(base64: string): { units: Int32Array; texts: Buffer } {
  const bytes = Buffer.from(base64, "base64");
  // Node skips what is not base64.
  if (bytes.toString("base64").replace(/=+$/, "") !== base64.replace(/={1,2}$/, "")) throw refuse("expected base64");
  const size = bytes.length < UNIT_BYTES ? 0 : bytes.readUInt32LE(0);
  if (size === 0 || size % UNIT_BYTES !== 0) throw refuse("expected the size of a trie at its start");
  if (UNIT_BYTES + size > bytes.length)
    throw refuse(`expected a trie of ${size} bytes, found ${bytes.length - UNIT_BYTES}`);
  const texts = bytes.subarray(UNIT_BYTES + size);
  if (!isUtf8(texts)) throw refuse("expected replacements in UTF-8");
  const units = new Int32Array(size / UNIT_BYTES).map((_, i) => bytes.readInt32LE(UNIT_BYTES * (i + 1)));
  return { units, texts };
}

function readReplacement(texts: Buffer, offset: number): string {
  const end = texts.indexOf(0, offset);
  if (end < 0 || isContinuationByte(texts[offset])) throw refuse("a rule of its trie has no whole replacement");
  if (end - offset > limits.replacementBytes)
    throw refuse(`expected replacements of at most ${limits.replacementBytes} bytes, found ${end - offset}`);
  return texts.toString("utf8", offset, end);
}

/** Checks every node, so that no text can lead outside the arrays. Throws UsageError. */
export function readCharsmap(base64: string): Charsmap {
  const { units, texts } = splitSections(base64);
  const offsetAt = (base: number): number => units[base] & ~IS_VALUE;
  const replacements = new Map<number, string>();
  for (let node = 0; node < units.length; node++) {
    if (node > 0 && units[node] & IS_VALUE) continue;
    const base = baseOf(units, node);
    if ((base | LABEL) >= units.length) throw refuse("a node of its trie points outside the trie");
    if (units[node] & HAS_VALUE && !replacements.has(offsetAt(base)))
      replacements.set(offsetAt(base), readReplacement(texts, offsetAt(base)));
  }
  return (bytes, start, end) => {
    let base = baseOf(units, 0);
    for (let at = start; at < end && bytes[at] !== 0; at++) {
      const node = base ^ bytes[at];
      if ((units[node] & (IS_VALUE | LABEL)) !== bytes[at]) break;
      base = baseOf(units, node);
      if (units[node] & HAS_VALUE) return { length: at + 1 - start, replacement: replacements.get(offsetAt(base))! };
    }
    return undefined;
  };
}
