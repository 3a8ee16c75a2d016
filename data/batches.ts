// Copies a slice's rows out for the device.

import { availableCores, range } from "../compute/index.js";
import type { Batch } from "../gradientmachine/index.js";
import { evenShare, isShared, subarrayOf, WorkerClient } from "../util/index.js";
import { gatherSequences, gatherValues, rowOrder, sharedZerosLike, zerosLike } from "./rows.js";
import type { Rows, Sequences, Values } from "./store.js";

/** The `rows` of one input, each of `width` values, which are to be copied to the start of `to`. */
export interface Gathering {
  readonly from: Values;
  readonly width: number;
  readonly rows: Uint32Array;
  readonly to: Values;
}

/** Gathering waits on memory, so a few threads are faster than one, and more gain little. */
const MAX_THREADS = 3;

/** Copies rows beside the training thread. The threads start when they first get some. */
export class GatheringThreads {
  #workers?: WorkerClient<readonly Gathering[], void>[];

  /** The arrays of values must be in shared memory. */
  async gather(gatherings: readonly Gathering[]): Promise<void> {
    if (gatherings.length === 0) return;
    this.#workers ??= range(Math.max(1, Math.min(MAX_THREADS, availableCores() - 1))).map(
      () => new WorkerClient(new URL("./gathering-worker.js", import.meta.url), "a thread that gathers rows"),
    );
    const shareOf = ({ from, width, rows, to }: Gathering, thread: number): Gathering => {
      const share = evenShare({ offset: 0, size: rows.length }, thread, this.#workers!.length);
      // A message would carry the whole order that the rows are a view of.
      return { from, width, rows: subarrayOf(rows, 1, share).slice(), to: subarrayOf(to, width, share) };
    };
    await Promise.all(this.#workers.map((worker, i) => worker.call(gatherings.map((one) => shareOf(one, i)))));
  }

  async close(): Promise<void> {
    await Promise.all((this.#workers ?? []).map((worker) => worker.close()));
  }
}

/** Copies chosen rows into arrays of `capacity` rows, which it reuses for each batch. */
export class BatchBuffer {
  readonly #arrays: Record<string, Values> = {};

  constructor(readonly capacity: number) {}

  fill(source: Rows, rows: Uint32Array): Batch {
    const { batch, gatherings } = this.#plan(source, rows);
    for (const { from, width, to } of gatherings) gatherValues(from, width, rows, to);
    return batch;
  }

  /** The same, but the inputs that lie in shared memory are copied by `threads`. */
  async fillOn(threads: GatheringThreads, source: Rows, rows: Uint32Array): Promise<Batch> {
    const { batch, gatherings } = this.#plan(source, rows);
    const isForThread = ({ from, to }: Gathering): boolean => isShared(from) && isShared(to);
    const gathered = threads.gather(gatherings.filter(isForThread));
    for (const { from, width, to } of gatherings.filter((one) => !isForThread(one)))
      gatherValues(from, width, rows, to);
    await gathered;
    return batch;
  }

  /** All of `source` in order. Each batch is valid until the next is asked for. */
  *inOrder(source: Rows): Generator<Batch> {
    const order = rowOrder(source.count);
    for (let first = 0; first < source.count; first += this.capacity)
      yield this.fill(source, order.subarray(first, first + this.capacity));
  }

  /** The batches of a dataset's `pieces()`, in order. */
  async *through(pieces: AsyncIterable<Rows>): AsyncGenerator<Batch> {
    for await (const piece of pieces) yield* this.inOrder(piece);
  }

  /** A batch whose sequences are complete, and whose other inputs will be once the gatherings are done. */
  #plan(source: Rows, rows: Uint32Array): { batch: Batch; gatherings: Gathering[] } {
    const values: Record<string, Values | Sequences> = {};
    const gatherings: Gathering[] = [];
    for (const [name, from] of Object.entries(source.values)) {
      if ("starts" in from) {
        values[name] = gatherSequences(from, rows);
        continue;
      }
      const width = from.length / source.count;
      const to = (this.#arrays[name] ??= (isShared(from) ? sharedZerosLike : zerosLike)(from, this.capacity * width));
      values[name] = to.fill(0, rows.length * width);
      gatherings.push({ from, width, rows, to });
    }
    return { batch: { values, rows: rows.length }, gatherings };
  }
}
