// Chooses a back end. Each is loaded only when chosen, so the CPU path never touches Dawn's native library.

import type { Adapter } from "./adapters.js";
import type { Device, DeviceChoice } from "./device.js";

export interface DeviceOptions {
  /** The CPU back end's threads; by default, one for each core. Results do not depend on it. */
  readonly threads?: number;
  /** Taken even if it is a software one, and never replaced by the CPU. */
  readonly adapter?: Adapter;
}

export async function openDevice(choice: DeviceChoice, { threads, adapter }: DeviceOptions = {}): Promise<Device> {
  if (choice !== "cpu") {
    const { findAdapter } = await import("./webgpu/adapter.js");
    const search = await findAdapter(adapter);
    const isDemanded = choice === "webgpu" || adapter !== undefined;
    if ("adapter" in search && (isDemanded || !search.isSoftware)) {
      const { WebGpuDevice } = await import("./webgpu/device.js");
      return WebGpuDevice.open(search);
    }
    if ("reason" in search && isDemanded) throw new Error(`WebGPU is not available: ${search.reason}`);
  }
  const { CpuDevice } = await import("./wasm/device.js");
  return new CpuDevice(threads);
}
