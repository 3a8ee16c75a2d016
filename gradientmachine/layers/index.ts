// The catalogue of layers.

import { z } from "zod";
import type { Tensor } from "../../compute/index.js";
import { activations } from "../activations.js";
import * as basic from "./basic.js";
import * as images from "./images.js";
import type { LayerContext } from "./layer.js";

export type { Initializer, LayerContext } from "./layer.js";

const catalogue = { ...basic, ...images };
const [first, ...others] = Object.values(catalogue).map((layer) => layer.schema);

export const layerSchema = z.discriminatedUnion("type", [first, ...others]);
export type LayerOptions = z.output<typeof layerSchema>;

export function buildLayer(inputs: Tensor[], options: LayerOptions, layer: LayerContext): Tensor {
  const definition: { joins?: boolean; build(inputs: Tensor[], options: object, layer: LayerContext): Tensor } =
    catalogue[options.type];
  if (!definition.joins && inputs.length > 1) {
    layer.refuse("input", `expected one input, found ${inputs.length}; join them first with concat or add`);
  }
  const output = definition.build(inputs, options, layer);
  return options.activation ? activations[options.activation](output) : output;
}
