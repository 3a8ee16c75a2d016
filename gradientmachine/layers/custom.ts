// A layer that a user has defined. Its formula is code, which a job can hold only if it is a module or an object.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { formatShape } from "../../util/index.js";
import { asTokens, byStep, perRow } from "../rows.js";
import { defineLayer, filledWith, type Initializer, type LayerContext, nameSchema, scaledUniform } from "./layer.js";

export interface CustomSequence {
  readonly positions: t.Tensor;
  readonly lengths: t.Tensor;
}

/** The part of `LayerContext` that a user's formula gets. api/definitions.ts documents it. */
export interface CustomContext {
  readonly training: boolean;
  parameter(name: string, shape: t.Shape, start?: number | Initializer): t.Tensor;
  noise(shape: t.Shape): t.Tensor;
  readonly sequence: CustomSequence;
}

export type LayerCode = (inputs: t.Tensor[], layer: CustomContext, options: object) => t.Tensor;

/** The keys that a user's layer and cost share. */
export function customShape<Code>(): {
  definition: z.ZodString;
  with: z.ZodDefault<z.ZodRecord<z.ZodString, z.ZodJSONSchema>>;
  code: z.ZodOptional<z.ZodType<Code>>;
} {
  return {
    definition: z.string().min(1).describe("The name that its definition gives it."),
    with: z.record(z.string(), z.json()).default({}).describe("Its own options."),
    code: z
      .unknown()
      .refine((value): value is Code => typeof value === "function", "expected a function")
      .optional()
      .describe("Its formula, which is not saved."),
  };
}

/** The axes that all of a formula's inputs, its noise and its result begin with. */
export type LeadingAxes = readonly [rows: number] | readonly [rows: number, steps: number];

const beginsWith = (shape: t.Shape, axes: LeadingAxes): boolean => axes.every((size, axis) => shape[axis] === size);

const describeAxes = ([rows, steps]: LeadingAxes): string =>
  steps === undefined ? `${rows} rows as the first axis` : `${rows} rows and ${steps} steps as the first two axes`;

/** Runs a user's formula, and reports its errors as faults in the job. */
export function runCustom(
  definition: string,
  axes: LeadingAxes,
  { refuse }: Pick<LayerContext, "refuse">,
  formula: () => unknown,
): t.Tensor {
  let result: unknown;
  try {
    result = formula();
  } catch (error) {
    refuse("type", `${definition} failed: ${error instanceof Error ? error.message : String(error)}`);
  }
  if (!(result instanceof t.Tensor)) return refuse("type", `expected ${definition} to return a tensor`);
  if (!beginsWith(result.shape, axes))
    refuse("type", `expected ${definition} to keep its ${describeAxes(axes)}, found ${formatShape(result.shape)}`);
  return result.shape.length > axes.length ? result : t.reshape(result, [...axes, 1]);
}

/** What a formula gets its tensors from: a network, or a trace. */
interface Provider extends Pick<LayerContext, "training" | "parameter" | "noise"> {
  readonly sequence?: CustomSequence;
}

export function createContext({ training, parameter, noise, sequence }: Provider, axes: LeadingAxes): CustomContext {
  const taken = new Set<string>();
  return {
    training,
    parameter(name, shape, start = scaledUniform(t.product(shape.slice(1)))) {
      if (!nameSchema.safeParse(name).success || taken.size === taken.add(name).size)
        throw new Error(`expected a new name for a parameter, with no dot, found "${name}"`);
      if (typeof start !== "number" && typeof start !== "function")
        throw new Error(`expected a number or a function to start the parameter ${name}`);
      return parameter(name, shape, typeof start === "number" ? filledWith(start) : start);
    },
    noise(shape) {
      if (!beginsWith(shape, axes)) throw new Error(`expected noise to have the ${describeAxes(axes)}`);
      return noise(shape);
    },
    get sequence() {
      if (!sequence) throw new Error("only a definition that has a receptiveField can read `sequence`");
      return sequence;
    },
  };
}

/** A layer has one stream of noise for each item, and each call of the result takes the next `width` numbers of it. */
function noiseStream(layer: LayerContext): (shape: t.Shape) => t.Tensor {
  const items = layer.validMask.size;
  let draws = 0;
  return (shape) => {
    const width = t.product(shape) / items;
    draws += width;
    return t.reshape(t.slice(layer.noise([items, draws]), 1, draws - width, width), shape);
  };
}

const swapFirstAxes = (x: t.Tensor): t.Tensor => t.transpose(x, [1, 0, ...t.range(x.shape.length).slice(2)]);

type Run = (inputs: t.Tensor[], provider: Provider, axes: LeadingAxes) => t.Tensor;

/** Tokens lie time first, and a user's sequences rows first. */
function runOnSequences(tokens: readonly t.Tensor[], layer: LayerContext, run: Run): t.Tensor {
  const axis =
    layer.sequence ?? layer.refuse("input", "expected a sequence, since it has a receptiveField, found rows");
  const axes = [axis.lengths.size, axis.steps] as const;
  const byRow = (x: t.Tensor): t.Tensor => swapFirstAxes(byStep(x, axis));
  const inputs = tokens.map((x) => byRow(t.where(perRow(layer.validMask, x), x, 0)));
  // A row that pads the batch looks like one token of zeros, so that a formula may divide by its length.
  const sequence = { positions: t.reshape(byRow(axis.time), axes), lengths: t.max(axis.lengths, 1) };
  const draw = noiseStream(layer);
  const noise = (shape: t.Shape): t.Tensor => byRow(draw([t.product(axes), ...shape.slice(2)]));
  return asTokens(swapFirstAxes(run(inputs, { ...layer, noise, sequence }, axes)));
}

const offsetSchema = z.int().nullable();

/** A job's `receptiveField`, with its infinities. */
export const offsetsOf = ([from, to]: readonly (number | null)[]): [number, number] => [
  from ?? -Infinity,
  to ?? Infinity,
];

export const custom = defineLayer({
  type: "custom",
  description: "A layer of your own, as [`defineLayer`](api/training.md#a-layer) writes it.",
  takes: "several",
  options: {
    ...customShape<LayerCode>(),
    receptiveField: z
      .tuple([offsetSchema, offsetSchema])
      .optional()
      .describe("For a layer of whole sequences: the first and last offsets that a token sees, or null for no limit."),
  },
  receptiveField: ({ receptiveField = [0, 0] }) => [offsetsOf(receptiveField)],
  decodes: ({ receptiveField }) => !receptiveField,
  build(tensors, layer, { definition, with: options, code, receptiveField }) {
    const run: Run = (inputs, provider, axes) =>
      runCustom(definition, axes, layer, () => code!(inputs, createContext(provider, axes), options));
    if (receptiveField) return runOnSequences(tensors, layer, run);
    return run(tensors, { ...layer, noise: noiseStream(layer), sequence: undefined }, [tensors[0].shape[0]]);
  },
});
