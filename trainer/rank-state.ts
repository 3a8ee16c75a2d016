// The state in which trainers differ: residuals of a bf16 wire, and local weights and optimizers. It passes through
// trainer 0 on its way to and from a checkpoint, where `out.weight.residual.2` is trainer 2's.

import { range } from "../compute/index.js";
import type { TensorReader, TensorSource } from "../files/index.js";
import type { PlacedParameter } from "../optimizers/index.js";
import type { ProcessGroup, Vector } from "../pserver/index.js";
import { PIECE_SIZE } from "../rpc/index.js";
import { piecesOf, type Span } from "../util/index.js";
import { slotsIn } from "./model-state.js";
import type { Preparation } from "./preparation.js";

interface ParameterState {
  readonly parameter: PlacedParameter;
  readonly name: string;
  readonly vector: Vector;
  readonly pieces: readonly Span[];
}

export class RankState {
  readonly #parts: readonly ParameterState[];
  readonly #ranks: number[];
  /** The checkpoint has trainer 0's optimizer slots already, under their plain names. */
  readonly #slots: readonly string[];

  constructor(
    vectors: ReadonlyMap<string, Vector>,
    preparation: Preparation,
    private readonly group: ProcessGroup,
  ) {
    const { layout } = preparation.network;
    this.#ranks = range(preparation.job.cluster.trainers);
    this.#slots = slotsIn(preparation);
    this.#parts = [...vectors].flatMap(([name, vector]) =>
      layout.parameters.map((parameter) => ({ parameter, name, vector, pieces: [...piecesOf(parameter, PIECE_SIZE)] })),
    );
  }

  /** For trainer 0, while the others `send`. The tensors must be read in order. */
  gather(): TensorSource[] {
    const { group } = this;
    return this.#ranks.flatMap((rank) =>
      this.#parts
        .filter(({ name }) => rank > 0 || !this.#slots.includes(name))
        .map((part) => ({
          name: nameOf(part, rank),
          shape: part.parameter.shape,
          async *chunks() {
            for (const piece of part.pieces)
              yield await (rank > 0 ? group.recv(rank, piece.size) : part.vector.read(piece));
          },
        })),
    );
  }

  async send(): Promise<void> {
    for (const { vector, pieces } of this.#parts) {
      for (const piece of pieces) await this.group.send(0, await vector.read(piece));
    }
  }

  /** For trainer 0, while the others `receive`. Where `file` has nothing, a trainer starts as trainer 0 would. */
  async scatter(file?: TensorReader): Promise<void> {
    for (const rank of this.#ranks.toReversed()) {
      for (const part of this.#parts) {
        const name = nameOf(part, rank);
        for (const piece of part.pieces) {
          const values = file?.tensors.has(name)
            ? new Float32Array(await file.slice(name, "F32", piece.offset - part.parameter.offset, piece.size))
            : await part.vector.read(piece);
          if (rank > 0) await this.group.send(rank, values);
          else part.vector.write(piece.offset, values);
        }
      }
    }
  }

  async receive(): Promise<void> {
    for (const { vector, pieces } of this.#parts) {
      for (const piece of pieces) vector.write(piece.offset, await this.group.recv(0, piece.size));
    }
  }
}

const nameOf = ({ parameter, name }: ParameterState, rank: number): string => `${parameter.name}.${name}.${rank}`;
