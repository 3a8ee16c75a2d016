// Spreads shotgun's rows over worker threads. The cut into parts depends on the data alone, and so do the sums.

import { ceilDiv, nextPowerOfTwo, range } from "../../../compute/index.js";
import { WorkerClient } from "../../../util/index.js";
import type { RoundPlan } from "../plan.js";
import type { Examples, Partition, Problem } from "../problem.js";
import { compileLoops } from "./loops.js";
import { CpuPartition } from "./partition.js";

/** A part has up to this many entries, so that its rows' gradients stay in a core's cache... */
const PART_ENTRIES = 1 << 22;
/** ...or this many for each feature, for which it must send back sums. */
const ENTRIES_PER_FEATURE = 32;

const WORKER = new URL("./worker.js", import.meta.url);

export type PartitionCall = readonly [partition: number, method: "open" | keyof Partition, ...args: unknown[]];

export class WorkerPool {
  readonly #workers: BatchingWorker[] = [];
  #parts = 0;

  constructor(private readonly threads: number) {}

  /** Only shotgun is partitioned: the other solvers take one step after another, which threads cannot share. */
  async load(slice: Examples, problem: Problem, plan: RoundPlan): Promise<Partition[]> {
    const loops = await compileLoops();
    const entries = slice.entries.length / 2;
    const rows = slice.rowWeights.length;
    // A power of two, which most machines' cores divide.
    const count = nextPowerOfTwo(entries / Math.max(PART_ENTRIES, ENTRIES_PER_FEATURE * problem.features));
    if (plan.kind !== "shotgun" || count <= 1) return [new CpuPartition(loops, slice, problem, plan)];
    const parts = range(count).map(async (i) => {
      const id = this.#parts++;
      const worker = (this.#workers[id % this.threads] ??= new BatchingWorker());
      const own = copyOf(slice, ceilDiv(rows * i, count), ceilDiv(rows * (i + 1), count));
      await worker.client.call([[id, "open", loops, own, problem, plan]], [own.entries.buffer as ArrayBuffer]);
      return worker.createProxy(id);
    });
    return Promise.all(parts);
  }

  close(): void {
    for (const worker of this.#workers) void worker.client.close();
  }
}

function copyOf({ starts, entries, labels, rowWeights }: Examples, first: number, end: number): Examples {
  const width = labels.length / rowWeights.length;
  return {
    starts: starts.subarray(first, end + 1).map((start) => start - starts[first]),
    entries: entries.slice(2 * starts[first], 2 * starts[end]),
    labels: labels.slice(first * width, end * width),
    rowWeights: rowWeights.slice(first, end),
  };
}

/** Sends all the calls of one tick in one message, which is cheaper than one for each. */
class BatchingWorker {
  readonly client = new WorkerClient<PartitionCall[], Float64Array[]>(WORKER, "a thread of the solver");
  readonly #unsent: PartitionCall[] = [];
  #results?: Promise<Float64Array[]>;

  /** Calls with no result are not awaited. They are sent with the next call, which reports their errors. */
  createProxy(id: number): Partition {
    return {
      computeGradients: (...args) => this.#call([id, "computeGradients", ...args]),
      featureGradHess: (...args) => this.#call([id, "featureGradHess", ...args]),
      gram: (...args) => this.#call([id, "gram", ...args]),
      project: (...args) => this.#call([id, "project", ...args]),
      update: async (...args) => void this.#unsent.push([id, "update", ...args]),
      advance: async (...args) => void this.#unsent.push([id, "advance", ...args]),
    };
  }

  async #call(call: PartitionCall): Promise<Float64Array> {
    const index = this.#unsent.push(call) - 1;
    this.#results ??= Promise.resolve().then(() => {
      this.#results = undefined;
      return this.client.call(this.#unsent.splice(0));
    });
    return (await this.#results)[index];
  }
}
