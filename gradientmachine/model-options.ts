// The keys of a job that describe its model, and how its layers connect.

import { z } from "zod";
import type { InputSpec } from "./batch.js";
import { costSchema } from "./costs/index.js";
import { evaluatorOf, evaluatorSchema, groupOf } from "./evaluators/index.js";
import { blockDefinitionSchema } from "./layers/composites.js";
import { layersSchema } from "./layers/index.js";
import { nameSchema } from "./layers/layer.js";
import { loraSchema } from "./lora.js";
import { parametersSchema } from "./parameters.js";
import { Wiring } from "./wiring.js";

/** The keys of a job that describe its model. */
export const modelShape = {
  blocks: z.record(nameSchema, blockDefinitionSchema).default({}),
  layers: layersSchema,
  parameters: parametersSchema,
  lora: loraSchema.optional(),
  cost: z.union([costSchema, z.array(costSchema).min(1)]),
  evaluators: z.array(evaluatorSchema).default([]),
};
export type ModelOptions = z.output<z.ZodObject<typeof modelShape>>;

/** What is known of each input before any data is read. */
export type InputKinds = Readonly<Record<string, { type: InputSpec["type"]; sequence?: boolean; optional?: boolean }>>;

export function wire(model: ModelOptions, inputs: InputKinds): Wiring {
  const costs = [model.cost].flat();
  const names = Object.keys(inputs);
  const isLabel = (name: string): boolean => costs.some((cost) => "label" in cost && cost.label === name);
  const readable = names.filter((name) => {
    const { type, sequence, optional } = inputs[name];
    return !isLabel(name) || (type === "dense" && !optional) || sequence;
  });
  // The first layer need not name its input if only one is likely. That is a label only if there is nothing else.
  const others = names.filter((name) => !isLabel(name) && !costs.some(({ rowWeight }) => rowWeight === name));
  const candidates = others.length > 0 ? others : readable.filter(isLabel);
  const features = candidates.filter((name) => inputs[name].type !== "class");
  const isGroup = (name: string): boolean => model.evaluators.some((one) => groupOf(evaluatorOf(one)) === name);
  const likely = features.length > 1 ? features.filter((name) => !isGroup(name)) : features;
  return new Wiring(model.layers, model.blocks, readable, likely.length === 1 ? likely[0] : undefined);
}
