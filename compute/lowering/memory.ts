// The memory plan. Variables keep their allocation; temporaries whose lives do not overlap share one, within a program
// and across all the programs of a device, since those run one at a time.

import { totalmem } from "node:os";
import { UsageError } from "../../files/index.js";
import { appendTo, formatBytes } from "../../util/index.js";
import { roundUp } from "../arithmetic.js";
import { Variable } from "../graph/tensor.js";
import { type Buffer, byteLength } from "./expression.js";
import { buffersOf } from "./kernel.js";
import type { Launch } from "./launches.js";

/** A buffer that the device cannot hold. `label` is that of the tensor that needed it. */
export class OutOfMemoryError extends UsageError {
  override readonly name = "OutOfMemoryError";

  constructor(label: string, bytes: number, reason: string) {
    super(`${label || "a tensor"} needs ${formatBytes(bytes)} in one piece, but ${reason}`);
  }
}

/** The CPU back end's one memory is full. Sparse tables lie outside it. */
export class HeapFullError extends OutOfMemoryError {}

/** What the machine has, or what its container may use. */
export const hostMemoryBytes = (): number => Math.min(totalmem(), process.constrainedMemory() || Infinity);

/** Throws if `bytes` exceed the host's memory. The system commits pages lazily, so allocating them would not fail. */
export function checkFitsHost(label: string, bytes: number): void {
  const max = hostMemoryBytes();
  if (bytes > max) throw new OutOfMemoryError(label, bytes, `this machine has ${formatBytes(max)}`);
}

/** Kernels read and write whole vectors, so every allocation is a whole number of the widest. */
export const ALIGNMENT = 16;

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

  /** Finds memory for every buffer of a program. The largest choose first, and smaller ones fill the gaps in time. */
  async place(launches: readonly Launch[]): Promise<(buffer: Buffer) => Allocation> {
    const lifetimes = [...lifetimesOf(launches)];
    await this.reserve(lifetimes.map(([buffer]) => buffer).filter((buffer) => buffer instanceof Variable));
    const placed = new Map(this.#variables);
    const users = new Map<Allocation, Lifetime[]>();
    for (const [buffer, lifetime] of lifetimes.toSorted(([a], [b]) => byteLength(b) - byteLength(a))) {
      if (placed.has(buffer)) continue;
      const isFree = (allocation: Allocation): boolean =>
        (users.get(allocation) ?? []).every(({ first, last }) => last < lifetime.first || lifetime.last < first);
      const allocation = await this.#bestFit(buffer, isFree);
      placed.set(buffer, allocation);
      appendTo(users, allocation, lifetime);
    }
    return (buffer) => placed.get(buffer)!;
  }

  async #bestFit(buffer: Buffer, isFree: (allocation: Allocation) => boolean): Promise<Allocation> {
    const bytes = roundUp(byteLength(buffer), ALIGNMENT);
    const slot = this.#pool.find((free) => free.bytes >= bytes && isFree(free.allocation));
    if (slot) return slot.allocation;
    const allocation = await this.allocate(bytes, buffer.label);
    this.#pool.push({ bytes, allocation });
    this.#pool.sort((a, b) => a.bytes - b.bytes);
    return allocation;
  }
}

/** The first and last launch that use a buffer. */
interface Lifetime {
  readonly first: number;
  readonly last: number;
}

/** Whatever a loop touches is in use from its first launch to its last. */
function lifetimesOf(launches: readonly Launch[]): Map<Buffer, Lifetime> {
  const loops = launches.map(([{ loop }]) => loop);
  const lifetimes = new Map<Buffer, Lifetime>();
  for (const [at, loop] of loops.entries()) {
    const [first, last] = loop ? [loops.indexOf(loop), loops.lastIndexOf(loop)] : [at, at];
    for (const buffer of launches[at].flatMap((kernel) => [...buffersOf(kernel)]))
      lifetimes.set(buffer, { first: lifetimes.get(buffer)?.first ?? first, last });
  }
  return lifetimes;
}
