// Gathers the rows of a trainer's slices. Large slices are gathered, and their ids numbered, by other threads while the
// slice before is computed. With tables on servers, each slice's rows of those are pulled meanwhile too.

import { setImmediate } from "node:timers/promises";
import type { Position } from "../checkpoint/index.js";
import { BatchBuffer, GatheringThreads, type Rows } from "../data/index.js";
import {
  type Batch,
  MAX_PREPARED,
  MIN_THREADED_IDS,
  NumberingThread,
  type TrainingStep,
} from "../gradientmachine/index.js";
import { plateauPatienceOf } from "../job/index.js";
import type { TableLookup } from "../optimizers/index.js";
import type { Tables } from "../pserver/index.js";
import { Deferred, inBackground, subarrayOf } from "../util/index.js";
import type { DataPlan } from "./pass-plan.js";
import type { Replica } from "./process.js";

export interface Slice {
  /** The slice's number among the slices of all trainers, and its first row's in the whole batch. */
  readonly slice: number;
  readonly firstRow: number;
  /** The rows are valid until the next slice is asked for. */
  readonly rows: Batch;
}

/** Runs a slice's forward and backward. `isPulled` resolves to whether its lookups have their rows. */
type RunSlice = (isPulled?: Promise<boolean>) => Promise<void>;

export interface LoadedBatch<Slices = Iterable<Slice> | AsyncIterable<Slice>> {
  /** The rows of all trainers. */
  readonly batchRows: number;
  /** If rows are weighted: each cost's total weight, over the rows that this trainer holds. */
  readonly totals?: number[];
  readonly slices: Slices;
}

/** A GPU's trainer has other threads gather a slice that costs as much as copying this many bytes: half a millisecond. */
const MIN_THREADED_BYTES = 1 << 22;
/** What the cache misses of a shuffled row cost, in bytes copied. */
const ROW_COST_BYTES = 1 << 10;
/** Shorter rows are gathered too quickly to repay a thread. */
const MIN_ROW_BYTES = 64;

/** Chooses the loader of a trainer that takes every batch in order. Prefetching costs each step some event-loop turns. */
export function createLoader(replica: Replica, plan: DataPlan, training: TrainingStep, tables: Tables): SliceLoader {
  const { weights, lookups } = training;
  const isLarge = (): boolean => {
    const rowBytes = Math.max(MIN_ROW_BYTES, MIN_THREADED_BYTES / plan.capacity - ROW_COST_BYTES);
    const gathers = !weights.device.hostView && plan.dataset.shareIfRowsTake?.(rowBytes);
    return gathers || lookups.some(({ groups, rows }) => !groups && rows.shape[0] >= MIN_THREADED_IDS);
  };
  const looksAhead = (!plan.isStream && isLarge()) || (tables.prefetch && lookups.length > 0);
  return looksAhead ? new PrefetchingLoader(replica, plan, training, tables) : new SliceLoader(replica, plan);
}

/** A batch's rows, as indices into `source`, before any is copied. */
interface PickedBatch extends LoadedBatch<readonly (Omit<Slice, "rows"> & { readonly picked: Uint32Array })[]> {
  readonly source: Rows;
}

export class SliceLoader {
  readonly #buffer: BatchBuffer;

  constructor(
    protected readonly replica: Replica,
    protected readonly plan: DataPlan,
  ) {
    this.#buffer = new BatchBuffer(plan.capacity);
  }

  /** The position's pass seeds the shuffle. */
  async load(position: Position): Promise<LoadedBatch> {
    const batch = await this.pick(position);
    return { ...batch, slices: this.#filledSlices(batch) };
  }

  /** Every slice must go through this, so that a subclass can prefetch meanwhile. */
  runSlice(run: RunSlice): Promise<void> {
    return run();
  }

  /** Resolves when nothing is under way. */
  async settle(): Promise<void> {}

  protected async pick({ pass, batch }: Position): Promise<PickedBatch> {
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
      source,
      slices: slices.map(({ rows: span, ...slice }) => ({ ...slice, picked: subarrayOf(rows, 1, span) })),
    };
  }

