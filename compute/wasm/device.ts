// The CPU back end: kernels assembled as Wasm SIMD, over one memory that all threads share.

import { totalmem } from "node:os";
import { setImmediate } from "node:timers/promises";
import { asBytes, collectGarbage, copyInto, formatBytes, plural } from "../../util/index.js";
import { ceilDiv, range, roundUp } from "../arithmetic.js";
import { BaseDevice, type Locate, type RunRange } from "../base-device.js";
import { availableCores } from "../cores.js";
import type { HostArray, HostDevice } from "../device.js";
import type { Index } from "../graph/indexing.js";
import { bytesPerElement } from "../graph/operations.js";
import type { Shape, Variable } from "../graph/tensor.js";
import { partsOf } from "../lowering/expression.js";
import { BATCH, contiguousRun, DEPTH, ROW, TIME, valuesOf } from "../lowering/kernel.js";
import type { Kernel, Matrix, Target } from "../lowering/kernel.js";
import { type Launch, unrollLoops } from "../lowering/launches.js";
import { HeapFullError, MemoryPlan } from "../lowering/memory.js";
import { type KernelTiming, summarize } from "../lowering/summary.js";
import { assembleInParts, CACHE_LINE, MAX_PAGES, PAGE_BYTES } from "./assembler.js";
import { attentionTaskCount, weighFunction } from "./attention.js";
import { reductionChunk, spansFunction } from "./elementwise.js";
import { chooseBlock, matmulChunk, MICRO_COLUMNS, type Operand, SCRATCH_BYTES, taskCount } from "./matmul.js";
import { PagedRows } from "./paged-rows.js";
import type { Tasks, ThreadWork } from "./runner.js";
import { type LoadedWork, ThreadPool } from "./threads.js";

export const TARGET: Target = {
  maxBuffersPerKernel: 32,
  isLaunchBound: false,
  opsPerStore: 8,
  minRecomputedBytes: 1 << 26,
  maxMatmulSize: 1 << 26,
  // With so few registers, a shared load is spilled and loaded again.
  stencilPixels: [],
  canShare: () => false,
  matmulChunk,
  emulatedChunk: () => undefined,
  tilesHoldRuns: () => false,
  persistentGroupCounts: () => [],
  reductionChunk,
};

/** The fewest scalar operations that are worth sending to another thread. */
const MIN_TASK_WORK = 1 << 15;
/** The most operations in one task, some milliseconds' worth. The event loop gets its turns between tasks. */
const MAX_TASK_WORK = 1 << 24;

/** V8 does not count shared memory, so dropped pages need a forced collection. Fewer bytes than this do not repay it. */
const WORTH_FREEING_BYTES = 1 << 26;

