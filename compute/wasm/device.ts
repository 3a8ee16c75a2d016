// The CPU back end: kernels assembled as Wasm SIMD, over one memory that all threads share.

import { totalmem } from "node:os";
import { setImmediate } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { ceilDiv, range, roundUp } from "../arithmetic.js";
import { availableCores } from "../cores.js";
import type { HostArray, HostDevice, Program, RowCopy } from "../device.js";
import type { Index } from "../graph/indexing.js";
import type { Assignment, Shape, Variable } from "../graph/tensor.js";
import { type Buffer, partsOf } from "../lowering/expression.js";
import { BATCH, contiguousRun, DEPTH, ROW, TIME, valuesOf } from "../lowering/kernel.js";
import type { Kernel, Matrix, Precision, Target } from "../lowering/kernel.js";
import { type Mark, runsOf, stopsOf } from "../lowering/launches.js";
import { lower } from "../lowering/lower.js";
import { mebibytes, MemoryPlan, OutOfMemoryError } from "../lowering/memory.js";
import { type KernelTiming, summarize } from "../lowering/summary.js";
import { reductionChunk, spansFunction } from "./elementwise.js";
import { chooseBlock, MICRO_COLUMNS, type Operand, productChunk, SCRATCH_BYTES, taskCount } from "./matmul.js";
import type { Step } from "./runner.js";
import { assembleInParts, MAX_PAGES, PAGE_BYTES } from "./runtime.js";
import { ThreadPool } from "./threads.js";

export const TARGET: Target = {
  maxBuffersPerKernel: 32,
  isLaunchBound: false,
  operationsPerTrip: 8,
  leastRecomputedBytes: 1 << 26,
  canShare: () => false,
  productChunk,
  reductionChunk,
};

/** Allocations start on a cache line, and have a spare one after them for reads of whole vectors past their end. */
const CACHE_LINE = 64;

/** The fewest scalar operations that are worth handing to another thread. */
const TASK_WORK = 1 << 15;
/** The most in one task, which takes some milliseconds. The event loop gets its turns between tasks. */
const MOST_TASK_WORK = 1 << 24;

/** Fewer shared bytes than this do not repay new workers and a full collection. */
const WORTH_FREEING_BYTES = 1 << 26;

/** Empties lists of pages, and returns the bytes that they had. */
const empty = (lists: readonly Uint32Array[][]): number =>
  lists.flatMap((pages) => pages.splice(0)).reduce((bytes, page) => bytes + page.byteLength, 0);

/** V8 does not count shared memory, so it would keep a table that has been dropped beside the one that replaces it. */
function collectGarbage(): void {
  // The flag is the whole process's, so another thread may clear it meanwhile.
  for (let isDone = false; !isDone;) {
    setFlagsFromString("--expose-gc");
    isDone = runInNewContext("globalThis.gc?.(), 'gc' in globalThis") as boolean;
    setFlagsFromString("--no-expose-gc");
  }
}

export class CpuDevice implements HostDevice {
  readonly kind = "cpu";
  readonly description: string;
  readonly maxBufferBytes = Math.min(MAX_PAGES * PAGE_BYTES, totalmem());
  readonly precisions: readonly Precision[] = ["f32"];
  readonly whyNotMixed = "the CPU computes in f32 only";
  readonly #heap = new WebAssembly.Memory({ initial: 1, maximum: MAX_PAGES, shared: true });
  #used = 0;
  readonly #memory = new MemoryPlan((bytes, label) => this.#take(bytes, label));
  readonly #pool: ThreadPool;
  /** The lists of pages that workers can reach. */
  readonly #shared = new Set<Uint32Array[]>();
  readonly #released: Uint32Array[][] = [];
  #isClosed = false;
  /** The last program asked to run. Programs share temporaries, so each waits for the one before. */
  #running: Promise<void> = Promise.resolve();
  /** While a profile is being taken. */
  #timings?: KernelTiming[];

  /** `whyNoGpu` is for a device that stands in for a GPU. */
  constructor(
    readonly threads: number = availableCores(),
    whyNoGpu?: string,
  ) {
    const remark = whyNoGpu ? `. No GPU is used: ${whyNoGpu}` : "";
    this.description = `WebAssembly SIMD on ${threads} ${threads === 1 ? "thread" : "threads"}${remark}`;
    this.#pool = new ThreadPool(this.#heap, threads, this.#take(threads * SCRATCH_BYTES, "scratch memory"));
  }

  allocate(variables: readonly Variable[]): Promise<void> {
    return this.#memory.reserve(variables);
  }

