// What the rest of scull knows of a back end.

import type { Assignment, Variable } from "./graph/tensor.js";
import type { Precision } from "./lowering/kernel.js";
import type { Mark } from "./lowering/launches.js";
import type { KernelTiming } from "./lowering/summary.js";

export const deviceChoices = ["auto", "webgpu", "cpu"] as const;

/** `webgpu` takes any adapter, a software one too; `auto` takes a hardware adapter, else the CPU. */
export type DeviceChoice = (typeof deviceChoices)[number];

/** Host data for a variable, in the variable's own storage type. */
export type HostArray = Float32Array | Uint32Array | Uint8Array;

/** One array of all the values of `parts`, which is the part itself if there is only one. */
export function joinArrays(parts: readonly Float32Array[]): Float32Array {
  if (parts.length === 1) return parts[0];
  const whole = new Float32Array(parts.reduce((length, part) => length + part.length, 0));
  parts.reduce((start, part) => (whole.set(part, start), start + part.length), 0);
  return whole;
}

/** The driver has taken the device away, with all its memory. Another may be opened. */
export class DeviceLostError extends Error {
  override readonly name = "DeviceLostError";
}

export interface Program {
  /**
   * Resolves when the next command may be given. The work may still be under way; commands take effect in order.
   * `reached` is told of each of its marks in turn, as soon as a read would give that mark's last values.
   */
  run(reached?: (mark: number) => void): Promise<void>;
}

interface Compiler {
  /** The hardware, in words for the user. That of a CPU that `auto` fell back to says why. */
  readonly description: string;
  readonly maxBufferBytes: number;
  readonly precisions: readonly Precision[];
  /** Why `precisions` lacks `mixed`, if it does. */
  readonly whyNotMixed?: string;

  /** Gives variables their memory, as `compile` does for those that its program uses. */
  allocate(variables: readonly Variable[]): Promise<void>;
  compile(assignments: readonly Assignment[], precision?: Precision, marks?: readonly Mark[]): Promise<Program>;
  /** Copies `data` into a variable from element `offset` on. The caller may reuse `data` at once. */
  write(variable: Variable, data: HostArray, offset?: number): void;
  /**
   * A copy of an f32 variable's elements, once all earlier commands are done. A GPU reads a long run in pieces, so
   * nothing may change those elements until this resolves.
   */
  read(variable: Variable, offset?: number, count?: number): Promise<Float32Array>;
  /** Resolves when all earlier commands are done. */
  finish(): Promise<void>;
  /** The launches of `work`, in order, or none on a GPU that has no clock. Timing each apart adds a little to it. */
  profile(work: () => Promise<unknown>): Promise<KernelTiming[]>;
  close(): Promise<void>;
}

// The rest is for the few kernels that no graph can say, such as a hash table's.

/** Between the rows of `values` and those of `pages` that `slots` names. A slot that is not there is passed over. */
export interface RowCopy {
  /** They hold `count` slots from `first` on, 2 ** `pageBits` in each. */
  readonly pages: readonly Uint32Array[];
  readonly pageBits: number;
  readonly first: number;
  readonly count: number;
  /** The words in a row. */
  readonly width: number;
  /** Each is from `wordsOf`. */
  readonly slots: Uint32Array;
  readonly values: Uint32Array;
  /** Whether the copy is to the pages. If so, no slot may come twice. */
  readonly writes: boolean;
}

export interface HostDevice extends Compiler {
  readonly kind: "cpu";
  readonly threads: number;
  /** A variable's own memory. It may be touched once `finish` has resolved, until the next program runs. */
  wordsOf(variable: Variable): Uint32Array;
  /** Zeros, so many in each page. They lie outside its own memory, which ends at 4 GiB, and are taken up as they are written. */
  allocatePages(words: readonly number[]): Uint32Array[];
  /** Empties that very list, which copies share. No command that is unfinished, or any later one, may use its pages. */
  releasePages(pages: Uint32Array[]): void;
  /** Returns a command that makes the copy for the first `length` slots. */
  compileCopy(copy: RowCopy): (length: number) => Promise<void>;
}

/** WGSL whose binding i is `variables[i]`. A grid of more than `GRID_WIDTH` workgroups is folded into rows of that many. */
export interface RawShader {
  readonly code: string;
  readonly variables: readonly Variable[];
}

export const GRID_WIDTH = 65535;

export interface ShaderDevice extends Compiler {
  readonly kind: "webgpu";
  readonly maxStorageBuffers: number;
  /** Whether its buffers lie in host memory, whose driver may abort where a GPU's reports that it is full. */
  readonly isSoftware: boolean;
  /** The most that variables and temporaries have held at once. */
  readonly peakBytes: number;
  /** As `read`, into memory that the caller has. */
  readInto(variable: Variable, offset: number, values: Float32Array): Promise<void>;
  /** Spares the first `dispatch` of this code its compiling. */
  precompile(code: string): Promise<unknown>;
  /** As `Program.run`. A shader is compiled and bound when it is first seen. */
  dispatch(shader: RawShader, workgroups: number): Promise<void>;
  /** Frees variables that no later command will use. */
  release(variables: readonly Variable[]): void;
}

export type Device = HostDevice | ShaderDevice;