  *#filledSlices({ source, slices }: PickedBatch): Generator<Slice> {
    for (const { picked, ...slice } of slices) yield { ...slice, rows: this.#buffer.fill(source, picked) };
  }
}

interface PreparedSlice extends Slice {
  readonly position: Position;
  readonly batch: PickedBatch;
  readonly lookups: readonly TableLookup[];
}

/** A loader that works ahead, so its trainer must have slices. A failure shows when its slice is needed. */
export class PrefetchingLoader extends SliceLoader {
  readonly #gathering = new GatheringThreads();
  readonly #numbering = new NumberingThread();
  /** One for each slice of the queue. */
  readonly #buffers: BatchBuffer[];
  #source?: AsyncGenerator<PreparedSlice, undefined>;
  /** The slice in use, or about to be, and those after it, of which a stream's pass has none at its end. */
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
    super(replica, plan);
    // A slice's rows are pulled while the one before is computed, so its ids must be numbered a slice sooner still.
    this.#buffers = Array.from({ length: tables.prefetch ? MAX_PREPARED : 2 }, () => new BatchBuffer(plan.capacity));
    replica.onClose(() => this.#gathering.close());
    replica.onClose(() => this.#numbering.close());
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

  /** Prefetches the next slice's table rows while this slice runs. They overwrite this slice's only after it has run. */
  override async runSlice(run: RunSlice): Promise<void> {
    if (!this.tables.prefetch) return run();
    const unused = new Deferred<void>();
    const { pass, plateaus } = this.#position;
    const pull = async (next?: PreparedSlice): Promise<boolean> => {
      if (!next) return false;
      const { lookups, position } = next;
      // Rows are read with the decay that they have missed, at a rate that the coming validation may lower.
      if (position.pass > pass && plateauPatienceOf(this.replica.job)) return false;
      const clock = { ...position, plateaus };
      await Promise.all(lookups.map((lookup) => this.tables.prefetch!(lookup, clock, unused.promise)));
      return true;
    };
    const pulled = this.#pulled ?? Promise.resolve(false);
    const next = this.#queue[1];
    // The servers finish with this slice's rows first. The next requests go out before the CPU's kernels take this thread.
    this.#pulled = inBackground(pulled.then(() => next).then(pull));
    unused.resolve(run(inBackground(pulled.then((isPulled) => setImmediate(isPulled)))));
    await unused.promise;
  }

  override async settle(): Promise<void> {
    await Promise.allSettled([...this.#queue, this.#pulled]);
  }

  async *#take(count: number): AsyncGenerator<Slice> {
    for (let taken = 0; taken < count; taken++) {
      yield (await this.#queue[0])!;
      void this.#queue.shift();
      // Servers have the slice's keys by now, but a trainer's own tables read those of its last slice until the step ends.
      if (this.tables.prefetch || taken + 1 < count) this.#fillQueue();
    }
  }

  #fillQueue(): void {
    while (this.#queue.length < this.#buffers.length)
      this.#queue.push(inBackground(this.#source!.next().then(({ value }) => value)));
  }

  async *#prepareFrom(position: Position): AsyncGenerator<PreparedSlice, undefined> {
    for (;;) {
      const batch = await this.pick(position);
      for (const { picked, ...slice } of batch.slices) {
        this.#buffers.push(this.#buffers.shift()!);
        const rows = await this.#buffers[0].fillOn(this.#gathering, batch.source, picked);
        const lookups = await this.training.prepare(rows, this.#numbering, this.tables.prefetch !== undefined);
        yield { ...slice, rows, position, batch, lookups };
        // The step's own calls to the servers go out first.
        if (this.tables.prefetch) await setImmediate();
      }
      const { step, pass } = position;
      const isLast = position.batch + 1 === this.plan.batches;
      if (isLast && this.plan.isStream) return;
      position = { step: step + 1, pass: pass + Number(isLast), batch: isLast ? 0 : position.batch + 1 };
    }
  }
}
