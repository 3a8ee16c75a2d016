// The order of work on a GPU: uploads and dispatches gather into one submission until it is large or its results are
// needed, and the host runs only a little ahead of the device. WebGPU reports faults late and apart from their cause;
// here they throw.

import { asBytes, copyInto } from "../../util/index.js";
import { nextPowerOfTwo } from "../arithmetic.js";
import { DeviceLostError } from "../device.js";
import type { KernelSummary, KernelTiming } from "../lowering/summary.js";
import { KernelTimer } from "./kernel-timer.js";
import { LARGEST_UPLOAD, Uploads } from "./uploads.js";

export interface Dispatch {
  readonly pipeline: GPUComputePipeline;
  readonly bindings: GPUBindGroup;
  readonly grid: readonly [number, number];
  readonly summary: KernelSummary;
}

/** Desktop drivers reset a GPU whose submission takes seconds; this many FLOPs and bytes take a small one a fraction of that. */
const WORK_PER_SUBMISSION = 4e10;
/** Dispatches and uploads count as work too, so that the device is busy while the host records more. */
const WORK_PER_DISPATCH = WORK_PER_SUBMISSION / 128;
const WORK_PER_UPLOADED_BYTE = WORK_PER_SUBMISSION / (1 << 24);
const STAGING_BYTES = 1 << 24;

interface Recording {
  readonly encoder: GPUCommandEncoder;
  pass?: { readonly encoder: GPUComputePassEncoder; pipeline?: GPUComputePipeline };
  work: number;
}

export class Queue {
  #open?: Recording;
  #failure?: Error;
  #timer?: KernelTimer;
  /** The submissions that have not ended, oldest first. */
  readonly #inFlight = new Set<Promise<unknown>>();
  /** How far the host may run ahead: the longest program's submissions, and two more while it prepares the next. */
  #maxInFlight = 0;
  readonly #uploads: Uploads;
  readonly #staging: GPUBuffer[] = [];

  constructor(private readonly device: GPUDevice) {
    this.#uploads = new Uploads(device);
    device.onuncapturederror = ({ error }) =>
      (this.#failure ??= new Error(`the GPU refused a command: ${error.message}`));
    void device.lost.then(({ message }) => (this.#failure ??= new DeviceLostError(`the GPU was lost: ${message}`)));
  }

  async dispatch(dispatches: readonly Dispatch[]): Promise<void> {
    const before = this.#inFlight.size;
    for (const { pipeline, bindings, grid, summary } of dispatches) {
      const open = this.#timer ? this.#betweenPasses() : this.#recording();
      const pass = (open.pass ??= { encoder: open.encoder.beginComputePass(this.#timer?.time(summary)) });
      if (pass.pipeline !== pipeline) pass.encoder.setPipeline((pass.pipeline = pipeline));
      pass.encoder.setBindGroup(0, bindings);
      pass.encoder.dispatchWorkgroups(grid[0], grid[1]);
      this.#add(summary.flops + summary.bytes + WORK_PER_DISPATCH);
    }
    this.#maxInFlight = Math.max(this.#maxInFlight, this.#inFlight.size - before + 2);
    while (this.#inFlight.size > this.#maxInFlight) await this.#inFlight.values().next().value;
    this.#check();
  }

  write(buffer: GPUBuffer, byteOffset: number, data: ArrayBufferView): void {
    const bytes = asBytes(data);
    for (let done = 0; done < bytes.length; done += LARGEST_UPLOAD) {
      const { buffer: page, offset, size } = this.#uploads.put(bytes.subarray(done, done + LARGEST_UPLOAD));
      this.#betweenPasses().encoder.copyBufferToBuffer(page, offset, buffer, byteOffset + done, size);
      this.#add(size * WORK_PER_UPLOADED_BYTE);
    }
  }

  async read(buffer: GPUBuffer, byteOffset: number, into: Uint8Array): Promise<void> {
    const staging = this.#takeStaging(Math.min(into.length, STAGING_BYTES));
    for (let done = 0; done < into.length; done += staging.size) {
      const bytes = Math.min(staging.size, into.length - done);
      this.#betweenPasses().encoder.copyBufferToBuffer(buffer, byteOffset + done, staging, 0, bytes);
      this.#submit();
      await staging.mapAsync(GPUMapMode.READ, 0, bytes).finally(() => this.#check());
      copyInto(into, new Uint8Array(staging.getMappedRange(0, bytes)), done);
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
    await Promise.all([...this.#inFlight, this.device.queue.onSubmittedWorkDone()]);
    this.#check();
  }

  async profile(work: () => Promise<unknown>): Promise<KernelTiming[]> {
    await this.finish();
    const timer = (this.#timer = new KernelTimer(this.device));
    await work().finally(() => (this.#timer = undefined));
    await this.finish();
    return timer.stop((buffer, into) => this.read(buffer, 0, into));
  }

  #recording(): Recording {
    return (this.#open ??= { encoder: this.device.createCommandEncoder(), work: 0 });
  }

  #betweenPasses(): Recording {
    const open = this.#recording();
    open.pass?.encoder.end();
    open.pass = undefined;
    return open;
  }

  #add(work: number): void {
    if ((this.#open!.work += work) >= WORK_PER_SUBMISSION) this.#submit();
  }

  #submit(): void {
    if (!this.#open) return;
    const commands = this.#betweenPasses().encoder.finish();
    const reclaim = this.#uploads.seal();
    this.device.queue.submit([commands]);
    this.#open = undefined;
    // A failure shows through `device.lost`.
    const ended = Promise.allSettled([reclaim(), this.device.queue.onSubmittedWorkDone()]);
    const forgotten: Promise<unknown> = ended.then(() => this.#inFlight.delete(forgotten));
    this.#inFlight.add(forgotten);
  }

  #takeStaging(bytes: number): GPUBuffer {
    const size = nextPowerOfTwo(Math.max(bytes, 256));
    const free = this.#staging.findIndex((buffer) => buffer.size === size);
    if (free >= 0) return this.#staging.splice(free, 1)[0];
    return this.device.createBuffer({ size, usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST });
  }

  #check(): void {
    if (this.#failure) throw this.#failure;
  }
}
