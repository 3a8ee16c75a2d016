// Gathers pieces of encoded rows into a dataset: in memory while they fit, and otherwise in a scratch file.

import { BlockWriter } from "./blocks.js";
import { HeldDataset, type Dataset } from "./dataset.js";
import { bytesOf, joinRows } from "./rows.js";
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

export class Collector {
  count = 0;
  #bytes = 0;
  readonly #pieces: Rows[] = [];
  #writer?: BlockWriter;

  constructor(private readonly space: Space) {}

  async add(piece: Rows): Promise<void> {
    const { memoryBytes, scratch } = this.space;
    this.count += piece.count;
    this.#bytes += bytesOf(piece);
    this.#pieces.push(piece);
    if (this.#bytes <= memoryBytes) return;
    this.#writer ??= new BlockWriter(scratch, streamingSizes(memoryBytes).blockBytes);
    for (const rows of this.#pieces.splice(0)) await this.#writer.add(rows);
  }

  /** There must have been a row. */
  async finish(): Promise<Dataset> {
    const { memoryBytes, scratch } = this.space;
    if (!this.#writer) return new HeldDataset(joinRows(this.#pieces.splice(0)));
    return new StreamedDataset(scratch, await this.#writer.finish(), streamingSizes(memoryBytes).windowBytes);
  }
}
