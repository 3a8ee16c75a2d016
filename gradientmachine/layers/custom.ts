// A layer that a user has defined. Its formula is code, which a job can hold only if it is a module or an object.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { formatShape } from "../../util/index.js";
import { defineLayer, filledWith, type Initializer, type LayerContext, nameSchema, scaledUniform } from "./layer.js";

/** The part of `LayerContext` that a user's formula gets. api/definitions.ts documents it. */
export interface CustomContext {
  readonly training: boolean;
  parameter(name: string, shape: t.Shape, start?: number | Initializer): t.Tensor;
  noise(shape: t.Shape): t.Tensor;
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

/** Runs a user's formula, which must give a tensor with a first axis of `items`, and reports its errors as faults in the job. */
export function runCustom(
  definition: string,
  items: number,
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
  const found = formatShape(result.shape);
  if (result.shape[0] !== items)
    refuse("type", `expected ${definition} to keep its ${items} rows as the first axis, found ${found}`);
  return result.shape.length > 1 ? result : t.reshape(result, [items, 1]);
}

function createContext(layer: LayerContext, items: number): CustomContext {
  const taken = new Set<string>();
  let draws = 0;
  return {
    training: layer.training,
    parameter(name, shape, start = scaledUniform(t.product(shape.slice(1)))) {
      if (!nameSchema.safeParse(name).success || taken.size === taken.add(name).size)
        throw new Error(`expected a new name for a parameter, with no dot, found "${name}"`);
      if (typeof start !== "number" && typeof start !== "function")
        throw new Error(`expected a number or a function to start the parameter ${name}`);
      return layer.parameter(name, shape, typeof start === "number" ? filledWith(start) : start);
    },
    noise(shape) {
      if (shape[0] !== items) throw new Error(`expected noise to have the ${items} rows as its first axis`);
      // A layer has one stream for each row, and each call takes the next part of it.
      const width = t.product(shape.slice(1));
      draws += width;
      return t.reshape(t.slice(layer.noise([items, draws]), 1, draws - width, width), shape);
    },
  };
}

export const custom = defineLayer({
  type: "custom",
  description: "A layer of your own, as [`defineLayer`](api/training.md#a-layer) writes it.",
  takes: "several",
  options: customShape<LayerCode>(),
  build(inputs, layer, { definition, with: options, code }) {
    const [items] = inputs[0].shape;
    return runCustom(definition, items, layer, () => code!(inputs, createContext(layer, items), options));
  },
});
