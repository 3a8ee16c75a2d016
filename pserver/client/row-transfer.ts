// Moves a lookup's rows between the wire and the device. The training thread copies each byte at most once, and on a
// GPU it converts none.

import {
  byBackend,
  ceilDiv,
  type HostDevice,
  type RawShader,
  type ShaderDevice,
  Variable,
} from "../../compute/index.js";
import { NONE } from "../../embedding/index.js";
import type { TableLookup } from "../../optimizers/index.js";
import { asFloats, scatterByIndex, sharedArray, type Span } from "../../util/index.js";
import { decodeRowsInto, encodeRows, widthOfWire, Wire, type WireType } from "../wire.js";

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
      put: (first, bytes) => decodeRowsInto(wire, bytes, rows.subarray(first * size)),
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
  readonly #rowBytes: number;
  /** What cannot be written straight to the rows: bf16, and corrections. Each piece starts on a word. */
  readonly #staged: Variable;
  /** For each row, the value of `#staged` at which it starts, or NONE. */
  readonly #sources: Variable;
  readonly #hostSources: Uint32Array;
  readonly #unstage: RawShader;
  readonly #packed: Variable;
  #pack?: RawShader;
  #hostGradient?: Uint8Array;

  constructor(
    private readonly device: ShaderDevice,
    private readonly lookup: TableLookup,
    private readonly wire: WireType,
  ) {
    const [capacity, size] = lookup.rows.shape;
    this.#size = size;
    this.#rowBytes = size * widthOfWire(wire);
    this.#staged = new Variable([capacity, size + (wire === "bf16" ? size % 2 : 0)], "u32");
    this.#sources = new Variable([capacity], "u32");
    this.#hostSources = new Uint32Array(capacity);
    this.#packed = new Variable([ceilDiv(capacity * size, 2)], "u32");
    this.#unstage = {
      threads: THREADS,
      reads: { staged: "u32", sources: "u32" },
      writes: { rows: "u32" },
      variables: { staged: this.#staged, sources: this.#sources, rows: lookup.rows },
      main: `let i = group * ${THREADS}u + thread;
        if (i >= ${capacity * size}u || sources[i / ${size}u] == ${NONE}u) { return; }
        let at = sources[i / ${size}u] + i % ${size}u;
        rows[i] = ${wire === "f32" ? "staged[at]" : "(staged[at / 2u] >> (at % 2u * 16u)) << 16u"};`,
    };
  }

  async upload(count: number, mayCorrect: boolean): Promise<Upload> {
    const { device, lookup, wire } = this;
    const size = this.#size;
    const isStaged = mayCorrect || wire !== "f32";
    if (isStaged) await device.allocate([this.#staged, this.#sources]);
    const sources = isStaged ? this.#hostSources.fill(NONE) : this.#hostSources;
    let usedBytes = 0;
    const stage = (bytes: Uint8Array, rowOf: (i: number) => number): void => {
      const start = usedBytes / widthOfWire(wire);
      device.write(this.#staged, bytes, usedBytes);
      usedBytes += 4 * ceilDiv(bytes.length, 4);
      for (let i = 0; i < bytes.length / this.#rowBytes; i++) sources[rowOf(i)] = start + i * size;
    };
    return {
      put: (first, bytes) =>
        wire === "f32" ? device.write(lookup.rows, bytes, first * this.#rowBytes) : stage(bytes, (i) => first + i),
      correct: (first, indices, bytes) => stage(bytes, (i) => first + indices[i]),
      finish: async () => {
        if (usedBytes === 0) return;
        device.write(this.#sources, sources);
        await device.dispatch(this.#unstage, ceilDiv(count * size, THREADS));
      },
    };
  }

  async download(count: number): Promise<Download> {
    const { device, lookup } = this;
    const host = (this.#hostGradient ??= sharedArray(
      Uint8Array,
      4 * ceilDiv(lookup.rows.shape[0] * this.#rowBytes, 4),
    ));
    const source = this.wire === "f32" ? lookup.gradient! : await this.#toBf16(count);
    return async ({ offset, size }) => {
      const [start, end] = [offset, offset + size].map((row) => row * this.#rowBytes);
      const first = Math.floor(start / 4);
      await device.readInto(source, first, new Float32Array(host.buffer, 4 * first, ceilDiv(end, 4) - first));
      return host.subarray(start, end);
    };
  }

  /** Rounds as `toBf16` does. */
  async #toBf16(count: number): Promise<Variable> {
    const gradient = this.lookup.gradient!;
    this.#pack ??= {
      threads: THREADS,
      reads: { gradient: "u32" },
      writes: { halves: "u32" },
      variables: { gradient, halves: this.#packed },
      functions: `fn rounded(i: u32) -> u32 {
        let bits = gradient[min(i, ${gradient.size - 1}u)];
        return select((bits + 0x7fffu + ((bits >> 16u) & 1u)) >> 16u, 0x7fc0u, (bits & 0x7fffffffu) > 0x7f800000u);
      }`,
      main: `let i = group * ${THREADS}u + thread;
        if (i < ${this.#packed.size}u) { halves[i] = rounded(2u * i) | (rounded(2u * i + 1u) << 16u); }`,
    };
    await this.device.allocate([this.#packed]);
    await this.device.dispatch(this.#pack, Math.max(1, ceilDiv(count * this.#size, 2 * THREADS)));
    return this.#packed;
  }
}

export const createRowTransfer = byBackend<[TableLookup, WireType], RowTransfer>({
  cpu: (...args) => new CpuRowTransfer(...args),
  webgpu: (...args) => new GpuRowTransfer(...args),
});