export class CpuDevice extends BaseDevice<number> implements HostDevice {
  readonly kind = "cpu";
  readonly description: string;
  readonly maxBufferBytes = Math.min(MAX_PAGES * PAGE_BYTES, totalmem());
  readonly precisions = ["f32"] as const;
  readonly peakBytes = 0;
  readonly whyNotMixed = "the CPU computes in f32 only";
  protected readonly target = TARGET;
  protected readonly memory = new MemoryPlan((bytes, label) => this.#reserve(bytes, label));
  readonly #heap = new WebAssembly.Memory({ initial: 1, maximum: MAX_PAGES, shared: true });
  #used = 0;
  readonly #pool: ThreadPool;
  /** The rows that have not been released. */
  readonly #rows = new Set<PagedRows>();
  /** The shared memory that has been dropped since the last collection. */
  #droppedBytes = 0;
  #lastDrop?: Promise<void>;
  #isClosed = false;
  /** The last program asked to run. Programs share temporaries, so each waits for the one before. */
  #running: Promise<void> = Promise.resolve();
  /** Set while a profile is being taken. */
  #timings?: KernelTiming[];

  /** `whyNoGpu` is for a device that stands in for a GPU. */
  constructor(
    readonly threads: number = availableCores(),
    whyNoGpu?: string,
  ) {
    super();
    const remark = whyNoGpu ? `. No GPU is used: ${whyNoGpu}` : "";
    this.description = `WebAssembly SIMD on ${plural(threads, "thread")}${remark}`;
    this.#pool = new ThreadPool(this.#heap, threads, this.#reserve(threads * SCRATCH_BYTES, "scratch memory"));
  }

  /** The heap only grows. */
  release(): void {}

  write(variable: Variable, data: HostArray | Uint16Array, offset = 0): void {
    const size = data.BYTES_PER_ELEMENT;
    const bytes = new Uint8Array(this.#heap.buffer, this.memory.find(variable), variable.size * size);
    copyInto(bytes, asBytes(data), offset * size);
  }

  readInto(variable: Variable, offset: number, values: Float32Array): Promise<void> {
    const copy = (): void =>
      void copyInto(
        asBytes(values),
        new Uint8Array(this.#heap.buffer, this.memory.find(variable) + offset * 4, values.byteLength),
      );
    return this.onWait(this.#running.then(copy));
  }

  hostView(variable: Variable): Uint32Array {
    return new Uint32Array(this.#heap.buffer, this.memory.find(variable), variable.size);
  }

  allocateRows(count: number, width: number, maxPageBytes?: number): PagedRows {
    const rows = new PagedRows(this, TARGET, count, width, maxPageBytes);
    this.#rows.add(rows);
    return rows;
  }

  releaseRows(rows: PagedRows): void {
    if (this.#rows.delete(rows)) this.#drop(rows.bytes, () => rows.release());
  }

  loadWork<Setup, Args>(work: ThreadWork<Setup, Args>, setup: Setup, bytes = 0): LoadedWork<Args> {
    const loaded = this.#pool.loadWork(work, setup);
    return {
      run: (...args) => this.enqueue(() => loaded.run(...args)),
      release: () => (bytes > 0 ? this.#drop(bytes, () => loaded.release()) : loaded.release()),
    };
  }

  /** Long work on the host awaits this between its parts, so it also lets the event loop answer pings. */
  finish(): Promise<void> {
    return this.onWait(this.#pool.yieldIfDue().then(() => this.#running));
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
    for (const rows of this.#rows) {
      rows.release();
      this.#droppedBytes += rows.bytes;
    }
    this.#rows.clear();
    if (this.#droppedBytes >= WORTH_FREEING_BYTES) collectGarbage("major");
  }

  /** Each launch is one kernel here. A matmul's code is its epilogue, since all share the microkernels. */
  protected generate([kernel]: Launch, index: number, addressOf: Locate<number>): string {
    const weigh = kernel.kind === "attention" ? weighFunction(`weigh ${index}`, kernel, addressOf) : "";
    return spansFunction(String(index), kernel, addressOf) + weigh;
  }

  protected load(launches: readonly Launch[], addressOf: Locate<number>): RunRange {
    const planned = launches.map(([kernel]) => this.#plan(kernel, addressOf));
    const runs = unrollLoops(launches);
    const runRange = this.#pool.load({
      modules: assembleInParts(launches, (launch, i) => this.generate(launch, i, addressOf)),
      steps: runs.map(({ launch, time }) => ({ kernel: launch, time, ...planned[launch](time) })),
    });
    return async (start, end = runs.length) => {
      if (!this.#timings) return runRange(start, end);
      for (let i = start; i < end; i++) {
        const startMs = performance.now();
        await runRange(i, i + 1);
        this.#timings.push({ ms: performance.now() - startMs, startMs, ...summarize(launches[runs[i].launch]) });
      }
    };
  }

  protected enqueue(command: () => Promise<void>): Promise<void> {
    return (this.#running = this.#running.then(command));
  }

  /** The listener needs a turn of the event loop to send the values that are ready. */
  protected override afterReady(): Promise<void> {
    return setImmediate();
  }

  /** A worker cannot be made to collect its garbage, so it lets go of shared memory only by ending. */
  #drop(bytes: number, release: () => void): void {
    const dropped = this.enqueue(async () => {
      release();
      this.#droppedBytes += bytes;
      // The last of several releases in a row frees them all.
      if (this.#droppedBytes < WORTH_FREEING_BYTES || this.#lastDrop !== dropped) return;
      this.#droppedBytes = 0;
      await this.#pool.stopWorkers();
      collectGarbage("major");
      if (!this.#isClosed) this.#pool.startWorkers();
    });
    this.#lastDrop = dropped;
    // The next command, if there is one, reports any failure.
    dropped.catch(() => {});
  }

  #plan(kernel: Kernel, addressOf: Locate<number>): (time: number) => Tasks {
    switch (kernel.kind) {
      case "map":
      case "reduce": {
        const { size } = kernel;
        const work = partsOf(valuesOf(kernel.stores)).length * (kernel.kind === "reduce" ? kernel.depth : 1);
        const evenShare = Math.min(ceilDiv(size, 4 * this.threads), ceilDiv(MAX_TASK_WORK, work));
        const share = Math.max(ceilDiv(MIN_TASK_WORK, work), evenShare);
        const grain = roundUp(share, share < 16 ? 4 : 16);
        return () => ({ tasks: ceilDiv(size, grain), size, grain });
      }
      case "matmul": {
        const { batch, m, n, k, chunk } = kernel;
        const a = this.#operand(kernel.a, [batch, m, k], addressOf);
        const b = this.#operand(kernel.b, [batch, n, k], addressOf);
        const shape = { batch, m, n, k, chunk, block: chooseBlock(kernel, this.threads) };
        return (time) => ({ tasks: taskCount(shape), matmul: { ...shape, a: a(time), b: b(time) } });
      }
      case "attention": {
        const { batch, m, n, k, width, triangle } = kernel;
        const operand = (matrix: Matrix, ...shape: number[]): Operand =>
          this.#operand(matrix, [batch, ...shape], addressOf)(0);
        const scores = kernel.scores.map(({ a, b }) => ({ a: operand(a, m, k), b: operand(b, n, k) }));
        const values = kernel.values.map((matrix) => operand(matrix, width, n));
        return () => ({
          tasks: attentionTaskCount(kernel),
          attention: { batch, m, n, k, width, triangle, scores, values },
        });
      }
    }
  }

  #operand(matrix: Matrix, [batch, rows, k]: Shape, addressOf: Locate<number>): (time: number) => Operand {
    const { buffer, start, row, depth } = matrix;
    const bytes = bytesPerElement[buffer.storage];
    /** Padded with its last entry, so that a ragged panel reads valid memory. */
    const table = (index: Index, axis: string, size: number): number => {
      const address = this.#reserve(4 * (size + MICRO_COLUMNS), buffer.label);
      const offsets = new Int32Array(this.#heap.buffer, address, size + MICRO_COLUMNS);
      const position = { [axis]: 0 };
      for (let i = 0; i < offsets.length; i++) {
        position[axis] = Math.min(i, size - 1);
        offsets[i] = bytes * index.evaluate(position);
      }
      return address;
    };
    const layout = {
      isBf16: buffer.storage === "bf16",
      rowTable: table(row, ROW, rows),
      depthTable: table(depth, DEPTH, k),
      rowRun: contiguousRun(row, ROW, rows),
      depthRun: contiguousRun(depth, DEPTH, k),
    };
    return (time) => ({
      ...layout,
      addresses: range(batch).map((i) => addressOf(buffer) + bytes * start.evaluate({ [TIME]: time, [BATCH]: i })),
    });
  }

  /** Allocations start on a cache line, and have a spare one after them for reads of whole vectors past their end. */
  #reserve(bytes: number, label: string): number {
    const address = this.#used;
    const end = address + roundUp(bytes, CACHE_LINE) + CACHE_LINE;
    if (end > this.maxBufferBytes) {
      const left = `${formatBytes(this.maxBufferBytes - address)} of its ${formatBytes(this.maxBufferBytes)}`;
      throw new HeapFullError(label, bytes, `the CPU back end has only ${left} left`);
    }
    this.#heap.grow(ceilDiv(end, PAGE_BYTES) - this.#heap.buffer.byteLength / PAGE_BYTES);
    this.#used = end;
    return address;
  }
}
