// Moves dense gradients from a device to the wire, and weights back.

import { byBackend, type ShaderDevice, type Variable } from "../../compute/index.js";
import { type BlockVector, GRADIENT_BUCKET_SIZE, type HostView } from "../../optimizers/index.js";
import { PreconditionError } from "../../rpc/index.js";
import { asBytes, asFloats, inBackground, sharedArray, type Span, subarrayOf } from "../../util/index.js";
import type { Vector } from "../updater.js";
import { Wire, type WireType } from "../wire.js";
import { compileNarrow, compileWiden, type Convert, halvesFor } from "./gpu-bf16.js";

export interface DenseTransfer {
  /** The error-feedback residual, if the wire rounds. */
  readonly rankState: ReadonlyMap<string, Vector>;
  /** Encodes at most a bucket. The bytes are in shared memory, and stay until that span is downloaded again. */
  download(gradients: HostView, span: Span): Promise<Uint8Array>;
  /** Sets a piece of the weights. */
  upload(offset: number, bytes: Uint8Array): void;
}

/** Any conversion is the host's. */
class HostTransfer implements DenseTransfer {
  readonly rankState: ReadonlyMap<string, Vector>;
  readonly #wire: Wire;

  constructor(
    private readonly weights: BlockVector,
    size: number,
    wire: WireType,
  ) {
    this.#wire = new Wire(wire, size);
    this.rankState = this.#wire.rankState;
  }

  async download(gradients: HostView, span: Span): Promise<Uint8Array> {
    return this.#wire.encodeGradient(await gradients.download(span), span.offset);
  }

  upload(offset: number, bytes: Uint8Array): void {
    this.weights.write(offset, this.#wire.decode(bytes));
  }
}

/** One buffer of `halves` serves all transfers, since each queues its conversion and its copy with no other command between them. */
class GpuBf16Transfer implements DenseTransfer {
  readonly rankState: ReadonlyMap<string, Vector>;
  readonly #encoded: Uint8Array;
  /** For each arena of a vector of gradients. */
  readonly #narrows = new Map<BlockVector, Promise<Convert[]>>();

  static async create(device: ShaderDevice, weights: BlockVector, size: number): Promise<DenseTransfer> {
    const halves = halvesFor(Math.min(size, GRADIENT_BUCKET_SIZE));
    const widens: Convert[] = [];
    for (const { variable } of weights.arenas) widens.push(await compileWiden(device, halves, variable));
    return new GpuBf16Transfer(device, weights, size, await weights.zerosLike(), halves, widens);
  }

  private constructor(
    private readonly device: ShaderDevice,
    private readonly weights: BlockVector,
    size: number,
    private readonly residual: BlockVector,
    private readonly halves: Variable,
    /** For each arena of the weights. */
    private readonly widens: readonly Convert[],
  ) {
    this.rankState = new Map([["residual", residual]]);
    this.#encoded = sharedArray(Uint8Array, 2 * size);
  }

  async download({ vector }: HostView, span: Span): Promise<Uint8Array> {
    if (!this.#narrows.has(vector)) this.#narrows.set(vector, this.#compileNarrows(vector));
    const narrows = await this.#narrows.get(vector)!;
    const commands = vector
      .partsOf(span)
      .flatMap(([arena, part]) => [
        narrows[vector.arenas.indexOf(arena)]({ ...part, offset: part.offset - arena.offset }),
        this.device.readInto(this.halves, 0, asFloats(subarrayOf(this.#encoded, 2, part))),
      ]);
    await Promise.all(commands);
    return asBytes(subarrayOf(this.#encoded, 2, span));
  }

  upload(offset: number, bytes: Uint8Array): void {
    const { weights } = this;
    if (bytes.length % 4 !== 0 || bytes.length > 4 * this.halves.size)
      throw new PreconditionError("the bytes are no piece of bf16");
    for (const [arena, part] of weights.partsOf({ offset, size: bytes.length / 2 })) {
      this.device.write(this.halves, subarrayOf(bytes, 2, { ...part, offset: part.offset - offset }));
      // A failure of the device shows again in its next command.
      void inBackground(this.widens[weights.arenas.indexOf(arena)]({ ...part, offset: part.offset - arena.offset }));
    }
  }

  #compileNarrows({ arenas }: BlockVector): Promise<Convert[]> {
    const { device, halves, residual } = this;
    return Promise.all(
      arenas.map(({ variable }, i) => compileNarrow(device, variable, halves, residual.arenas[i].variable)),
    );
  }
}

/** `size` is that of the dense parameters on servers: all of the weights, or none. */
export const createDenseTransfer = byBackend<[BlockVector, number, WireType], DenseTransfer | Promise<DenseTransfer>>({
  cpu: (_device, ...args) => new HostTransfer(...args),
  webgpu: (device, weights, size, wire) =>
    wire === "bf16" && size > 0 ? GpuBf16Transfer.create(device, weights, size) : new HostTransfer(weights, size, wire),
});
