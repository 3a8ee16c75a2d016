// Gathers the rows of a trainer's slices. With tables on servers, it also pulls each slice's rows of those while the
// slice before is pushed and applied.

import { setImmediate } from "node:timers/promises";
import type { Position } from "../checkpoint/index.js";
import { BatchBuffer, type Rows } from "../data/index.js";
import { type Batch, NumberingThread, type TrainingStep } from "../gradientmachine/index.js";
import { plateauPatienceOf } from "../job/index.js";
import { subarrayOf, type TableLookup } from "../optimizers/index.js";
import type { Tables } from "../pserver/index.js";
import { inBackground } from "../util/index.js";
import type { BatchCut, DataPlan } from "./pass-plan.js";
import type { Replica } from "./process.js";

export interface Slice {
  /** Its number among the slices of all trainers, and its first row's in the whole batch. */
  readonly slice: number;
  readonly firstRow: number;
  /** They are valid until the next slice is asked for. */
  readonly rows: Batch;
  /** Whether its lookups have their rows already. */
  readonly isPulled?: boolean;
}

export interface LoadedBatch<Slices = Iterable<Slice> | AsyncIterable<Slice>> {
  /** The rows of all trainers. */
  readonly batchRows: number;
  /** If rows are weighted: each cost's total weight, over the rows that this trainer holds. */
  readonly totals?: number[];
  readonly slices: Slices;
}

export class SliceLoader {
  readonly #buffers: BatchBuffer[];
  #filled = 0;

  /** Slices take turns in `buffers`. */
  constructor(
    protected readonly replica: Replica,
    protected readonly plan: DataPlan,
    buffers = 1,
  ) {
    this.#buffers = Array.from({ length: buffers }, () => new BatchBuffer(plan.capacity));
  }

  /** The position's pass seeds the shuffle. */
  load(position: Position): Promise<LoadedBatch> {
    return this.pick(position);
  }

  /** To be called when a slice has run, and before its gradient is taken. */
  onSliceRun(): void {}

  /** Resolves when nothing is under way. */
  async settle(): Promise<void> {}

  protected async pick({ pass, batch }: Position): Promise<LoadedBatch<Iterable<Slice>>> {
    const { job, network } = this.replica;
    const { first, end, batchRows, slices } = this.plan.cut(batch);
    const { source, rows } = await this.plan.dataset.pick(
      job.train.shuffle ? { seed: job.train.seed, pass } : undefined,
      first,
      end,
    );
    return {
      batchRows,
      totals: network.weighsRows ? network.totals(source.values, rows) : undefined,
      slices: this.#filledSlices(slices, source, rows),
    };
  }

  *#filledSlices(slices: BatchCut["slices"], source: Rows, rows: Uint32Array): Generator<Slice> {
    for (const { slice, firstRow, rows: span } of slices) {
      const buffer = this.#buffers[this.#filled++ % this.#buffers.length];
      yield { slice, firstRow, rows: buffer.fill(source, subarrayOf(rows, 1, span)) };
    }
  }
}

interface PreparedSlice extends Slice {
  readonly position: Position;
  readonly batch: LoadedBatch;
  readonly lookups: readonly TableLookup[];
}

/** For a trainer that has slices, and takes every batch in order. A failure shows when its slice is needed. */
export class PrefetchingLoader extends SliceLoader {
  readonly #thread = new NumberingThread();
  #source?: AsyncGenerator<PreparedSlice, undefined>;
  /** The slice in use, or about to be, and the one after it, of which a stream's pass has none at its end. */
  readonly #queue: Promise<PreparedSlice | undefined>[] = [];
  /** Whether the next slice's rows have been pulled. */
  #pulled?: Promise<boolean>;
  #position!: Position;

  constructor(
    replica: Replica,
    plan: DataPlan,
    private readonly training: TrainingStep,
    private readonly tables: Tables,
  ) {
    super(replica, plan, 2);
    replica.onClose(() => this.#thread.close());
  }

  override async load(position: Position): Promise<LoadedBatch> {
    if (!this.#source || (this.plan.isStream && position.pass > this.#position.pass)) {
      this.#source = this.#prepareFrom(position);
      this.#queue.length = 0;
    }
    this.#position = position;
    this.#fillQueue();
    const { batch } = (await this.#queue[0])!;
    return { ...batch, slices: this.#take(this.plan.cut(position.batch).slices.length) };
  }

  /** The slice that has run needs its lookups' rows no longer. */
  override onSliceRun(): void {
    const { pass, plateaus } = this.#position;
    const pull = async (next?: PreparedSlice): Promise<boolean> => {
      if (!next) return false;
      const { lookups, position } = next;
      // Rows are read with the decay that they have missed, at a rate that the coming validation may lower.
      if (position.pass > pass && plateauPatienceOf(this.replica.job)) return false;
      await Promise.all(lookups.map((lookup) => this.tables.prefetch!(lookup, { ...position, plateaus })));
      return true;
    };
    this.#pulled = inBackground(this.#queue[1].then(pull));
  }

  override async settle(): Promise<void> {
    await Promise.allSettled([...this.#queue, this.#pulled]);
  }

  async *#take(count: number): AsyncGenerator<Slice> {
    for (let taken = 0; taken < count; taken++) {
      const [slice, isPulled] = await Promise.all([this.#queue[0], this.#pulled]);
      yield { ...slice!, isPulled };
      void this.#queue.shift();
      this.#fillQueue();
    }
  }

  #fillQueue(): void {
    while (this.#queue.length < 2) this.#queue.push(inBackground(this.#source!.next().then(({ value }) => value)));
  }

  async *#prepareFrom(position: Position): AsyncGenerator<PreparedSlice, undefined> {
    for (;;) {
      const batch = await this.pick(position);
      for (const slice of batch.slices) {
        yield { ...slice, position, batch, lookups: await this.training.prepare(slice.rows, this.#thread) };
        // The step's own calls go out first.
        await setImmediate();
      }
      const { step, pass } = position;
      const isLast = position.batch + 1 === this.plan.batches;
      if (isLast && this.plan.isStream) return;
      position = { step: step + 1, pass: pass + Number(isLast), batch: isLast ? 0 : position.batch + 1 };
    }
  }
}
