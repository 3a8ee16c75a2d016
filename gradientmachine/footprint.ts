// Whether a device can hold a network's dense tensors, found from their shapes before any has a value.

import * as t from "../compute/index.js";
import { UsageError } from "../files/index.js";
import { formatBytes, formatShape, plural } from "../util/index.js";
import type { TensorSpec } from "./graph.js";
import { GradientMachine } from "./machine.js";
import type { Network } from "./network.js";

const bytesOf = ({ shape, isBf16 }: TensorSpec): number => (isBf16 ? 2 : 4) * t.product(shape);

/** What dense tensors take on a device. */
export const bytesOfTensors = (specs: readonly TensorSpec[]): number => t.sumOf(specs.map(bytesOf));

/** The most that all of a device's buffers may take. WebGPU does not tell a GPU's memory. */
const memoryOf = t.byBackend<[], number>({
  cpu: ({ maxBufferBytes }) => maxBufferBytes,
  webgpu: ({ isSoftware }) => (isSoftware ? t.hostMemoryBytes() : Infinity),
});

interface Footprint {
  readonly bytes: number;
  /** What takes those bytes, in words. */
  readonly text: string;
}

function footprintOf({ parameters, buffers }: Network, stateVectors: number): Footprint {
  const tensors = [...parameters, ...buffers];
  const count = t.sumOf(tensors.map(({ shape }) => t.product(shape)));
  const weights = bytesOfTensors(tensors);
  const state = stateVectors * bytesOfTensors(parameters);
  const training = state > 0 ? `, and their gradient and optimizer state ${formatBytes(state)} more` : "";
  return {
    bytes: weights + state,
    text: `the model's ${plural(count, "weight")} take ${formatBytes(weights)}${training}`,
  };
}

function adviceOn({ kind }: t.Device, stateVectors: number): string {
  const gpu = kind === "cpu" ? "a GPU (scull doctor lists them)" : "a GPU with more memory";
  const training = ", or train less of this one: `lora` freezes its weights, and `lora.bits: 16` halves them";
  return `Use ${gpu} or a smaller model${stateVectors > 0 ? training : ""}`;
}

/**
 * Refuses a network that is sure not to fit. `stateVectors` are the vectors of its parameters' size that training keeps
 * on the device: the gradient and the optimizer's state.
 */
export function checkFits(network: Network, device: t.Device, stateVectors = 0): void {
  const { bytes, text } = footprintOf(network, stateVectors);
  const memory = memoryOf(device);
  if (bytes > memory) {
    const holder = device.kind === "cpu" ? "the CPU back end" : device.description;
    const largest = t.minBy([...network.parameters, ...network.buffers], (spec) => -bytesOf(spec));
    throw new UsageError(
      `${text}, but ${holder} holds ${formatBytes(memory)}. ${adviceOn(device, stateVectors)}. ` +
        `Alone, parameter ${largest.name} needs ${formatBytes(bytesOf(largest))}`,
    );
  }
  const oversized = [...network.parameters, ...network.buffers].find((spec) => bytesOf(spec) > device.maxBufferBytes);
  if (oversized)
    throw new UsageError(
      `${text}. ${oversized.name}, of ${formatShape(oversized.shape)}, needs ${formatBytes(bytesOf(oversized))} in one ` +
        `piece, but the GPU binds at most ${formatBytes(device.maxBufferBytes)}. Use a smaller model, or another device`,
    );
}

/** A machine whose tensors have their memory and no values yet, or an error with the size of all of them. */
export async function createMachineIfFits(
  network: Network,
  device: t.Device,
  stateVectors = 0,
): Promise<GradientMachine> {
  checkFits(network, device, stateVectors);
  return GradientMachine.create(network, device).catch((error: unknown) => {
    if (error instanceof t.OutOfMemoryError)
      error.message += `. In all, ${footprintOf(network, stateVectors).text}. ${adviceOn(device, stateVectors)}`;
    throw error;
  });
}
