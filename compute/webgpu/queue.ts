// The order of work on a GPU: dispatches gather into one submission until something needs their results, and the host
// runs only a little ahead of the device. WebGPU reports faults late and apart from their cause; here they throw.

import { DeviceLostError } from "../device.js";
import type { KernelSummary, KernelTiming } from "../lowering/summary.js";
import { Stopwatch } from "./stopwatch.js";

export interface Dispatch {
  readonly pipeline: GPUComputePipeline;
  readonly bindings: GPUBindGroup;
  readonly grid: readonly [number, number];
  readonly summary: KernelSummary;
}

/** Desktop drivers reset a GPU whose submission takes seconds; this many FLOPs and bytes take a small one a fraction of that. */
const WORK_PER_SUBMISSION = 4e10;
const MAX_SUBMISSIONS_IN_FLIGHT = 3;
const STAGING_BYTES = 1 << 24;

export class Queue {
  #open?: { encoder: GPUCommandEncoder; pass?: GPUComputePassEncoder; work: number };
  #failure?: Error;
  #stopwatch?: Stopwatch;
  readonly #inFlight: Promise<unknown>[] = [];
  readonly #staging: GPUBuffer[] = [];

  constructor(private readonly device: GPUDevice) {
    device.onuncapturederror = ({ error }) =>
      (this.#failure ??= new Error(`the GPU refused a command: ${error.message}`));
    void device.lost.then(({ message }) => (this.#failure ??= new DeviceLostError(`the GPU was lost: ${message}`)));
  }

  async dispatch(dispatches: readonly Dispatch[]): Promise<void> {
    for (const { pipeline, bindings, grid, summary } of dispatches) {
      const open = (this.#open ??= { encoder: this.device.createCommandEncoder(), work: 0 });
      if (this.#stopwatch) {
        open.pass?.end();
        open.pass = open.encoder.beginComputePass({ timestampWrites: this.#stopwatch.time(summary) });
      }
      const pass = (open.pass ??= open.encoder.beginComputePass());
      pass.setPipeline(pipeline);
      pass.setBindGroup(0, bindings);
      pass.dispatchWorkgroups(grid[0], grid[1]);
      if ((open.work += summary.flops + summary.bytes) >= WORK_PER_SUBMISSION) this.#submit();
    }
    while (this.#inFlight.length > MAX_SUBMISSIONS_IN_FLIGHT) await this.#inFlight.shift();
    this.#check();
  }

  write(buffer: GPUBuffer, byteOffset: number, data: ArrayBufferView): void {
    this.#submit();
    // WebGPU writes whole words, and Dawn crashes on shared memory.
    if (data.byteLength % 4 !== 0 || data.buffer instanceof SharedArrayBuffer) {
      const words = new Uint8Array(Math.ceil(data.byteLength / 4) * 4);
      words.set(new Uint8Array(data.buffer, data.byteOffset, data.byteLength));
      data = words;
    }
    this.device.queue.writeBuffer(buffer, byteOffset, data.buffer, data.byteOffset, data.byteLength);
  }

  async read(buffer: GPUBuffer, byteOffset: number, into: Uint8Array): Promise<void> {
    const staging = this.#takeStaging(Math.min(into.length, STAGING_BYTES));
    for (let done = 0; done < into.length; done += staging.size) {
      const bytes = Math.min(staging.size, into.length - done);
      this.#submit();
      const encoder = this.device.createCommandEncoder();
      encoder.copyBufferToBuffer(buffer, byteOffset + done, staging, 0, bytes);
      this.device.queue.submit([encoder.finish()]);
      await staging.mapAsync(GPUMapMode.READ, 0, bytes).finally(() => this.#check());
      into.set(new Uint8Array(staging.getMappedRange(0, bytes)), done);
      staging.unmap();
    }
    this.#staging.push(staging);
  }

  /** Work that has been recorded keeps its buffers, but only once it is submitted. */
  destroy(buffer: GPUBuffer): void {
    this.#submit();
    buffer.destroy();
  }

  async finish(): Promise<void> {
    this.#submit();
    this.#inFlight.length = 0;
    await this.device.queue.onSubmittedWorkDone();
    this.#check();
  }

  async profile(work: () => Promise<unknown>): Promise<KernelTiming[]> {
    await this.finish();
    const stopwatch = (this.#stopwatch = new Stopwatch(this.device));
    await work().finally(() => (this.#stopwatch = undefined));
    await this.finish();
    return stopwatch.stop((buffer, into) => this.read(buffer, 0, into));
  }

  #submit(): void {
    if (!this.#open) return;
    this.#open.pass?.end();
    this.device.queue.submit([this.#open.encoder.finish()]);
    this.#open = undefined;
    // A failure shows through `device.lost`.
    this.#inFlight.push(this.device.queue.onSubmittedWorkDone().catch(() => {}));
  }

  #takeStaging(bytes: number): GPUBuffer {
    const size = 2 ** Math.ceil(Math.log2(Math.max(bytes, 256)));
    const free = this.#staging.findIndex((buffer) => buffer.size === size);
    if (free >= 0) return this.#staging.splice(free, 1)[0];
    return this.device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  }

  #check(): void {
    if (this.#failure) throw this.#failure;
  }
}
