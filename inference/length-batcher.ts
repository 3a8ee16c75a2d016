// Runs rows in batches of similar length. A batch is padded to its longest row, so one long row among short ones would
// otherwise take the memory and time of a whole batch of long ones.

import { nextPowerOfTwo, range } from "../compute/index.js";
import { BatchBuffer } from "../data/index.js";
import { paddedLength } from "../gradientmachine/index.js";

/** A batch may always have this many tokens, counting its padding. */
const MIN_BUDGET = 4096;
/** Below this many tokens, padding costs less than compiling a program for fewer rows. */
const SMALL_BATCH = 1024;

export interface Batching {
  /** The batch size to compile for, unless the rows are long. It is at least the number of rows given. */
  readonly batchSize: number;
  /** Called with each batch's longest length before the batch runs. It may end the work by throwing. */
  readonly onBatch?: (length: number) => void;
}

export class LengthBatcher<Program> {
  /** The programs by batch size, which is a power of two or the capacity, so that they stay few. */
  readonly #programs = new Map<number, [Program, BatchBuffer]>();
  /** The most tokens in a batch of several rows, counting its padding. Training had memory for as many. */
  readonly #budget: number;

  /** `capacity` is the most rows in a batch, and `longest` the longest sequence of training. */
  constructor(
    private readonly capacity: number,
    longest: number,
    private readonly build: (rows: number) => Program,
  ) {
    this.#budget = Math.max(MIN_BUDGET, nextPowerOfTwo(capacity) * paddedLength(longest));
  }

  /** A result for each of the rows whose `lengths` are given, in their order. `run` gives those of the `chosen` rows. */
  async map<Result>(
    lengths: readonly number[],
    { batchSize, onBatch }: Batching,
    run: (program: Program, buffer: BatchBuffer, chosen: Uint32Array) => Promise<Result[]>,
  ): Promise<Result[]> {
    const results = Array.from<Result>({ length: lengths.length });
    // The longest come first, since later programs can share their memory.
    const order = Uint32Array.from(range(lengths.length).sort((a, b) => lengths[b] - lengths[a]));
    for (let first = 0; first < order.length;) {
      const waiting = order.subarray(first, first + this.capacity);
      const [program, buffer] = this.#programFor(Math.min(batchSize, this.#rowsFor(waiting, lengths)));
      const chosen = waiting.subarray(0, buffer.capacity);
      onBatch?.(lengths[chosen[0]]);
      for (const [i, result] of (await run(program, buffer, chosen)).entries()) results[chosen[i]] = result;
      first += chosen.length;
    }
    return results;
  }

  /** The size of the batch that begins with the first of `waiting`, which is the longest. */
  #rowsFor(waiting: Uint32Array, lengths: readonly number[]): number {
    if (lengths[waiting[0]] === 0) return this.capacity;
    const steps = paddedLength(lengths[waiting[0]]);
    const alike = waiting.filter((row) => paddedLength(lengths[row]) === steps).length;
    return Math.max(1, SMALL_BATCH / steps, Math.min(alike, this.#budget / steps));
  }

  #programFor(rows: number): [Program, BatchBuffer] {
    const size = Math.min(this.capacity, nextPowerOfTwo(rows));
    if (!this.#programs.has(size)) this.#programs.set(size, [this.build(size), new BatchBuffer(size)]);
    return this.#programs.get(size)!;
  }
}
