// Training loops of one's own: networks as functions of tensors, and steps that are compiled from formulas over them.

import { Engine as DeviceEngine } from "../trainer/index.js";
import type { Job, OptimizerOptions } from "./job.js";
import type { Shape, Tensor } from "./tensor.js";

export interface EngineOptions {
  /** Where to compute; by default `auto`, which takes a hardware GPU, else the CPU. */
  readonly device?: "cpu" | "webgpu" | "auto";
  /** Threads of the CPU back end; by default one for each core. They change no result. */
  readonly threads?: number;
  /** The seed of initial weights and of dropout; by default 0. */
  readonly seed?: number;
}

export interface NetworkOptions<Input extends string> extends Pick<Job, "layers" | "blocks"> {
  /** The shape of one row of each input. An image's is [channels, height, width]. */
  readonly inputs: Readonly<Record<Input, Shape>>;
}

export interface Network<Input extends string = never> {
  /** The last layer's output for inputs [rows, ...]. Call it within a formula of `compile` or `minimize`, any number of times. */
  apply(inputs: Readonly<Record<Input, Tensor>>): Tensor;
  /** Writes its tensors as safetensors, with PyTorch's names and layouts. The file is replaced whole or not at all. */
  save(file: string): Promise<void>;
  /** Takes its tensors from a file that has all of them, such as one from `save` or a run's `model.safetensors`. */
  load(file: string): Promise<void>;
}

export interface StepOptions<Input extends string> {
  /** The whole shape of each input, rows included. */
  readonly inputs: Readonly<Record<Input, Shape>>;
  /** The networks whose weights the step changes. Gradients flow through any others, which stay as they are. */
  readonly trains: readonly Network<string>[];
  /** The same as a job's `optimizer`. Each network gets its own state, and is clipped by its own norm. */
  readonly optimizer: OptimizerOptions;
}

/** A formula is called once, to build the graph. */
export type Formula<Input extends string> = (inputs: Readonly<Record<Input, Tensor>>) => Tensor;

/** A compiled formula. It takes each input's numbers in row-major order, and copies them before it returns. */
export type Compiled<Input extends string, Result> = (
  values: Readonly<Record<Input, ArrayLike<number>>>,
) => Promise<Result>;

/** A device with networks on it. Calls may overlap, and take effect in order. */
export interface Engine {
  readonly device: "cpu" | "webgpu";
  network<Input extends string>(options: NetworkOptions<Input>): Promise<Network<Input>>;
  /** A function that gives the formula's values. Networks act as in testing: no dropout, and running statistics. */
  compile<Input extends string>(
    inputs: Readonly<Record<Input, Shape>>,
    formula: Formula<Input>,
  ): Promise<Compiled<Input, Float32Array>>;
  /**
   * A step that lowers a `cost` of one value, and gives that value as it was before. Networks act as in training. If a
   * gradient is not finite, its network stays as it was, and this call and all later ones fail.
   */
  minimize<Input extends string>(options: StepOptions<Input>, cost: Formula<Input>): Promise<Compiled<Input, number>>;
  /** Finishes the calls under way, and releases the device. It may be repeated. */
  close(): Promise<void>;
}

export const openEngine = (options: EngineOptions = {}): Promise<Engine> => DeviceEngine.open(options);
