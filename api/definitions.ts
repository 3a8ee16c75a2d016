// Layers, costs and optimizers that are defined outside the package. Each definition gives a function from options to
// the entry that a job holds.

import { constant, Tensor as GraphTensor } from "../compute/index.js";
import type { CostCode, LayerCode } from "../gradientmachine/index.js";
import { traceRule } from "../optimizers/index.js";
import { UsageError } from "./errors.js";
import type { CostOptions, LayerOptions, OptimizerOptions } from "./job.js";
import type { Operand, Shape, Tensor } from "./tensor.js";

type Custom<Entry> = Extract<Entry, { type: "custom" }>;

/** The options that every entry of a kind takes. */
type Common<Entry> = Omit<
  Custom<Entry>,
  "type" | "definition" | "with" | "code" | "receptiveField" | "state" | "formula"
>;

/** Its argument may be left out if no option is required. */
type Maker<Options, Entry> = (
  ...options: object extends Options & Common<Entry> ? [(Options & Common<Entry>)?] : [Options & Common<Entry>]
) => Entry;

const COMMON = {
  layer: ["input", "activation"] satisfies (keyof Common<LayerOptions>)[],
  cost: [
    "label",
    "input",
    "weight",
    "rowWeight",
    "autoencoder",
    "name",
    "head",
  ] satisfies (keyof Common<CostOptions>)[],
  optimizer: [
    "learningRate",
    "weightDecay",
    "l1",
    "clipNorm",
    "clipValue",
    "schedule",
    "average",
  ] satisfies (keyof Common<OptimizerOptions>)[],
};

/** Returns a function from options to a job's entry. `fields` gets those options that are the definition's own. */
function createMaker<Entry>(kind: keyof typeof COMMON, definition: string, fields: (own: object) => object) {
  const names: string[] = COMMON[kind];
  return (options: object = {}): Entry => {
    const [common, own] = [true, false].map((isCommon) =>
      Object.fromEntries(Object.entries(options).filter(([name]) => names.includes(name) === isCommon)),
    );
    return { ...common, type: "custom", definition, ...fields(own) } as Entry;
  };
}

/** Refuses a tensor of another installation of scull, as when a global command runs a job that imports a local one. */
function expectThisCopy(given: unknown): GraphTensor {
  if (given instanceof GraphTensor) return given;
  throw new UsageError("it imports another copy of scull than the one that is running. Use npx scull in its project");
}

/** What a layer's formula may ask for. */
export interface LayerContext {
  /** Whether this is the graph that trains, rather than one that tests or predicts. */
  readonly training: boolean;
  /**
   * A tensor that the optimizer trains, saved as LAYER.NAME. It starts as `start`, a number or a function that draws
   * each element. By default it is uniform on ±1/√n, where n is the product of all its sizes but the first.
   */
  parameter(
    name: string,
    shape: Shape,
    start?: number | ((random: Record<"uniform" | "normal", () => number>) => number),
  ): Tensor;
  /** Uniform on [0, 1], new at each step, and the same for a row whichever trainer computes it. Rows come first. */
  noise(shape: Shape): Tensor;
  /** Only a layer that has a `receptiveField` may read this. */
  readonly sequence: {
    /** Each step's place in its sequence, from 0, as [rows, steps]. */
    readonly positions: Tensor;
    /** Each row's number of tokens, as [rows]. The steps from there on are padding. It is at least 1. */
    readonly lengths: Tensor;
  };
}

/** The first and the last token that a token's result depends on, as offsets from it. Either may be infinite. */
export type ReceptiveField = readonly [from: number, to: number];

export interface LayerDefinition<Options> {
  /** A saved model finds its code again by this name. */
  readonly type: string;
  /**
   * Makes it a layer of whole sequences: its inputs, its result and its noise are then [rows, steps, ...], with zeros
   * as the inputs' padding. Causal attention has [-Infinity, 0], and a layer that only reads positions has [0, 0].
   */
  readonly receptiveField?: ReceptiveField | ((options: Options) => ReceptiveField);
  /**
   * The layer's formula, which is called whenever a graph is built. Each tensor has a first axis of rows, or of tokens,
   * and an image's channels come last. Rows must not affect one another, since some only pad a batch.
   */
  build(inputs: Tensor[], layer: LayerContext, options: Options): Tensor;
}

