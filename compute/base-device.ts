// What all back ends share: the steps of compiling a program, and the hook around waits.

import { debugProgram } from "./debug.js";
import type { Program } from "./device.js";
import type { Assignment, Variable } from "./graph/tensor.js";
import type { Buffer } from "./lowering/expression.js";
import type { Precision, Target } from "./lowering/kernel.js";
import { type Launch, type ReadyEvent, runsUntilReady } from "./lowering/launches.js";
import { lower } from "./lowering/lower.js";
import type { MemoryPlan } from "./lowering/memory.js";

export type Locate<Allocation> = (buffer: Buffer) => Allocation;

/** Runs a program's launches, with loops unrolled, from number `start` up to `end` or to the last. */
export type RunRange = (start: number, end?: number) => Promise<void>;

export abstract class BaseDevice<Allocation> {
  abstract readonly description: string;
  abstract readonly precisions: readonly Precision[];
  abstract readonly whyNotMixed?: string;
  protected abstract readonly target: Target;
  protected abstract readonly memory: MemoryPlan<Allocation>;
  onWait = <T>(wait: Promise<T>): Promise<T> => wait;

  allocate(variables: readonly Variable[]): Promise<void> {
    return this.memory.reserve(variables);
  }

  async compile(
    assignments: readonly Assignment[],
    precision: Precision = "f32",
    events: readonly ReadyEvent[] = [],
  ): Promise<Program> {
    if (!this.precisions.includes(precision))
      throw new Error(`${this.description} cannot compute in mixed precision: ${this.whyNotMixed}`);
    const launches = lower(assignments, this.target, precision);
    const locate = await this.memory.place(launches);
    debugProgram(this.description, assignments, launches, (launch, i) => this.generate(launch, i, locate));
    const runRange = await this.load(launches, locate);
    const stops = runsUntilReady(launches, events);
    const runAll: Program["run"] = async (onReady) => {
      for (const [i, stop] of stops.entries()) {
        await runRange(stops[i - 1] ?? 0, stop);
        onReady?.(i);
        await this.afterReady?.();
      }
      await runRange(stops.at(-1) ?? 0);
    };
    return { run: (onReady) => this.onWait(this.enqueue(() => runAll(onReady))) };
  }

  async read(variable: Variable, offset = 0, count = variable.size - offset): Promise<Float32Array> {
    const values = new Float32Array(count);
    await this.readInto(variable, offset, values);
    return values;
  }

  abstract readInto(variable: Variable, offset: number, values: Float32Array): Promise<void>;
  /** The source code of a program's launch number `index`. */
  protected abstract generate(launch: Launch, index: number, locate: Locate<Allocation>): string;
  protected abstract load(launches: readonly Launch[], locate: Locate<Allocation>): RunRange | Promise<RunRange>;
  /** Makes a command take effect after all earlier ones. */
  protected abstract enqueue(command: () => Promise<void>): Promise<void>;
  protected afterReady?(): Promise<void>;
}
