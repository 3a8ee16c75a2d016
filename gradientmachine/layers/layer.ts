// The interface of a layer: one declaration of its options, description and formula. A layer names no device and has
// no backward code.

import { z } from "zod";
import type { Precision, Random, Shape, Tensor } from "../../compute/index.js";
import type { hashingShape, TableConfig } from "../../optimizers/index.js";
import { type Activation, activations } from "../activations.js";
import type { Constraint } from "../batch.js";
import { createSchema, type Declaration, type Parsed, type Schema } from "../declaration.js";
import type { Refuse } from "../errors.js";
import type { Items, Value } from "../rows.js";

/** Draws a parameter's next initial value. */
export type Initializer = (random: Pick<Random, "uniform" | "normal">) => number;

export const filledWith =
  (value: number): Initializer =>
  () =>
    value;

/** Uniform on ±1/√fanIn, as PyTorch starts both weights and biases. */
export const scaledUniform =
  (fanIn: number): Initializer =>
  (random) =>
    (2 * random.uniform() - 1) / Math.sqrt(fanIn);

export const standardNormal: Initializer = (random) => random.normal();

/** A statistic's value after a batch. `momentum`, if given, replaces the layer's own. */
export type StatisticUpdate = (old: Tensor, momentum?: Tensor) => Tensor;

export type TableStorage = Pick<TableConfig, "size" | "rows" | keyof typeof hashingShape>;

/** A run of a weight's rows that a job may give an adapter, by the name LAYER or, with a `part`, LAYER.PART. */
export interface Projection {
  readonly part?: string;
  readonly firstRow: number;
  readonly rows: number;
}

/** What a layer may ask of the network that it is part of. */
export interface LayerContext {
  readonly name: string;
  readonly training: boolean;
  readonly precision: Precision;
  readonly inputs: readonly Value[];
  /** `validMask`, `count` and `sequence` describe the first axis of the layer's first input. */
  readonly validMask: Items["validMask"];
  readonly count: Items["count"];
  readonly sequence: Items["sequence"];
  /** A tensor that the optimizer trains, named LAYER.NAME. */
  parameter(name: string, shape: Shape, initializer: Initializer): Tensor;
  /** A tensor that is saved with the weights, and that training replaces with `next(old)` after each batch. */
  statistic(name: string, shape: Shape, initializer: Initializer, next?: StatisticUpdate): Tensor;
  /** A row for each id of the first input, [items · count, size], from a sparse table named LAYER.NAME. */
  lookUp(name: string, storage: TableStorage, initializer: Initializer): Tensor;
  isFrozen(name: string): boolean;
  /**
   * `y` plus the output of any adapters, where `y` is the product of `x` and the `projections` of the tensor `weight`.
   * `items` are those of `x`, if they are not the first input's.
   */
  adapt(y: Tensor, x: Tensor, weight: string, projections: readonly Projection[], items?: Items): Tensor;
  /** Uniform on [0, 1], determined by the seed, the step, the layer and the row of the global batch, on any trainer. */
  noise(shape: Shape): Tensor;
  /** A tensor that the host computes once. */
  constant(shape: Shape, value: (i: number) => number): Tensor;
  /** Some columns of a matrix [items, width], in any order. */
  pickColumns(x: Tensor, columns: readonly number[]): Tensor;
  /** Sets one of the declared `outputs`. */
  output(name: string, value: Tensor): void;
  /** Adds a condition that the data loader checks for every row. */
  addConstraint(constraint: Constraint): void;
  readonly refuse: Refuse;
}

export const count = z
  .int()
  .positive()
  .max(2 ** 31);

/** JavaScript would move a key that is a whole number to the front, and a dot makes LAYER.weight ambiguous. */
export const nameSchema = z.string().regex(/^(?!\d+$)[^.]+$/, "expected a name that has no dot and is not a number");

/** A layer's name may have dots, as the path of a PyTorch module has. YAML would read one of digits and a dot as a number. */
export const layerNameSchema = z
  .string()
  .regex(/^(?![\d.]+$)[^.]+(\.[^.]+)*$/, "expected a name that is not a number, and has text on both sides of any dot");

export const activationSchema = z.enum(Object.keys(activations) as Activation[]);

export const common = {
  input: z
    .union([z.string(), z.array(z.string()).min(1)])
    .optional()
    .describe("Earlier layers or inputs. By default, the layer before."),
  activation: activationSchema.optional(),
};

/** The tokens that one output token depends on, as inclusive ranges of offsets in time. */
export type ReceptiveField = readonly (readonly [number, number])[];

export const EVERY_TOKEN: ReceptiveField = [[-Infinity, Infinity]];

/**
 * What a layer takes and gives. By default it takes one input of numbers, and treats a token as it does a row. Rows
 * that meet a sequence are repeated for each of its tokens, unless the layer takes its inputs `apart`.
 */
export interface Signature<Options = object> {
  readonly takes?: "several" | "ids" | "sequence" | "apart";
  /** For a layer of a fixed number of inputs, more than one: what each is, in order. */
  readonly inputs?: readonly string[];
  /** The indices of the inputs that may be ids, which arrive as numbers. */
  readonly takesIds?: readonly number[];
  /** Whether inputs may be sparse. The layer must then read them through their `sparse`. */
  readonly takesSparse?: boolean;
  /** Whether the layer gives one row for each sequence. */
  pools?(options: Options): boolean;
  /** Whether the layer makes a sequence from each row. All have the same length, which its result shows. */
  readonly makesTokens?: boolean;
  /** Further outputs, which later layers read as LAYER.NAME. */
  outputs?(options: Options): readonly string[];
  /** For a layer whose row is several vectors of one length: that length. */
  fieldSize?(options: Options): number;
  /** For a layer that looks along a sequence: how far, in its input of this number. */
  receptiveField?(options: Options, input: number): ReceptiveField;
  /** For a layer that takes a sequence or looks along one: whether it is right for a sequence that has a `cache`. */
  decodes?(options: Options): boolean;
  /** In mixed precision: `f16` rounds the output, and `promote` does so if all inputs are rounded. Otherwise it is f32. */
  readonly autocast?: "f16" | "promote";
  /** The activation that the layer is equivalent to. */
  readonly applies?: Activation;
  /** The sources whose values it only moves, picks or blends: if they are all probabilities, so is its output. */
  passthrough?(options: Options, sources: readonly string[]): readonly string[];
}

export const allSources = (_: object, sources: readonly string[]): readonly string[] => sources;

export interface BuiltInLayer<Type extends string, Options extends z.ZodRawShape>
  extends Declaration<Type, Options>, Signature<Parsed<Options>> {
  /** The names of its parameters and statistics, for the docs. */
  readonly tensors?: string;
  build(inputs: Tensor[], layer: LayerContext, options: Parsed<Options>): Tensor;
}

export function defineLayer<const Type extends string, Options extends z.ZodRawShape>(
  definition: BuiltInLayer<Type, Options>,
): BuiltInLayer<Type, Options> & { readonly schema: Schema<Type, typeof common & Options> } {
  return { ...definition, schema: createSchema(definition, common) };
}
