// Chooses a back end. Each is loaded only when chosen, so the CPU path never touches Dawn's native library.

import { type Adapter, defaultAdapters } from "./adapters.js";
import type { Device, DeviceChoice } from "./device.js";

export interface DeviceOptions {
  /** The CPU back end's threads; by default, one for each core. Results do not depend on it. */
  readonly threads?: number;
  /** Taken even if it is a software one, and never replaced by the CPU. */
  readonly adapter?: Adapter;
}

export async function openDevice(choice: DeviceChoice, { threads, adapter }: DeviceOptions = {}): Promise<Device> {
  if (choice === "cpu") return openCpu(threads);
  const offer = adapter ? { adapters: [adapter] } : await defaultAdapters(choice);
  const opened = "reason" in offer ? offer : await openAdapter(offer.adapters[0]);
  if (!("reason" in opened)) return opened;
  if (choice === "auto" && !adapter) return openCpu(threads, opened.reason);
  throw new Error(`WebGPU is not available: ${opened.reason}`);
}

async function openCpu(threads?: number, whyNoGpu?: string): Promise<Device> {
  const { CpuDevice } = await import("./wasm/device.js");
  return new CpuDevice(threads, whyNoGpu);
}

async function openAdapter(adapter: Adapter): Promise<Device | { reason: string }> {
  const { findAdapter } = await import("./webgpu/adapter.js");
  const search = await findAdapter(adapter);
  if ("reason" in search) return search;
  const { WebGpuDevice } = await import("./webgpu/device.js");
  return WebGpuDevice.open(search);
}
