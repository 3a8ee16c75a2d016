// The WebGPU back end. Compiling makes every buffer, pipeline and bind group, so running only records dispatches.

import { formatBytes } from "../../util/index.js";
import { roundUp } from "../arithmetic.js";
import { BaseDevice, type Locate, type RunRange } from "../base-device.js";
import { debugShader } from "../debug.js";
import type { HostArray, ShaderDevice } from "../device.js";
import { bytesPerElement } from "../graph/operations.js";
import type { Variable } from "../graph/tensor.js";
import { type Precision, TIME } from "../lowering/kernel.js";
import { type Launch, unrollLoops } from "../lowering/launches.js";
import { ALIGNMENT, MemoryPlan, OutOfMemoryError } from "../lowering/memory.js";
import { type KernelTiming, summarize } from "../lowering/summary.js";
import { type FoundAdapter, MATRIX_FEATURES } from "./adapter.js";
import { roundsToEven, showsOverflow, WHY_SATURATED, whyNoMatrices } from "./mixed.js";
import { type Dispatch, Queue } from "./queue.js";
import { assembleShader, bindingNames, gridOf, type RawShader, type ShaderSource } from "./raw-shader.js";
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

export class WebGpuDevice extends BaseDevice<GPUBuffer> implements ShaderDevice {
  readonly kind = "webgpu";
  readonly description: string;
  readonly maxBufferBytes: number;
  readonly maxStorageBuffers: number;
  readonly precisions: Precision[] = ["f32"];
  whyNotMixed?: string;
  protected readonly target: Schedule;
  protected readonly memory = new MemoryPlan((bytes, label) => this.#createBuffer(bytes, label));
  readonly #queue: Queue;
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
    const opened = new WebGpuDevice(found, device);
    if (opened.target.tiles.mixed.length === 0) opened.whyNotMixed = whyNoMatrices();
    else if (!(await showsOverflow(opened))) opened.whyNotMixed = WHY_SATURATED;
    else opened.precisions.push("mixed");
    if (opened.precisions.includes("mixed") && (await roundsToEven(opened))) opened.target.rounding = "hardware";
    return opened;
  }

  private constructor(
    readonly found: FoundAdapter,
    private readonly device: GPUDevice,
  ) {
    super();
    const { info } = found.adapter;
    const { limits } = device;
    this.description = `${info.device} (${info.description}${found.isSoftware ? ", software" : ""})`;
    this.maxBufferBytes = Math.min(limits.maxBufferSize, limits.maxStorageBufferBindingSize);
    this.maxStorageBuffers = limits.maxStorageBuffersPerShaderStage;
    this.isSoftware = found.isSoftware;
    this.#queue = new Queue(device);
    this.target = new Schedule(limits, found);
  }

  precompile(source: ShaderSource): Promise<GPUComputePipeline> {
    const code = assembleShader(source);
    if (!this.#pipelines.has(code)) debugShader(this.description, code);
    return this.#compilePipeline(code);
  }

  dispatch(shader: RawShader, workgroups: number): Promise<void> {
    return this.onWait(this.#dispatch(shader, workgroups));
  }

  release(variables: readonly Variable[]): void {
    for (const buffer of variables.map((variable) => this.memory.forget(variable)))
      if (buffer) {
        this.#heldBytes -= buffer.size;
        this.#queue.destroy(buffer);
      }
  }

  write(variable: Variable, data: HostArray | Uint16Array, offset = 0): void {
    this.#queue.write(this.memory.find(variable), offset * data.BYTES_PER_ELEMENT, data);
  }

  readInto(variable: Variable, offset: number, { buffer, byteOffset, byteLength }: Float32Array): Promise<void> {
    const bytes = new Uint8Array(buffer, byteOffset, byteLength);
    return this.onWait(this.#queue.read(this.memory.find(variable), offset * 4, bytes));
  }

  finish(): Promise<void> {
    return this.onWait(this.#queue.finish());
  }

  profile(work: () => Promise<unknown>): Promise<KernelTiming[]> {
    return this.device.features.has(TIMESTAMPS) ? this.#queue.profile(work) : work().then(() => []);
  }

  async close(): Promise<void> {
    // Dawn crashes if a device goes while it still has callbacks to make.
    await this.#queue.finish().catch(() => {});
    this.device.destroy();
  }

  protected generate(launch: Launch): string {
    return this.target.shader(launch).code;
  }

  protected async load(launches: readonly Launch[], locate: Locate<GPUBuffer>): Promise<RunRange> {
    const prepared = await Promise.all(launches.map((launch) => this.#prepare(launch, locate)));
    const dispatches = unrollLoops(launches).map(({ launch, time }) => prepared[launch](time));
    return (start, end) => this.#queue.dispatch(dispatches.slice(start, end));
  }

  /** The GPU's queue already keeps commands in order. */
  protected enqueue(command: () => Promise<void>): Promise<void> {
    return command();
  }

  async #dispatch(shader: RawShader, workgroups: number): Promise<void> {
    if (!this.#rawShaders.has(shader)) {
      const pipeline = await this.precompile(shader);
      const buffers = bindingNames(shader).map((name) => ({ buffer: this.memory.find(shader.variables[name]) }));
      this.#rawShaders.set(shader, { pipeline, bindings: this.#bind(pipeline, buffers) });
    }
    const summary = {
      layer: "",
      isBackward: false,
      kind: "shader",
      description: `${workgroups} workgroups`,
      flops: 0,
      bytes: 0,
    };
    await this.#queue.dispatch([{ ...this.#rawShaders.get(shader)!, grid: gridOf(workgroups), summary }]);
  }

  async #prepare(launch: Launch, locate: Locate<GPUBuffer>): Promise<(time: number) => Dispatch> {
    const { code, bindings, workgroups, readsTime } = this.target.shader(launch);
    const pipeline = await this.#compilePipeline(code);
    const grid = gridOf(workgroups);
    const summary = summarize(launch);
    return (time) => {
      const parts = bindings.map(({ buffer, start, size }): GPUBufferBinding => {
        const bytes = bytesPerElement[buffer.storage];
        const offset = bytes * start.evaluate({ [TIME]: time });
        return { buffer: locate(buffer), offset, size: roundUp(bytes * size, ALIGNMENT) };
      });
      if (readsTime) parts.push({ buffer: this.#timeBuffer(time) });
      return { pipeline, bindings: this.#bind(pipeline, parts), grid, summary };
    };
  }

  #compilePipeline(code: string): Promise<GPUComputePipeline> {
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
      const usage = GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_DST;
      this.#times[time] = this.device.createBuffer({ size: 16, usage });
      this.#queue.write(this.#times[time], 0, Uint32Array.of(time));
    }
    return this.#times[time];
  }

  async #createBuffer(size: number, label: string): Promise<GPUBuffer> {
    if (size > this.maxBufferBytes) {
      throw new OutOfMemoryError(label, size, `this adapter binds at most ${formatBytes(this.maxBufferBytes)}`);
    }
    this.device.pushErrorScope("out-of-memory");
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.UNIFORM | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    const buffer = this.device.createBuffer({ size, usage, label });
    if (await this.device.popErrorScope()) throw new OutOfMemoryError(label, size, "the GPU's memory is full");
    this.peakBytes = Math.max(this.peakBytes, (this.#heldBytes += size));
    return buffer;
  }
}
