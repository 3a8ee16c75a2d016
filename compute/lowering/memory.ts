// The memory plan. Variables keep their allocation; temporaries whose lives do not overlap share one, within a program
// and across all the programs of a device, since those run one at a time.

import { roundUp } from "../arithmetic.js";
import { Variable } from "../graph/tensor.js";
import { type Buffer, byteLength } from "./expression.js";
import { buffersOf, type Kernel } from "./kernel.js";

/** A buffer that the device cannot hold. `label` is that of the tensor that needed it. */
export class OutOfMemoryError extends Error {
  override readonly name = "OutOfMemoryError";

  constructor(label: string, bytes: number, reason: string) {
    super(`${label || "a tensor"} needs ${mebibytes(bytes)} in one piece, but ${reason}`);
  }
}

export const mebibytes = (bytes: number): string => `${Number((bytes / 2 ** 20).toFixed(1))} MiB`;

/** Kernels read and write whole vectors, so every allocation is a whole number of the widest. */
const ALIGNMENT = 16;

export class MemoryPlan<Allocation> {
  readonly #variables = new Map<Buffer, Allocation>();
  readonly #pool: { bytes: number; allocation: Allocation }[] = [];

  /** `allocate` gives zeroed memory, or throws an OutOfMemoryError. */
  constructor(private readonly allocate: (bytes: number, label: string) => Allocation | Promise<Allocation>) {}

  async reserve(variables: Iterable<Buffer>): Promise<void> {
    for (const variable of variables) {
      if (this.#variables.has(variable)) continue;
      this.#variables.set(variable, await this.allocate(roundUp(byteLength(variable), ALIGNMENT), variable.label));
    }
  }

  find(variable: Variable): Allocation {
    const allocation = this.#variables.get(variable);
    if (allocation === undefined) throw new Error("a variable was used before it was allocated on this device");
    return allocation;
  }

  /** Returns a variable's allocation, if it has one, for the caller to free. */
  forget(variable: Variable): Allocation | undefined {
    const allocation = this.#variables.get(variable);
    this.#variables.delete(variable);
    return allocation;
  }

  /** Finds memory for every buffer of a program. */
  async place(kernels: readonly Kernel[]): Promise<(buffer: Buffer) => Allocation> {
    // Whatever a loop touches is in use from its first kernel to its last.
    const together = (kernel: Kernel): Kernel[] =>
      kernel.loop ? kernels.filter(({ loop }) => loop === kernel.loop) : [kernel];
    const uses = kernels.map((kernel) => [...new Set(together(kernel).flatMap((member) => [...buffersOf(member)]))]);
    await this.reserve(uses.flat().filter((buffer) => buffer instanceof Variable));
    const lastUse = new Map(uses.flatMap((buffers, step) => buffers.map((buffer) => [buffer, step] as const)));
    const placed = new Map(this.#variables);
    const busyUntil = new Map<Allocation, number>();
    for (const [step, buffers] of uses.entries()) {
      for (const buffer of buffers.filter((candidate) => !placed.has(candidate))) {
        const isFree = (allocation: Allocation): boolean => (busyUntil.get(allocation) ?? -1) < step;
        const allocation = await this.#bestFit(buffer, isFree);
        placed.set(buffer, allocation);
        busyUntil.set(allocation, lastUse.get(buffer)!);
      }
    }
    return (buffer) => placed.get(buffer)!;
  }

  async #bestFit(buffer: Buffer, isFree: (allocation: Allocation) => boolean): Promise<Allocation> {
    const bytes = roundUp(byteLength(buffer), ALIGNMENT);
    // A small buffer in a far larger slot would make the next large one allocate afresh.
    const slot = this.#pool.find((free) => free.bytes >= bytes && free.bytes <= 8 * bytes && isFree(free.allocation));
    if (slot) return slot.allocation;
    const allocation = await this.allocate(bytes, buffer.label);
    this.#pool.push({ bytes, allocation });
    this.#pool.sort((a, b) => a.bytes - b.bytes);
    return allocation;
  }
}