  async compile(
    assignments: readonly Assignment[],
    precision: Precision = "f32",
    marks: readonly Mark[] = [],
  ): Promise<Program> {
    if (!this.precisions.includes(precision)) throw new Error(this.whyNotMixed);
    const launches = lower(assignments, TARGET, precision);
    const kernels = launches.flat();
    const addressOf = await this.#memory.place(launches);
    const planned = kernels.map((kernel, i) => this.#plan(kernel, i, addressOf));
    const runs = runsOf(launches);
    const runAll = this.#pool.load({
      modules: assembleInParts(kernels, (kernel, i) => spansFunction(String(i), kernel, addressOf)),
      steps: runs.map(({ launch, time }) => planned[launch](time)),
    });
    const run = async (from: number, to = runs.length): Promise<void> => {
      if (!this.#timings) return runAll(from, to);
      for (let i = from; i < to; i++) {
        const startMs = performance.now();
        await runAll(i, i + 1);
        this.#timings.push({ ms: performance.now() - startMs, startMs, ...summarize(launches[runs[i].launch]) });
      }
    };
    const stops = stopsOf(launches, marks);
    const inStages = async (reached?: (mark: number) => void): Promise<void> => {
      for (const [i, stop] of stops.entries()) {
        await run(stops[i - 1] ?? 0, stop);
        reached?.(i);
        // Whoever wanted the mark needs the event loop, to send it.
        await setImmediate();
      }
      await run(stops.at(-1) ?? 0);
    };
    return { run: (reached) => (this.#running = this.#running.then(() => inStages(reached))) };
  }

  write(variable: Variable, data: HostArray, offset = 0): void {
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    const size = data.BYTES_PER_ELEMENT;
    new Uint8Array(this.#heap.buffer, this.#memory.find(variable), variable.size * size).set(bytes, offset * size);
  }

  async read(variable: Variable, offset = 0, count = variable.size - offset): Promise<Float32Array> {
    await this.#running;
    return new Float32Array(this.#heap.buffer, this.#memory.find(variable) + offset * 4, count).slice();
  }

  wordsOf(variable: Variable): Uint32Array {
    return new Uint32Array(this.#heap.buffer, this.#memory.find(variable), variable.size);
  }

  allocatePages(words: readonly number[]): Uint32Array[] {
    if (this.threads === 1) return words.map((size) => new Uint32Array(size));
    const pages = words.map((size) => new Uint32Array(new SharedArrayBuffer(4 * size)));
    this.#shared.add(pages);
    return pages;
  }

  /** A worker cannot be made to collect its garbage, so it lets go of shared pages only by ending. */
  releasePages(pages: Uint32Array[]): void {
    this.#shared.delete(pages);
    this.#released.push(pages);
    this.#running = this.#running.then(async () => {
      // The first of several releases in a row takes them all.
      if (empty(this.#released.splice(0)) < WORTH_FREEING_BYTES || this.threads === 1) return;
      await this.#pool.stopWorkers();
      collectGarbage();
      if (!this.#isClosed) this.#pool.startWorkers();
    });
    // The next command, if there is one, reports any failure.
    this.#running.catch(() => {});
  }

  compileCopy(copy: RowCopy): (length: number) => Promise<void> {
    const run = this.#pool.loadCopy(copy);
    return (length) => (this.#running = this.#running.then(() => run(length)));
  }

  /** Work on the host waits for this between its parts, so it too lets the event loop answer pings. */
  async finish(): Promise<void> {
    await this.#pool.yieldIfDue();
    await this.#running;
  }

  async profile(work: () => Promise<unknown>): Promise<KernelTiming[]> {
    await this.finish();
    const timings: KernelTiming[] = (this.#timings = []);
    await work()
      .then(() => this.finish())
      .finally(() => (this.#timings = undefined));
    return timings.map((timing) => ({ ...timing, startMs: timing.startMs - timings[0].startMs }));
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#pool.stopWorkers();
    if (empty([...this.#shared]) >= WORTH_FREEING_BYTES) collectGarbage();
  }

  #plan(kernel: Kernel, number: number, addressOf: (buffer: Buffer) => number): (time: number) => Step {
    if (kernel.kind === "matmul") {
      const { batch, m, n, k, chunk } = kernel;
      const a = this.#operand(kernel.a, [batch, m, k], addressOf);
      const b = this.#operand(kernel.b, [batch, n, k], addressOf);
      const shape = { batch, m, n, k, chunk, block: chooseBlock(kernel, this.threads) };
      return (time) => ({
        kernel: number,
        time,
        tasks: taskCount(shape),
        product: { ...shape, a: a(time), b: b(time) },
      });
    }
    const { size } = kernel;
    const work = partsOf(valuesOf(kernel.stores)).length * (kernel.kind === "reduce" ? kernel.depth : 1);
    const evenShare = Math.min(ceilDiv(size, 4 * this.threads), ceilDiv(MOST_TASK_WORK, work));
    const share = Math.max(ceilDiv(TASK_WORK, work), evenShare);
    const grain = roundUp(share, share < 16 ? 4 : 16);
    return (time) => ({ kernel: number, time, tasks: ceilDiv(size, grain), size, grain });
  }

  #operand(
    { buffer, start, row, depth }: Matrix,
    [batch, rows, k]: Shape,
    addressOf: (buffer: Buffer) => number,
  ): (time: number) => Operand {
    /** Padded with its last entry, so that a ragged panel reads valid memory. */
    const table = (index: Index, axis: string, size: number): number => {
      const address = this.#take(4 * (size + MICRO_COLUMNS), buffer.label);
      const offsets = new Int32Array(this.#heap.buffer, address, size + MICRO_COLUMNS);
      const position = { [axis]: 0 };
      for (let i = 0; i < offsets.length; i++) {
        position[axis] = Math.min(i, size - 1);
        offsets[i] = 4 * index.evaluate(position);
      }
      return address;
    };
    const layout = {
      rowTable: table(row, ROW, rows),
      depthTable: table(depth, DEPTH, k),
      rowRun: contiguousRun(row, ROW, rows),
      depthRun: contiguousRun(depth, DEPTH, k),
    };
    return (time) => ({
      ...layout,
      addresses: range(batch).map((i) => addressOf(buffer) + 4 * start.evaluate({ [TIME]: time, [BATCH]: i })),
    });
  }

  #take(bytes: number, label: string): number {
    const address = this.#used;
    const end = address + roundUp(bytes, CACHE_LINE) + CACHE_LINE;
    if (end > this.maxBufferBytes) {
      const left = `${mebibytes(this.maxBufferBytes - address)} of its ${mebibytes(this.maxBufferBytes)}`;
      throw new OutOfMemoryError(label, bytes, `the CPU back end has only ${left} left`);
    }
    this.#heap.grow(ceilDiv(end, PAGE_BYTES) - this.#heap.buffer.byteLength / PAGE_BYTES);
    this.#used = end;
    return address;
  }
}
