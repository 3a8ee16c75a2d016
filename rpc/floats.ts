// Tensors on the wire: raw f32 or 32-bit words, in pieces.

import { asFloats, copyInto } from "../util/index.js";
import { PreconditionError } from "./status.js";

/** The maximum elements in one message. Loopback throughput peaks near 1 MiB. */
export const PIECE_SIZE = 1 << 18;

export function toWords(bytes: Uint8Array): Uint32Array {
  if (bytes.length % 4 !== 0)
    throw new PreconditionError(`${bytes.length} bytes are not a whole number of f32 or words`);
  const aligned = bytes.byteOffset % 4 === 0 ? bytes : Buffer.allocUnsafeSlow(bytes.length);
  if (aligned !== bytes) copyInto(aligned, bytes);
  return new Uint32Array(aligned.buffer, aligned.byteOffset, aligned.length / 4);
}

export const toFloats = (bytes: Uint8Array): Float32Array => asFloats(toWords(bytes));
