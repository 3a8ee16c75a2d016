// Gathers pieces of encoded rows into a dataset.

import { HeldDataset, type Dataset } from "./dataset.js";
import { bytesOf, joinRows } from "./rows.js";
import { checkHeldBytes, type Rows } from "./store.js";

export class Collector {
  count = 0;
  #bytes = 0;
  readonly #pieces: Rows[] = [];

  constructor(private readonly source: string) {}

  async add(piece: Rows): Promise<void> {
    this.count += piece.count;
    this.#bytes += bytesOf(piece);
    checkHeldBytes(this.source, this.count, Math.ceil(this.#bytes / this.count));
    this.#pieces.push(piece);
  }

  /** There must have been a row. */
  async finish(): Promise<Dataset> {
    return new HeldDataset(joinRows(this.#pieces.splice(0)));
  }
}
