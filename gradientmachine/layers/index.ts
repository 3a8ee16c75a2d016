// The catalogue of layers.

import { z } from "zod";
import type { Tensor } from "../../compute/index.js";
import * as arithmetic from "./arithmetic.js";
import * as attention from "./attention.js";
import * as basic from "./basic.js";
import { type BlockOptions, blockSchema, type GroupOptions, groupSchema, type WrittenGroup } from "./composites.js";
import { custom } from "./custom.js";
import * as embedding from "./embedding.js";
import * as images from "./images.js";
import { type LayerContext, layerNameSchema, type Signature } from "./layer.js";
import * as multihead from "./multihead-attention.js";
import * as normalization from "./normalization.js";
import * as pooling from "./pooling.js";
import * as recommenders from "./recommenders.js";
import * as recurrent from "./recurrent.js";
import * as sequences from "./sequences.js";
import * as shapes from "./shapes.js";

export type { Initializer, LayerContext } from "./layer.js";

const catalogue = {
  ...basic,
  ...embedding,
  ...normalization,
  ...arithmetic,
  ...shapes,
  ...images,
  ...pooling,
  ...sequences,
  ...recurrent,
  ...attention,
  ...multihead,
  ...recommenders,
  custom,
};
const [first, ...others] = Object.values(catalogue).map((layer) => layer.schema);

/** A layer that is a formula. The other two kinds hold layers, and `wiring.ts` takes them apart. */
export type FormulaOptions = z.output<typeof first>;
export type LayerOptions = FormulaOptions | BlockOptions | GroupOptions<Layers>;
export interface Layers {
  readonly [name: string]: LayerOptions;
}

/** As a job writes them, with defaults left out. */
export interface WrittenLayers {
  readonly [name: string]: z.input<typeof first | typeof blockSchema> | WrittenGroup<WrittenLayers>;
}

export const layerSchema = z.discriminatedUnion("type", [
  first,
  ...others,
  blockSchema,
  groupSchema(z.lazy(() => layersSchema)),
]);

export const layersSchema: z.ZodType<Layers, WrittenLayers> = z
  .record(layerNameSchema, layerSchema)
  .refine((layers) => Object.keys(layers).length > 0, "expected at least one layer");

type AnyLayer = Signature & {
  readonly tensors?: string;
  build(inputs: Tensor[], layer: LayerContext, options: object): Tensor;
};

export const definitionOf = ({ type }: FormulaOptions): AnyLayer => catalogue[type];
