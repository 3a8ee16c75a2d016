// Values as the job's wire carries them: f32, or bf16.

import { PIECE_SIZE, PreconditionError, toFloats } from "../rpc/index.js";
import { asBytes, runVectorTask, sharedArray, toBf16, toBf16WithFeedback, type VectorTask } from "../util/index.js";
import type { Vector } from "./updater.js";

export const wires = ["f32", "bf16"] as const;
export type WireType = (typeof wires)[number];

export const widthOfWire = (type: WireType): number => (type === "bf16" ? 2 : 4);

const DECODINGS = { f32: { set: "copy", add: "add" }, bf16: { set: "widen", add: "addWidened" } } as const;

/** The task that sets the start of `into` to the values in `bytes`, or adds them to it. */
export function decoding(
  type: WireType,
  bytes: Uint8Array,
  into: Float32Array,
  how: "set" | "add" = "set",
): VectorTask {
  const count = bytes.length / widthOfWire(type);
  if (!Number.isInteger(count) || count > into.length) throw new PreconditionError(`the bytes are no piece of ${type}`);
  return { operation: DECODINGS[type][how], from: bytes, into: asBytes(into.subarray(0, count)) };
}

/** Fills the start of `into`. */
export const decodeInto = (type: WireType, bytes: Uint8Array, into: Float32Array): void =>
  runVectorTask(decoding(type, bytes, into));

/** A table's rows are rounded without error feedback, which would need a residual for each id on each trainer. */
export function encodeRows(type: WireType, values: Float32Array, buffer?: Uint16Array): Buffer {
  return asBytes(type === "bf16" ? toBf16(values, buffer ?? new Uint16Array(values.length)) : values);
}

/** A trainer's side of the wire, on the host. */
export class Wire {
  /** The bytes of a value. */
  readonly width: number;
  /** The error-feedback residual: what rounding has so far kept this trainer from sending. */
  readonly rankState = new Map<string, Vector>();
  readonly #residual: Float32Array;
  readonly #encoded: Uint16Array;
  readonly #decoded = new Float32Array(PIECE_SIZE);

  /** `size` is that of the gradients that this process sends. */
  constructor(
    readonly type: WireType,
    size = 0,
  ) {
    this.width = widthOfWire(type);
    const residual = (this.#residual = new Float32Array(type === "bf16" ? size : 0));
    this.#encoded = sharedArray(Uint16Array, residual.length);
    if (residual.length === 0) return;
    this.rankState.set("residual", {
      read: async (span) => residual.slice(span.offset, span.offset + span.size),
      write: (offset, values) => residual.set(values, offset),
    });
  }

  /** `values` start at `offset`. What rounding loses of them is added to the next gradient there, until which the result stays. */
  encodeGradient(values: Float32Array, offset: number): Buffer {
    if (this.type === "f32") return asBytes(values);
    const residual = this.#residual.subarray(offset, offset + values.length);
    return asBytes(toBf16WithFeedback(values, residual, this.#encoded.subarray(offset)));
  }

  /** Decodes at most a piece. The result is valid until the next call. */
  decode(bytes: Uint8Array): Float32Array {
    if (this.type === "f32") return toFloats(bytes);
    decodeInto(this.type, bytes, this.#decoded);
    return this.#decoded.subarray(0, bytes.length / this.width);
  }
}
