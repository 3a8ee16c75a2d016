// Chooses a back end. Each is loaded only when chosen, so the CPU path never touches Dawn's native library.

import type { Device } from "./device.js";

export const deviceChoices = ["auto", "webgpu", "cpu"] as const;

/** `webgpu` takes any adapter, a software one too; `auto` takes a hardware adapter, else the CPU. */
export type DeviceChoice = (typeof deviceChoices)[number];

export interface DeviceOptions {
  /** The CPU back end's threads; by default, one for each core. Results do not depend on it. */
  readonly threads?: number;
}

export async function openDevice(choice: DeviceChoice, { threads }: DeviceOptions = {}): Promise<Device> {
  if (choice !== "cpu") {
    const { findAdapter } = await import("./webgpu/adapter.js");
    const search = await findAdapter();
    if ("adapter" in search && (choice === "webgpu" || !search.isSoftware)) {
      const { WebGpuDevice } = await import("./webgpu/device.js");
      return WebGpuDevice.open(search);
    }
    if ("reason" in search && choice === "webgpu") throw new Error(`WebGPU is not available: ${search.reason}`);
  }
  const { CpuDevice } = await import("./wasm/device.js");
  return new CpuDevice(threads);
}
