// Values as the job's wire carries them: f32, or bf16.

import { PIECE_SIZE, PreconditionError, toFloats } from "../rpc/index.js";
import { asBytes, copyInto, fromBf16, toBf16, toBf16WithFeedback } from "../util/index.js";
import type { Vector } from "./updater.js";

export const wires = ["f32", "bf16"] as const;
export type WireType = (typeof wires)[number];

export const widthOfWire = (type: WireType): number => (type === "bf16" ? 2 : 4);

/** A table's rows are rounded without error feedback, which would need a residual for each id on each trainer. */
export function encodeRows(type: WireType, values: Float32Array, buffer?: Uint16Array): Buffer {
  return asBytes(type === "bf16" ? toBf16(values, buffer ?? new Uint16Array(values.length)) : values);
}

/** Fills the start of `into`. */
export function decodeRowsInto(type: WireType, bytes: Uint8Array, into: Float32Array): void {
  if (type === "bf16") widen(bytes, into);
  else copyInto(asBytes(into), bytes);
}

function widen(bytes: Uint8Array, into: Float32Array): Float32Array {
  if (bytes.length % 2 !== 0) throw new PreconditionError(`${bytes.length} bytes are not a whole number of bf16`);
  const { buffer, byteOffset } = bytes.byteOffset % 2 === 0 ? bytes : new Uint8Array(bytes);
  return fromBf16(new Uint16Array(buffer, byteOffset, bytes.length / 2), into);
}

export class Wire {
  /** The bytes of a value. */
  readonly width: number;
  /** The error-feedback residual: what rounding has so far kept this trainer from sending. */
  readonly rankState = new Map<string, Vector>();
  readonly #residual: Float32Array;
  readonly #decoded = new Float32Array(PIECE_SIZE);

  /** `size` is that of the gradients that this process sends. */
  constructor(
    readonly type: WireType,
    size = 0,
  ) {
    this.width = widthOfWire(type);
    const residual = (this.#residual = new Float32Array(type === "bf16" ? size : 0));
    if (residual.length === 0) return;
    this.rankState.set("residual", {
      read: async (span) => residual.slice(span.offset, span.offset + span.size),
      write: (offset, values) => residual.set(values, offset),
    });
  }

  /** Memory in which to encode `count` values. */
  createBuffer(count: number): Uint16Array {
    return new Uint16Array(this.type === "bf16" ? count : 0);
  }

  encodeWeights(values: Float32Array, buffer: Uint16Array): Buffer {
    return asBytes(this.type === "bf16" ? toBf16(values, buffer) : values);
  }

  /** `values` start at `offset`. What rounding loses of them is added to the next gradient there. */
  encodeGradient(values: Float32Array, offset: number, buffer: Uint16Array): Buffer {
    if (this.type === "f32") return asBytes(values);
    return asBytes(toBf16WithFeedback(values, this.#residual.subarray(offset, offset + values.length), buffer));
  }

  /** Decodes at most a piece. The result is valid until the next call. */
  decode(bytes: Uint8Array): Float32Array {
    return this.type === "f32" ? toFloats(bytes) : this.decodeInto(bytes, this.#decoded);
  }

  /** Returns the part of `into` that it has filled. */
  decodeInto(bytes: Uint8Array, into: Float32Array): Float32Array {
    const count = bytes.length / this.width;
    if (!Number.isInteger(count) || count > into.length)
      throw new PreconditionError(`the bytes are no piece of ${this.type}`);
    decodeRowsInto(this.type, bytes, into);
    return into.subarray(0, count);
  }
}
