// Gathers pieces of encoded rows into a dataset: in memory while they fit, and otherwise in a scratch file.

import { BlockWriter } from "./blocks.js";
import { type Dataset, HeldDataset } from "./dataset.js";
import { Pile } from "./pile.js";
import { bytesOf, inSlices, joinRows, owned } from "./rows.js";
import type { Scratch } from "./scratch.js";
import type { Rows } from "./store.js";
import { StreamedDataset, streamingSizes } from "./streamed.js";

/** Where a dataset may lie. */
export interface Space {
  readonly memoryBytes: number;
  readonly scratch: Scratch;
}

/** Rows that are only scored are read in order, so they gain little from memory. */
export function forScoring({ memoryBytes, scratch }: Space): Space {
  return { memoryBytes: memoryBytes / 4, scratch };
}

/** Less than this is joined at the end, into arrays of just its size. */
const PILE_BYTES = 2 ** 23;
const SLICE_BYTES = 2 ** 20;

export class Collector {
  count = 0;
  #bytes = 0;
  readonly #pieces: Rows[] = [];
  #pile?: Pile;
  #writer?: BlockWriter;

  constructor(private readonly space: Space) {}

  async add(piece: Rows): Promise<void> {
    const { memoryBytes, scratch } = this.space;
    this.count += piece.count;
    this.#bytes += bytesOf(piece);
    const fits = this.#bytes <= memoryBytes;
    if (fits && this.#pile) return this.#pile.add(piece);
    this.#pieces.push(owned(piece));
    if (fits) {
      if (this.#bytes < PILE_BYTES) return;
      const rows = joinRows(this.#pieces.splice(0));
      return (this.#pile = new Pile(rows, memoryBytes)).add(rows);
    }
    if (this.#pile) this.#pieces.unshift(...inSlices(this.#pile.rows, SLICE_BYTES));
    this.#pile = undefined;
    this.#writer ??= new BlockWriter(scratch, streamingSizes(memoryBytes).blockBytes);
    for (const rows of this.#pieces.splice(0)) await this.#writer.add(rows);
  }

  /** There must have been a row. */
  async finish(): Promise<Dataset> {
    const { memoryBytes, scratch } = this.space;
    if (!this.#writer) return new HeldDataset(this.#pile?.rows ?? joinRows(this.#pieces.splice(0)));
    return new StreamedDataset(scratch, await this.#writer.finish(), streamingSizes(memoryBytes).windowBytes);
  }
}
