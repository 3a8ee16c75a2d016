// The WebGPU back end. Compiling makes every buffer, pipeline and bind group, so running only records dispatches.

import { ceilDiv, roundUp } from "../arithmetic.js";
import { GRID_WIDTH, type HostArray, type Program, type RawShader, type ShaderDevice } from "../device.js";
import { bytesPerElement } from "../graph/operations.js";
import type { Assignment, Variable } from "../graph/tensor.js";
import type { Buffer } from "../lowering/expression.js";
import { type Precision, TIME } from "../lowering/kernel.js";
import { type Launch, type Mark, runsOf, stopsOf } from "../lowering/launches.js";
import { lower } from "../lowering/lower.js";
import { ALIGNMENT, mebibytes, MemoryPlan, OutOfMemoryError } from "../lowering/memory.js";
import { type KernelTiming, summarize } from "../lowering/summary.js";
import { type FoundAdapter, MATRIX_FEATURES } from "./adapter.js";
import { showsOverflow, WHY_SATURATED, whyNoMatrices } from "./mixed.js";
import { type Dispatch, Queue } from "./queue.js";
import { Schedule } from "./schedule.js";

const RAISED_LIMITS = [
  "maxBufferSize",
  "maxStorageBufferBindingSize",
  "maxStorageBuffersPerShaderStage",
  "maxComputeWorkgroupStorageSize",
  "maxComputeWorkgroupSizeX",
  "maxComputeInvocationsPerWorkgroup",
] as const;

const TIMESTAMPS = "timestamp-query";

const gridOf = (workgroups: number): Dispatch["grid"] => [
  Math.min(workgroups, GRID_WIDTH),
  ceilDiv(workgroups, GRID_WIDTH),
];

export class WebGpuDevice implements ShaderDevice {
  readonly kind = "webgpu";
  readonly description: string;
  readonly maxBufferBytes: number;
  readonly maxStorageBuffers: number;
  readonly precisions: readonly Precision[];
  readonly whyNotMixed?: string;
  readonly #queue: Queue;
  readonly #schedule: Schedule;
  readonly #memory = new MemoryPlan((bytes, label) => this.#createBuffer(bytes, label));
  readonly #pipelines = new Map<string, Promise<GPUComputePipeline>>();
  readonly #rawShaders = new WeakMap<RawShader, Pick<Dispatch, "pipeline" | "bindings">>();
  /** The uniform that holds each step of a loop. */
  readonly #times: GPUBuffer[] = [];
  #heldBytes = 0;
  peakBytes = 0;
  readonly isSoftware: boolean;

  static async open(found: FoundAdapter): Promise<WebGpuDevice> {
    const { adapter, matrices } = found;
    const features = [...(matrices ? MATRIX_FEATURES : []), ...(adapter.features.has(TIMESTAMPS) ? [TIMESTAMPS] : [])];
    const device = await adapter.requestDevice({
      requiredFeatures: features as GPUFeatureName[],
      requiredLimits: Object.fromEntries(RAISED_LIMITS.map((limit) => [limit, adapter.limits[limit]])),
    });
    return new WebGpuDevice(found, device, matrices !== undefined && !(await showsOverflow(device)));
  }