/** Its options are plain data, and are saved with the model. It also takes `input` and `activation`. */
export function defineLayer<Options extends object = object>(
  definition: LayerDefinition<Options>,
): Maker<Options, LayerOptions> {
  const code: LayerCode = (inputs, layer, options) =>
    definition.build(inputs.map(expectThisCopy), layer, options as Options) as GraphTensor;
  return createMaker("layer", definition.type, (own) => {
    const { type, receptiveField: given } = definition;
    if (given === undefined) return { with: own, code };
    return {
      with: own,
      code,
      receptiveField: asJson(typeof given === "function" ? given(own as Options) : given, type),
    };
  });
}

/** JSON has no infinities, so a job has null for them. */
function asJson(field: ReceptiveField, type: string): (number | null)[] {
  const isOffset = (offset: number, side: number): boolean =>
    Number.isInteger(offset) || offset === [-Infinity, Infinity][side];
  if (!Array.isArray(field) || field.length !== 2 || !field.every(isOffset) || field[0] > field[1])
    throw new UsageError(
      `the layer ${type}: expected a receptiveField of two offsets in order, such as [-Infinity, 0], found ${String(field)}`,
    );
  return field.map((offset: number) => (Number.isFinite(offset) ? offset : null));
}

export interface CostDefinition<Options> {
  /** A saved model finds its code again by this name. */
  readonly type: string;
  /**
   * The loss of each row, [rows], or of each of its values, which are then averaged. For a class input, `output` has a
   * logit for each class, and `label` is one-hot. Both are [rows, size].
   */
  loss(output: Tensor, label: Tensor, options: Options): Tensor;
  /** For a dense label: the prediction, if it is not the output itself. The output may then have any size. */
  predict?(output: Tensor, options: Options): Tensor;
}

/** Its options are plain data, and are saved with the model. It also takes `label`, and all else that every cost does. */
export function defineCost<Options extends object = object>(
  definition: CostDefinition<Options>,
): Maker<Options, CostOptions> {
  const code: CostCode = (options) => ({
    loss: (output, label) => definition.loss(expectThisCopy(output), label, options as Options) as GraphTensor,
    predict:
      definition.predict &&
      ((output) => definition.predict!(expectThisCopy(output), options as Options) as GraphTensor),
  });
  return createMaker("cost", definition.type, (own) => ({ with: own, code }));
}

export interface OptimizerDefinition<Options, State extends string> {
  /** Up to 32 letters and digits, as are the names of its state. */
  readonly type: string;
  /** The numbers that it keeps for each weight, at most 8. They start at zero. */
  readonly state?: readonly State[];
  /**
   * One weight's update, in element-wise functions: the weight moves by −learningRate · `direction`. `gradient` has been
   * clipped, and has the weight decay in it. `step` counts from 1.
   */
  update(
    now: Readonly<Record<"gradient" | "weight" | "step" | NoInfer<State>, Tensor>>,
    options: Options,
  ): Readonly<Record<"direction" | NoInfer<State>, Operand>>;
}

/**
 * The formula is recorded as data, so servers and saved runs need no code. It also takes `learningRate`, and all else
 * that every optimizer does.
 */
export function defineOptimizer<Options extends object = object, const State extends string = never>(
  definition: OptimizerDefinition<Options, State>,
): Maker<Options, OptimizerOptions> {
  const { type, state = [] } = definition;
  return createMaker("optimizer", type, (own) => {
    try {
      const formula = traceRule(state, (now: Record<string, Tensor>) => {
        const next = Object.entries<Operand>(
          definition.update(now as Parameters<typeof definition.update>[0], own as Options),
        );
        return Object.fromEntries(
          next.map(([name, x]) => [name, typeof x === "number" ? constant(x) : (x as GraphTensor)]),
        );
      });
      return { state: [...state], formula };
    } catch (cause) {
      const reason = cause instanceof Error ? cause.message : String(cause);
      throw new UsageError(`the optimizer ${type}: ${reason}`, { cause });
    }
  });
}
