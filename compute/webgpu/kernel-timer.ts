// Times dispatches by the GPU's own clock. A timestamp is written only at the edges of a pass, so each has its own.

import type { KernelSummary, KernelTiming } from "../lowering/summary.js";

/** WebGPU's limit on a query set. */
const QUERIES = 4096;

export class KernelTimer {
  readonly #timed: KernelSummary[] = [];
  readonly #sets: GPUQuerySet[] = [];

  constructor(private readonly device: GPUDevice) {}

  /** Returns the descriptor of the pass that will hold `kernel`. */
  time(kernel: KernelSummary): GPUComputePassDescriptor {
    const first = (2 * (this.#timed.push(kernel) - 1)) % QUERIES;
    if (first === 0) this.#sets.push(this.device.createQuerySet({ type: "timestamp", count: QUERIES }));
    const querySet = this.#sets.at(-1)!;
    return { timestampWrites: { querySet, beginningOfPassWriteIndex: first, endOfPassWriteIndex: first + 1 } };
  }

  /** Returns the timings, once all the passes are submitted. `read` copies a buffer to the host. */
  async stop(read: (buffer: GPUBuffer, into: Uint8Array) => Promise<void>): Promise<KernelTiming[]> {
    const stamps = new BigInt64Array(this.#sets.length * QUERIES);
    const usage = GPUBufferUsage.QUERY_RESOLVE | GPUBufferUsage.COPY_SRC;
    const resolved = this.device.createBuffer({ size: QUERIES * 8, usage });
    for (const [i, set] of this.#sets.entries()) {
      const encoder = this.device.createCommandEncoder();
      encoder.resolveQuerySet(set, 0, QUERIES, resolved, 0);
      this.device.queue.submit([encoder.finish()]);
      await read(resolved, new Uint8Array(stamps.buffer, i * resolved.size, resolved.size));
      set.destroy();
    }
    resolved.destroy();
    const between = (from: number, to: number): number => Number(stamps[to] - stamps[from]) / 1e6;
    return this.#timed.map((kernel, i) => ({ ...kernel, startMs: between(0, 2 * i), ms: between(2 * i, 2 * i + 1) }));
  }
}