  private constructor(
    readonly found: FoundAdapter,
    private readonly device: GPUDevice,
    saturates: boolean,
  ) {
    const { info } = found.adapter;
    const { limits } = device;
    this.description = `${info.device} (${info.description}${found.isSoftware ? ", software" : ""})`;
    this.maxBufferBytes = Math.min(limits.maxBufferSize, limits.maxStorageBufferBindingSize);
    this.maxStorageBuffers = limits.maxStorageBuffersPerShaderStage;
    this.isSoftware = found.isSoftware;
    this.#queue = new Queue(device);
    this.#schedule = new Schedule(limits, found);
    if (this.#schedule.tiles.mixed.length === 0) this.whyNotMixed = whyNoMatrices();
    else if (saturates) this.whyNotMixed = WHY_SATURATED;
    this.precisions = this.whyNotMixed ? ["f32"] : ["f32", "mixed"];
  }

  allocate(variables: readonly Variable[]): Promise<void> {
    return this.#memory.reserve(variables);
  }

  async compile(
    assignments: readonly Assignment[],
    precision: Precision = "f32",
    marks: readonly Mark[] = [],
  ): Promise<Program> {
    if (!this.precisions.includes(precision))
      throw new Error(`${this.description} cannot compute in mixed precision: ${this.whyNotMixed}`);
    const launches = lower(assignments, this.#schedule, precision);
    const locate = await this.#memory.place(launches);
    const prepared = await Promise.all(launches.map((launch) => this.#prepare(launch, locate)));
    const dispatches = runsOf(launches).map(({ launch, time }) => prepared[launch](time));
    const stops = stopsOf(launches, marks);
    const stages = [0, ...stops].map((start, i) => dispatches.slice(start, stops[i]));
    return {
      run: async (reached) => {
        for (const [i, stage] of stages.entries()) {
          await this.#queue.dispatch(stage);
          if (i < marks.length) reached?.(i);
        }
      },
    };
  }

  precompile(code: string): Promise<unknown> {
    return this.#pipelineOf(code);
  }

  async dispatch(shader: RawShader, workgroups: number): Promise<void> {
    if (!this.#rawShaders.has(shader)) {
      const pipeline = await this.#pipelineOf(shader.code);
      const buffers = shader.variables.map((variable) => ({ buffer: this.#memory.find(variable) }));
      this.#rawShaders.set(shader, { pipeline, bindings: this.#bind(pipeline, buffers) });
    }
    const summary = { layer: "", kind: "shader", description: `${workgroups} workgroups`, flops: 0, bytes: 0 };
    await this.#queue.dispatch([{ ...this.#rawShaders.get(shader)!, grid: gridOf(workgroups), summary }]);
  }

  release(variables: readonly Variable[]): void {
    for (const buffer of variables.map((variable) => this.#memory.forget(variable)))
      if (buffer) {
        this.#heldBytes -= buffer.size;
        this.#queue.destroy(buffer);
      }
  }

  write(variable: Variable, data: HostArray, offset = 0): void {
    this.#queue.write(this.#memory.find(variable), offset * data.BYTES_PER_ELEMENT, data);
  }

  async read(variable: Variable, offset = 0, count = variable.size - offset): Promise<Float32Array> {
    const values = new Float32Array(count);
    await this.readInto(variable, offset, values);
    return values;
  }

  readInto(variable: Variable, offset: number, { buffer, byteOffset, byteLength }: Float32Array): Promise<void> {
    return this.#queue.read(this.#memory.find(variable), offset * 4, new Uint8Array(buffer, byteOffset, byteLength));
  }

  finish(): Promise<void> {
    return this.#queue.finish();
  }

  profile(work: () => Promise<unknown>): Promise<KernelTiming[]> {
    return this.device.features.has(TIMESTAMPS) ? this.#queue.profile(work) : work().then(() => []);
  }

  async close(): Promise<void> {
    // Dawn crashes if a device goes while it still has callbacks to make.
    await this.#queue.finish().catch(() => {});
    this.device.destroy();
  }

  async #prepare(launch: Launch, locate: (buffer: Buffer) => GPUBuffer): Promise<(time: number) => Dispatch> {
    const { code, bindings, workgroups, readsTime } = this.#schedule.shader(launch);
    const pipeline = await this.#pipelineOf(code);
    const grid = gridOf(workgroups);
    const summary = summarize(launch);
    return (time) => {
      const parts = bindings.map(({ buffer, start, size }): GPUBufferBinding => {
        const bytes = bytesPerElement[buffer.storage];
        return {
          buffer: locate(buffer),
          offset: bytes * start.evaluate({ [TIME]: time }),
          size: roundUp(bytes * size, ALIGNMENT),
        };
      });
      if (readsTime) parts.push({ buffer: this.#timeBuffer(time) });
      return { pipeline, bindings: this.#bind(pipeline, parts), grid, summary };
    };
  }

  #pipelineOf(code: string): Promise<GPUComputePipeline> {
    if (!this.#pipelines.has(code)) {
      const module = this.device.createShaderModule({ code });
      this.#pipelines.set(code, this.device.createComputePipelineAsync({ layout: "auto", compute: { module } }));
    }
    return this.#pipelines.get(code)!;
  }

  #bind(pipeline: GPUComputePipeline, parts: readonly GPUBufferBinding[]): GPUBindGroup {
    const entries = parts.map((resource, binding) => ({ binding, resource }));
    return this.device.createBindGroup({ layout: pipeline.getBindGroupLayout(0), entries });
  }

  #timeBuffer(time: number): GPUBuffer {
    if (!this.#times[time]) {
      this.#times[time] = this.device.createBuffer({
        size: 16,
        usage: GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST,
      });
      this.#queue.write(this.#times[time], 0, Uint32Array.of(time));
    }
    return this.#times[time];
  }

  async #createBuffer(size: number, label: string): Promise<GPUBuffer> {
    if (size > this.maxBufferBytes) {
      throw new OutOfMemoryError(label, size, `this adapter binds at most ${mebibytes(this.maxBufferBytes)}`);
    }
    this.device.pushErrorScope("out-of-memory");
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const buffer = this.device.createBuffer({ size, usage, label });
    if (await this.device.popErrorScope()) throw new OutOfMemoryError(label, size, "the GPU's memory is full");
    this.peakBytes = Math.max(this.peakBytes, (this.#heldBytes += size));
    return buffer;
  }
}
