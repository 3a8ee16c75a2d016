// The interface of a back end.

import type { Assignment, Variable } from "./graph/tensor.js";
import type { Precision } from "./lowering/kernel.js";
import type { ReadyEvent } from "./lowering/launches.js";
import type { KernelTiming } from "./lowering/summary.js";
import type { PagedRows } from "./wasm/paged-rows.js";
import type { ThreadWork } from "./wasm/runner.js";
import type { LoadedWork } from "./wasm/threads.js";
import type { RawShader, ShaderSource } from "./webgpu/raw-shader.js";

export const deviceChoices = ["auto", "webgpu", "cpu"] as const;

/** `webgpu` takes any adapter, a software one too; `auto` takes a hardware adapter, else the CPU. */
export type DeviceChoice = (typeof deviceChoices)[number];

/** Host data for a variable, in the variable's own storage type. */
export type HostArray = Float32Array | Uint32Array | Uint8Array;

/** The driver has taken the device away, with all its memory. Another may be opened. */
export class DeviceLostError extends Error {
  override readonly name = "DeviceLostError";
}

export interface Program {
  /**
   * Resolves when the next command may be given. The work may still be under way; commands take effect in order.
   * `onReady` gets the index of each `ReadyEvent` in turn, as soon as a read would give that event's final values.
   */
  run(onReady?: (event: number) => void): Promise<void>;
}

export interface Device {
  readonly kind: DeviceKind;
  /** The hardware, in words for the user. If `auto` fell back to the CPU, it says why. */
  readonly description: string;
  readonly maxBufferBytes: number;
  readonly precisions: readonly Precision[];
  /** Why `precisions` lacks `mixed`, if it does. */
  readonly whyNotMixed?: string;
  /** The peak size of variables and temporaries, or 0 if they lie in the process's own memory. */
  readonly peakBytes: number;

  /** Gives variables their memory, as `compile` does for those that its program uses. */
  allocate(variables: readonly Variable[]): Promise<void>;
  /** Frees variables that no later command will use. The CPU keeps their memory until it closes. */
  release(variables: readonly Variable[]): void;
  compile(assignments: readonly Assignment[], precision?: Precision, events?: readonly ReadyEvent[]): Promise<Program>;
  /**
   * Copies `data` into a variable from element `offset` on. The caller may reuse `data` at once. Elements of less than a
   * word must start at one, and bf16 is given as its bits.
   */
  write(variable: Variable, data: HostArray | Uint16Array, offset?: number): void;
  /**
   * A copy of an f32 variable's elements, once all earlier commands are done. A GPU reads a long run in pieces, so
   * nothing may change those elements until this resolves. Of any other variable, it copies and counts words.
   */
  read(variable: Variable, offset?: number, count?: number): Promise<Float32Array>;
  readInto(variable: Variable, offset: number, values: Float32Array): Promise<void>;
  /** A variable's own memory, on a device that shares the host's. No running program may be using the part touched. */
  hostView?(variable: Variable): Uint32Array;
  /** Resolves when all earlier commands are done. */
  finish(): Promise<void>;
  /** The launches of `work`, in order, or none on a GPU that has no clock. Timing each apart adds a little to it. */
  profile(work: () => Promise<unknown>): Promise<KernelTiming[]>;
  close(): Promise<void>;
}

/** `auto` is `mixed` on a device that has it. */
export const precisionOn = ({ precisions }: Device, setting: Precision | "auto"): Precision =>
  setting === "auto" ? (precisions.includes("mixed") ? "mixed" : "f32") : setting;

// The rest is for the few kernels that no graph can express, such as a hash table's.

export interface HostDevice extends Device {
  readonly threads: number;
  hostView(variable: Variable): Uint32Array;
  /** Zeroed rows of `width` words, outside the device's 4 GiB. The system commits them as they are written. */
  allocateRows(count: number, width: number): PagedRows;
  /** No later command may use them. */
  releaseRows(rows: PagedRows): void;
  /** Loads `work` on the threads. Each run is queued as a command. `bytes` is the shared memory in `setup`, which `release` frees. */
  loadWork<Setup, Args>(work: ThreadWork<Setup, Args>, setup: Setup, bytes?: number): LoadedWork<Args>;
}

export interface ShaderDevice extends Device {
  readonly maxStorageBuffers: number;
  /** Whether its buffers lie in host memory, whose driver may abort where a GPU's reports that it is full. */
  readonly isSoftware: boolean;
  /** Compiles a shader ahead of its first `dispatch`. */
  precompile(source: ShaderSource): Promise<unknown>;
  /** Runs a shader, and resolves as `Program.run` does. It is compiled and bound when it is first seen, and later takes its place among the commands at once. */
  dispatch(shader: RawShader, workgroups: number): Promise<void>;
}

interface Backends {
  cpu: HostDevice;
  webgpu: ShaderDevice;
}
export type DeviceKind = keyof Backends;

/** Makes one function of an implementation for each back end. A table that lacks one does not compile. */
export function byBackend<Args extends unknown[], Result>(table: {
  [Kind in DeviceKind]: (device: Backends[Kind], ...args: Args) => Result;
}): (device: Device, ...args: Args) => Result {
  return (device, ...args) => table[device.kind](device as never, ...args);
}
