// Chooses a back end. Each is loaded only when chosen, so the CPU path never touches Dawn's native library.

import { type Adapter, defaultAdapters } from "./adapters.js";
import type { Device, DeviceChoice, DeviceKind } from "./device.js";

interface DeviceOptions {
  /** The CPU back end's threads; by default, one for each core. Results do not depend on it. */
  readonly threads?: number;
  /** The adapter to open, even a software one. There is then no fallback to the CPU. */
  readonly adapter?: Adapter;
  /** Wraps every wait for the device: a program's `run`, `read`, `readInto`, `finish` and `dispatch`. */
  readonly onWait?: <T>(wait: Promise<T>) => Promise<T>;
}

const OPENERS = {
  async cpu({ threads }: DeviceOptions, whyNoGpu?: string) {
    const { CpuDevice } = await import("./wasm/device.js");
    return new CpuDevice(threads, whyNoGpu);
  },
  async webgpu({ adapter }: DeviceOptions, choice: "auto" | "webgpu") {
    const offer = adapter ? { adapters: [adapter] } : await defaultAdapters(choice);
    if ("reason" in offer) return offer;
    const { findAdapter } = await import("./webgpu/adapter.js");
    const found = await findAdapter(offer.adapters[0]);
    return "reason" in found ? found : (await import("./webgpu/device.js")).WebGpuDevice.open(found);
  },
} satisfies Record<DeviceKind, (options: DeviceOptions, detail: never) => Promise<Device | { reason: string }>>;

export const loadAssembler = (): Promise<typeof import("./wasm/assembler.js")> => import("./wasm/assembler.js");

export async function openDevice(choice: DeviceChoice, options: DeviceOptions = {}): Promise<Device> {
  let device = await (choice === "cpu" ? OPENERS.cpu(options) : OPENERS.webgpu(options, choice));
  if ("reason" in device) {
    if (choice !== "auto" || options.adapter) throw new Error(`WebGPU is not available: ${device.reason}`);
    device = await OPENERS.cpu(options, device.reason);
  }
  if (options.onWait) device.onWait = options.onWait;
  return device;
}
