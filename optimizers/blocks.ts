// Dense parameters as one flat vector of blocks. A block belongs to one parameter and one server, and the cut depends
// on neither the device nor the number of servers, so sums taken block by block are the same on any of them.

import { assign, ceilDiv, labelled, product, reshape, slice, Variable } from "../compute/index.js";
import type { Assignment, Device, Shape, Tensor } from "../compute/index.js";
import { evenShare, joinArrays, overlap, piecesOf, type Span } from "../util/index.js";
import type { ParamOptions } from "./param-options.js";
import type { TableConfig } from "./tables/config.js";

export const BLOCK_SIZE = 1024;

/** A gradient leaves its device in buckets of this many values, while backward goes on. */
export const GRADIENT_BUCKET_SIZE = 1 << 20;

export interface ParameterShape {
  readonly name: string;
  readonly shape: Shape;
  readonly paramOptions?: ParamOptions;
}

export type PlacedParameter = ParameterShape & Span;

const wholeBlocks = (size: number): number => ceilDiv(size, BLOCK_SIZE) * BLOCK_SIZE;

/** Where each dense parameter lies. The rest of its last block is zeros, which no update rule moves. */
export class ParameterLayout {
  readonly parameters: readonly PlacedParameter[];
  readonly size: number = 0;

  constructor(
    parameters: readonly ParameterShape[],
    readonly tables: readonly TableConfig[] = [],
  ) {
    const placed: PlacedParameter[] = [];
    for (const { name, shape, paramOptions } of parameters) {
      placed.push({ name, shape, paramOptions, offset: this.size, size: product(shape) });
      this.size += wholeBlocks(product(shape));
    }
    this.parameters = placed;
  }

  get blocks(): number {
    return this.size / BLOCK_SIZE;
  }

  /** A gradient's norm is taken in this many parts: each block, and then each table. */
  get parts(): number {
    return this.blocks + this.tables.length;
  }

  /** The gradient's buckets, in the order in which backward finishes them: the last layer's first. */
  get buckets(): Span[] {
    return [...piecesOf({ offset: 0, size: this.size }, GRADIENT_BUCKET_SIZE)].reverse();
  }

  ownerOf(part: number): { name: string } {
    return this.tables[part - this.blocks] ?? this.parameters.findLast(({ offset }) => offset <= part * BLOCK_SIZE)!;
  }

  /** The blocks that one of `count` servers owns: an even share, which may be none. */
  shard(index: number, count: number): Span {
    const { offset, size } = evenShare({ offset: 0, size: this.blocks }, index, count);
    return { offset: offset * BLOCK_SIZE, size: size * BLOCK_SIZE };
  }
}

interface Arena extends Span {
  readonly variable: Variable;
}

/** A span of the flat vector on a device, in as few arenas as its limit on a buffer allows. */
export class BlockVector {
  private constructor(
    readonly device: Device,
    readonly arenas: readonly Arena[],
  ) {}

  /** No parameter's part of `span` is cut between arenas, so a layer can read it as one tensor. */
  static async allocate(device: Device, layout: ParameterLayout, span = layout.shard(0, 1)): Promise<BlockVector> {
    const groups: (Span & { largest: PlacedParameter })[] = [];
    for (const parameter of layout.parameters) {
      const part = overlap(span, { offset: parameter.offset, size: wholeBlocks(parameter.size) });
      if (part.size === 0) continue;
      const last = groups.at(-1);
      if (last && (last.size + part.size) * 4 <= device.maxBufferBytes) {
        const largest = parameter.size > last.largest.size ? parameter : last.largest;
        groups[groups.length - 1] = { offset: last.offset, size: last.size + part.size, largest };
      } else groups.push({ ...part, largest: parameter });
    }
    return BlockVector.#of(device, groups, (i) => `parameter ${groups[i].largest.name}`);
  }

  static async #of(device: Device, spans: readonly Span[], label: (i: number) => string): Promise<BlockVector> {
    const arenas = spans.map(({ offset, size }, i) => ({
      offset,
      size,
      variable: labelled(label(i), () => new Variable([size])),
    }));
    await device.allocate(arenas.map((arena) => arena.variable));
    return new BlockVector(device, arenas);
  }

  /** A vector of zeros with the same arenas. */
  zerosLike(): Promise<BlockVector> {
    return BlockVector.#of(this.device, this.arenas, (i) => this.arenas[i].variable.label);
  }

  view(parameter: PlacedParameter): Tensor {
    const { variable, offset } = this.#arenaOf(parameter);
    return reshape(slice(variable, 0, parameter.offset - offset, parameter.size), parameter.shape);
  }

  assign(parameter: PlacedParameter, value: Tensor): Assignment {
    const { variable, offset } = this.#arenaOf(parameter);
    return assign(variable, value, parameter.offset - offset);
  }

  write(offset: number, values: Float32Array): void {
    for (const [arena, part] of this.partsOf({ offset, size: values.length })) {
      const start = part.offset - offset;
      this.device.write(arena.variable, values.subarray(start, start + part.size), part.offset - arena.offset);
    }
  }

  async read(span: Span): Promise<Float32Array> {
    const reads = this.partsOf(span).map(([arena, part]) =>
      this.device.read(arena.variable, part.offset - arena.offset, part.size),
    );
    return joinArrays(await Promise.all(reads));
  }

  /** The arenas that hold some of `span`, each with that part. */
  partsOf(span: Span): (readonly [Arena, Span])[] {
    return this.arenas.map((arena) => [arena, overlap(arena, span)] as const).filter(([, part]) => part.size > 0);
  }

  #arenaOf({ offset }: Span): Arena {
    return this.arenas.findLast((arena) => arena.offset <= offset)!;
  }
}
