// The distinct ids of one input in a batch, which are all that a sparse table is asked for.

import type { TableLookup } from "../optimizers/index.js";
import { type Batch, type InputSpec, withoutTokenTypes } from "./batch.js";
import { allocateNumbering, type KeyCounts, type Numbering, type NumberingTask, numberIds } from "./numbering.js";
import type { NumberingThread } from "./numbering-thread.js";

/** For each column, how many ids were read outside training, and how many of those had no row. */
export type UnknownCounts = Map<string, { seen: number; unknown: number }>;

interface IdsShape {
  readonly spec: InputSpec;
  /** A batch has at most this many ids: `width` in each row or token, which belong to the `columns` in turn. */
  readonly ids: number;
  readonly width: number;
  readonly columns: readonly string[];
  readonly isWide: boolean;
  /** The capacity of the lookups' tables, if they are hash tables. It decides which shard has a key. */
  readonly capacity?: number;
}

interface Selected extends Numbering, Pick<KeyCounts, "recurring"> {
  /** The batch's ids, repeats and all. */
  readonly count: number;
}

/** The most batches that may be prepared at a time, the one in use included. */
export const MAX_PREPARED = 3;

export class DistinctIds {
  readonly lookups: TableLookup[] = [];
  /** The numbering of the current batch. */
  selected!: Selected;
  /** Prepared batches take these in turn. */
  readonly #arrays: Numbering[] = [];
  #turn = 0;
  #last?: Selected;
  readonly #prepared = new WeakMap<Batch, Selected>();

  constructor(
    readonly input: string,
    private readonly shape: IdsShape,
  ) {}

  /**
   * Numbers a batch's ids before it is selected, and returns its lookups. If its rows are `pulledEarly`, the keys that the
   * last batch of this padded length had too are set apart.
   */
  async prepare(batch: Batch, shards: number, thread: NumberingThread, pulledEarly: boolean): Promise<TableLookup[]> {
    this.#turn = (this.#turn + 1) % MAX_PREPARED;
    const task = {
      ...this.#taskFor(batch, shards, this.#turn),
      earlierKeys: pulledEarly ? this.#last?.keys : undefined,
    };
    const { keys, counts, recurring } = (this.#last = resultOf(task, await thread.number(task)));
    this.#prepared.set(batch, this.#last);
    return this.lookups.map((lookup) => ({ ...lookup, keys, counts, recurring }));
  }

  /** Gives the lookups the batch's distinct ids, ordered by which of `shards` has them. */
  select(batch: Batch, shards: number): void {
    const task = this.#prepared.has(batch) ? undefined : this.#taskFor(batch, shards, 0);
    this.selected = task ? resultOf(task, numberIds(task)) : this.#prepared.get(batch)!;
    const { keys, counts, recurring } = this.selected;
    for (const lookup of this.lookups) Object.assign(lookup, { keys, counts, recurring });
  }

  /** The indices, among the batch's ids, of those that have no row. `found` says which of the distinct ids have one. */
  unknownIndices(found: Uint8Array): number[] {
    const { numbers, count } = this.selected;
    const indices: number[] = [];
    for (let i = 0; i < count; i++) if (!found[numbers[i]]) indices.push(i);
    return indices;
  }

  /** Counts each column's ids, and those that have no row. */
  tally(found: Uint8Array, into: UnknownCounts): void {
    const { numbers, count } = this.selected;
    const counts = this.shape.columns.map(
      (column) => into.get(column) ?? into.set(column, { seen: 0, unknown: 0 }).get(column)!,
    );
    for (let i = 0; i < count; i++) {
      const tally = counts[i % counts.length];
      tally.seen++;
      tally.unknown += 1 - found[numbers[i]];
    }
  }

  #taskFor({ values, rows }: Batch, shards: number, turn: number): NumberingTask {
    const { spec, width, isWide, capacity } = this.shape;
    const from = withoutTokenTypes(spec, values[this.input], rows);
    const [all, count] = "starts" in from ? [from.values, from.starts[rows]] : [from, rows * width];
    const ids = (all as Uint32Array).subarray(0, isWide ? 2 * count : count);
    return { ids, isWide, capacity, shards, into: (this.#arrays[turn] ??= allocateNumbering(this.shape.ids)) };
  }
}

const resultOf = ({ ids, isWide, into }: NumberingTask, { distinct, recurring }: KeyCounts): Selected => ({
  ...into,
  recurring,
  keys: into.keys.subarray(0, 2 * distinct),
  counts: into.counts.subarray(0, distinct),
  count: isWide ? ids.length / 2 : ids.length,
});
