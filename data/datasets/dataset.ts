// A dataset: encoded rows that a trainer can take in any pass's order, wherever they lie.

import { crc32 } from "node:zlib";
import { Random, sumOf } from "../../compute/index.js";
import { longestIn } from "../../gradientmachine/index.js";
import { asBytes, copyInto, isShared } from "../../util/index.js";
import { rowOrder, sharedZerosLike } from "../rows.js";
import type { Rows, Values } from "../store.js";

/** The shuffle of one pass, or `undefined` for the order of the files. */
export type Order = { readonly seed: number; readonly pass: number } | undefined;

/** Some rows, as indices into rows that are in memory. */
export interface PickedRows {
  readonly source: Rows;
  readonly rows: Uint32Array;
}

export interface Dataset {
  readonly count: number;
  /** The most tokens in any sequence, or 0 if there is none. */
  readonly longest: number;
  /** With `count`, tells whether two datasets give the same rows in the same orders. */
  readonly checksum: number;
  /** The rows at the places `first` to `end` − 1 of an order. They are valid until the next call. */
  pick(order: Order, first: number, end: number): Promise<PickedRows>;
  /** All rows, in the order of the files. Each piece is valid until the next is asked for. */
  pieces(): AsyncIterable<Rows>;
  /**
   * Moves the inputs that are no sequences to shared memory, where `GatheringThreads` can read them, if a row of those
   * takes at least `bytes`. Returns whether it does.
   */
  shareIfRowsTake?(bytes: number): boolean;
  close(): Promise<void>;
}

export function isSameOrder(a: Order, b: Order): boolean {
  return a?.seed === b?.seed && a?.pass === b?.pass;
}

export function digestOf({ count, checksum }: Pick<Dataset, "count" | "checksum">): string {
  return `${count}-${checksum.toString(16).padStart(8, "0")}`;
}

/** A dataset in memory. An empty one still needs a row in `source`, which shows the sizes of the inputs. */
export class MemoryDataset implements Dataset {
  readonly longest: number;
  #checksum?: number;
  #latest?: { order: Order; rows: Uint32Array };

  constructor(
    readonly source: Rows,
    readonly count = source.count,
  ) {
    this.longest = longestIn(source);
  }

  get checksum(): number {
    const { values } = this.source;
    return (this.#checksum ??= Object.keys(values)
      .toSorted()
      .flatMap((name) =>
        "starts" in values[name] ? [name, values[name].starts, values[name].values] : [name, values[name]],
      )
      .reduce<number>((checksum, part) => crc32(part, checksum), 0));
  }

  async pick(order: Order, first: number, end: number): Promise<PickedRows> {
    if (!this.#latest || !isSameOrder(this.#latest.order, order))
      this.#latest = { order, rows: rowOrder(this.count, order && new Random(order.seed, "shuffle", order.pass)) };
    return { source: this.source, rows: this.#latest.rows.subarray(first, end) };
  }

  async *pieces(): AsyncGenerator<Rows> {
    if (this.count > 0) yield this.source;
  }

  shareIfRowsTake(bytes: number): boolean {
    const { values, count } = this.source;
    const inputs = Object.entries(values).filter((entry): entry is [string, Values] => !("starts" in entry[1]));
    if (sumOf(inputs.map(([, input]) => input.byteLength)) < bytes * count) return false;
    for (const [name, input] of inputs.filter(([, one]) => !isShared(one))) {
      values[name] = sharedZerosLike(input, input.length);
      copyInto(asBytes(values[name]), asBytes(input));
    }
    return true;
  }

  async close(): Promise<void> {}
}
