// A device that lowers programs and plans their memory as a real one would, but allocates and runs nothing.

import { BaseDevice, type RunRange } from "./base-device.js";
import type { Device, DeviceKind } from "./device.js";
import type { Precision, Target } from "./lowering/kernel.js";
import { type Launch, unrollLoops } from "./lowering/launches.js";
import { MemoryPlan } from "./lowering/memory.js";
import { type KernelSummary, summarize } from "./lowering/summary.js";

/** The GPU that is planned for. These are an NVIDIA H200's limits, to which the matmul's tiles are fitted too. */
const GPU_LIMITS = {
  maxStorageBuffersPerShaderStage: 16,
  maxComputeWorkgroupStorageSize: 48 << 10,
  maxComputeWorkgroupSizeX: 1024,
  maxComputeInvocationsPerWorkgroup: 1024,
};
const GPU = { isSoftware: false, matrices: { side: 16, subgroupSize: 32 } };

const BACKENDS: Record<DeviceKind, () => Promise<[Target, precisions: Precision[], maxBufferBytes: number]>> = {
  cpu: async () => [(await import("./wasm/device.js")).TARGET, ["f32"], 2 ** 32],
  webgpu: async () => [new (await import("./webgpu/schedule.js")).Schedule(GPU_LIMITS, GPU), ["f32", "mixed"], 2 ** 31],
};

export class DryRunDevice extends BaseDevice<object> implements Device {
  readonly description = "a dry run";
  readonly whyNotMixed = undefined;
  /** The launches of the last program that was compiled, with loops unrolled. */
  launches: KernelSummary[] = [];
  peakBytes = 0;
  largest = { label: "", bytes: 0 };
  protected readonly memory = new MemoryPlan((bytes, label) => {
    this.peakBytes += bytes;
    if (bytes > this.largest.bytes) this.largest = { label, bytes };
    return {};
  });

  static async open(kind: DeviceKind): Promise<DryRunDevice> {
    return new DryRunDevice(kind, ...(await BACKENDS[kind]()));
  }

  private constructor(
    readonly kind: DeviceKind,
    protected readonly target: Target,
    readonly precisions: readonly Precision[],
    readonly maxBufferBytes: number,
  ) {
    super();
  }

  release(): void {}

  write(): void {}

  async readInto(): Promise<void> {}

  async finish(): Promise<void> {}

  async profile(): Promise<never[]> {
    return [];
  }

  async close(): Promise<void> {}

  protected generate(): string {
    return "";
  }

  protected load(launches: readonly Launch[]): RunRange {
    const summaries = launches.map(summarize);
    this.launches = unrollLoops(launches).map(({ launch }) => summaries[launch]);
    return async () => {};
  }

  protected enqueue(command: () => Promise<void>): Promise<void> {
    return command();
  }
}
