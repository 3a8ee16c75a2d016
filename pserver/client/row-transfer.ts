// Moves a lookup's rows between the wire and the device. The training thread copies each byte at most once, and on a
// GPU it converts only rows of an odd size.

import {
  byBackend,
  ceilDiv,
  type HostDevice,
  type RawShader,
  type ShaderDevice,
  Variable,
} from "../../compute/index.js";
import type { TableLookup } from "../../optimizers/index.js";
import { asBytes, asFloats, scatterByIndex, sharedArray, type Span } from "../../util/index.js";
import { decodeInto, encodeRows, widthOfWire, Wire, type WireType } from "../wire.js";
import { compileNarrow, compileWiden, type Convert, halvesFor } from "./gpu-bf16.js";

/** Takes the rows of one pull. They may be used once `finish` has resolved. */
export interface Upload {
  /** Sets the rows from `first` on. */
  put(first: number, bytes: Uint8Array): void;
  /** Sets some rows once more. Each is `first` plus one of the `indices`. */
  correct(first: number, indices: Uint32Array, bytes: Uint8Array): void;
  finish(): Promise<void>;
}

/** Encodes some rows of a gradient. The bytes are in shared memory, and stay until the next slice runs. */
export type Download = (rows: Span) => Promise<Uint8Array>;

/** `count` is the number of the lookup's keys. */
export interface RowTransfer {
  upload(count: number, mayCorrect: boolean): Promise<Upload>;
  download(count: number): Promise<Download>;
}

class CpuRowTransfer implements RowTransfer {
  readonly #decoder: Wire;
  #encoded?: Uint16Array;

  constructor(
    private readonly device: HostDevice,
    private readonly lookup: TableLookup,
    private readonly wire: WireType,
  ) {
    this.#decoder = new Wire(wire);
  }

  async upload(): Promise<Upload> {
    const { wire } = this;
    const rows = asFloats(this.device.hostView(this.lookup.rows));
    const [, size] = this.lookup.rows.shape;
    return {
      put: (first, bytes) => decodeInto(wire, bytes, rows.subarray(first * size)),
      correct: (first, indices, bytes) =>
        scatterByIndex(this.#decoder.decode(bytes), size, indices, rows.subarray(first * size)),
      finish: async () => {},
    };
  }

  async download(): Promise<Download> {
    const gradient = asFloats(this.device.hostView(this.lookup.gradient!));
    const [, size] = this.lookup.rows.shape;
    const encoded = (this.#encoded ??= sharedArray(Uint16Array, this.wire === "f32" ? 0 : gradient.length));
    return async ({ offset, size: count }) =>
      encodeRows(this.wire, gradient.subarray(offset * size, (offset + count) * size), encoded.subarray(offset * size));
  }
}

const THREADS = 256;

class GpuRowTransfer implements RowTransfer {
  readonly #size: number;
  readonly #decoder: Wire;
  /** Takes the rows as they come, if they are bf16 and each is whole words. Otherwise they go to the lookup's, as f32. */
  readonly #halves?: Variable;
  /** The words of a row there. */
  readonly #words: number;
  /** The number of corrections, and then the row of each. */
  readonly #targets: Uint32Array;
  readonly #correct: RawShader;
  #widen?: Convert;
  readonly #packed: Variable;
  #narrow?: Convert;
  #hostGradient?: Uint8Array;

  constructor(
    private readonly device: ShaderDevice,
    private readonly lookup: TableLookup,
    private readonly wire: WireType,
  ) {
    const [capacity, size] = lookup.rows.shape;
    this.#size = size;
    this.#decoder = new Wire(wire);
    this.#halves = wire === "bf16" && size % 2 === 0 ? halvesFor(capacity * size) : undefined;
    const words = (this.#words = this.#halves ? size / 2 : size);
    this.#targets = new Uint32Array(1 + capacity);
    this.#packed = halvesFor(capacity * size);
    const [corrections, targets] = [capacity * words, 1 + capacity].map((length) => new Variable([length], "u32"));
    this.#correct = {
      threads: THREADS,
      reads: { corrections: "u32", targets: "u32" },
      writes: { rows: "u32" },
      variables: { corrections, targets, rows: this.#halves ?? lookup.rows },
      main: `let i = group * ${THREADS}u + thread;
        if (i / ${words}u < targets[0]) { rows[targets[1u + i / ${words}u] * ${words}u + i % ${words}u] = corrections[i]; }`,
    };
  }

  async upload(count: number, mayCorrect: boolean): Promise<Upload> {
    const { device, lookup } = this;
    const { variables } = this.#correct;
    const halves = this.#halves;
    const targets = this.#targets;
    const rowBytes = 4 * this.#words;
    if (halves) this.#widen ??= await compileWiden(device, halves, lookup.rows);
    if (mayCorrect) await device.allocate([variables.corrections, variables.targets]);
    const write = (to: Variable, row: number, bytes: Uint8Array): void =>
      device.write(to, halves ? bytes : asBytes(this.#decoder.decode(bytes)), row * rowBytes);
    let corrected = 0;
    return {
      put: (first, bytes) => write(variables.rows, first, bytes),
      correct(first, indices, bytes) {
        write(variables.corrections, corrected, bytes);
        for (let i = 0; i < indices.length; i++) targets[++corrected] = first + indices[i];
      },
      finish: async () => {
        if (corrected > 0) {
          targets[0] = corrected;
          device.write(variables.targets, targets.subarray(0, 1 + corrected));
          await device.dispatch(this.#correct, ceilDiv(corrected * this.#words, THREADS));
        }
        await this.#widen?.({ offset: 0, size: count * this.#size });
      },
    };
  }

  async download(count: number): Promise<Download> {
    const { device, lookup, wire } = this;
    const rowBytes = this.#size * widthOfWire(wire);
    const host = (this.#hostGradient ??= sharedArray(Uint8Array, 4 * ceilDiv(lookup.rows.shape[0] * rowBytes, 4)));
    if (wire === "bf16") this.#narrow ??= await compileNarrow(device, lookup.gradient!, this.#packed);
    await this.#narrow?.({ offset: 0, size: count * this.#size });
    const source = wire === "f32" ? lookup.gradient! : this.#packed;
    return async ({ offset, size }) => {
      const [start, end] = [offset, offset + size].map((row) => row * rowBytes);
      const first = Math.floor(start / 4);
      await device.readInto(source, first, new Float32Array(host.buffer, 4 * first, ceilDiv(end, 4) - first));
      return host.subarray(start, end);
    };
  }
}

export const createRowTransfer = byBackend<[TableLookup, WireType], RowTransfer>({
  cpu: (...args) => new CpuRowTransfer(...args),
  webgpu: (...args) => new GpuRowTransfer(...args),
});
