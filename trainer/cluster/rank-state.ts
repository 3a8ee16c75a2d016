// The state in which trainers differ: residuals of a bf16 wire, and local weights and optimizers. It passes through
// trainer 0 on its way to and from a checkpoint, where `out.weight.residual.2` is trainer 2's.

import { range } from "../../compute/index.js";
import type { TensorReader, TensorSource } from "../../files/index.js";
import { type ParameterLayout, piecesOf, type PlacedParameter, type Span } from "../../optimizers/index.js";
import type { ProcessGroup, Vector } from "../../pserver/index.js";
import { PIECE_SIZE } from "../../rpc/index.js";

interface Part {
  readonly parameter: PlacedParameter;
  readonly name: string;
  readonly vector: Vector;
  readonly pieces: readonly Span[];
}

export class OwnState {
  readonly #parts: readonly Part[];

  /** The checkpoint has trainer 0's `slots` already, under their plain names. */
  constructor(
    vectors: ReadonlyMap<string, Vector>,
    layout: ParameterLayout,
    private readonly group: ProcessGroup,
    private readonly trainers: number,
    private readonly slots: readonly string[],
  ) {
    this.#parts = [...vectors].flatMap(([name, vector]) =>
      layout.parameters.map((parameter) => ({ parameter, name, vector, pieces: [...piecesOf(parameter, PIECE_SIZE)] })),
    );
  }

  /** For trainer 0, while the others `give`. They must be read in order. */
  get tensors(): TensorSource[] {
    const { group } = this;
    return range(this.trainers).flatMap((rank) =>
      this.#parts
        .filter(({ name }) => rank > 0 || !this.slots.includes(name))
        .map((part) => ({
          name: nameOf(part, rank),
          shape: part.parameter.shape,
          async *chunks() {
            for (const piece of part.pieces)
              yield await (rank > 0 ? group.take(rank, piece.size) : part.vector.read(piece));
          },
        })),
    );
  }

  async give(): Promise<void> {
    for (const { vector, pieces } of this.#parts) {
      for (const piece of pieces) await this.group.hand(0, await vector.read(piece));
    }
  }

  /** For trainer 0, while the others `receive`. Where `file` has nothing, a trainer starts as trainer 0 would. */
  async deal(file?: TensorReader): Promise<void> {
    for (const rank of range(this.trainers).reverse()) {
      for (const part of this.#parts) {
        const name = nameOf(part, rank);
        for (const piece of part.pieces) {
          const values = file?.tensors.has(name)
            ? new Float32Array(await file.slice(name, "F32", piece.offset - part.parameter.offset, piece.size))
            : await part.vector.read(piece);
          if (rank > 0) await this.group.hand(rank, values);
          else part.vector.write(piece.offset, values);
        }
      }
    }
  }

  async receive(): Promise<void> {
    for (const { vector, pieces } of this.#parts) {
      for (const piece of pieces) vector.write(piece.offset, await this.group.take(0, piece.size));
    }
  }
}

const nameOf = ({ parameter, name }: Part, rank: number): string => `${parameter.name}.${name}.${rank}`;
