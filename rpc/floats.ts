// Tensors on the wire: raw f32, in pieces.

import { Refusal } from "./calls.js";

/** The most elements in one message. Loopback throughput peaks near 1 MiB. */
export const PIECE_SIZE = 1 << 18;

export function toBytes(values: Float32Array): Buffer {
  return Buffer.from(values.buffer, values.byteOffset, values.byteLength);
}

export function toFloats(bytes: Uint8Array): Float32Array {
  if (bytes.length % 4 !== 0) throw new Refusal(`${bytes.length} bytes are not a whole number of f32`);
  const aligned = bytes.byteOffset % 4 === 0 ? bytes : new Uint8Array(bytes);
  return new Float32Array(aligned.buffer, aligned.byteOffset, aligned.length / 4);
}
