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

export interface PartitionCall {
  readonly id: number;
  readonly method: "open" | keyof Partition;
  readonly args: readonly unknown[];
}

type Client = WorkerClient<PartitionCall, Float64Array>;

export class WorkerPool {
  readonly #workers: Client[] = [];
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
      const worker = (this.#workers[id % this.threads] ??= new WorkerClient(WORKER, "a thread of the solver"));
      const own = copyOf(slice, ceilDiv(rows * i, count), ceilDiv(rows * (i + 1), count));
      await worker.call({ id, method: "open", args: [loops, own, problem, plan] }, [own.entries.buffer as ArrayBuffer]);
      return createProxy(worker, id);
    });
    return Promise.all(parts);
  }

  close(): void {
    for (const worker of this.#workers) void worker.close();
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

/** Calls with no result are not awaited. The next call that has one reports their errors. */
function createProxy(worker: Client, id: number): Partition {
  const unawaited: Promise<unknown>[] = [];
  const post = async (method: keyof Partition, args: unknown[]): Promise<void> =>
    void unawaited.push(worker.call({ id, method, args }));
  const call = async (method: keyof Partition, args: unknown[]): Promise<Float64Array> =>
    (await Promise.all([worker.call({ id, method, args }), ...unawaited.splice(0)]))[0];
  return {
    measure: (...args) => call("measure", args),
    slopes: (...args) => call("slopes", args),
    gram: (...args) => call("gram", args),
    project: (...args) => call("project", args),
    update: (...args) => post("update", args),
    advance: (...args) => post("advance", args),
  };
}
