// The catalogue of layers.

import { z } from "zod";
import type { Tensor } from "../../compute/index.js";
import { activations } from "../activations.js";
import type { Refuse } from "../errors.js";
import type { Items, Value } from "../rows.js";
import * as arithmetic from "./arithmetic.js";
import * as basic from "./basic.js";
import * as images from "./images.js";
import type { LayerContext, Signature } from "./layer.js";
import * as normalization from "./normalization.js";
import * as pooling from "./pooling.js";
import * as recurrent from "./recurrent.js";
import * as sequences from "./sequences.js";
import * as shapes from "./shapes.js";

export type { Initializer, LayerContext } from "./layer.js";

const catalogue = {
  ...basic,
  ...normalization,
  ...arithmetic,
  ...shapes,
  ...images,
  ...pooling,
  ...sequences,
  ...recurrent,
};
const [first, ...others] = Object.values(catalogue).map((layer) => layer.schema);

export const layerSchema = z.discriminatedUnion("type", [first, ...others]);
export type LayerOptions = z.output<typeof layerSchema>;

/** `rows` are the batch's own items, to which a pool returns. */
export function buildLayer(inputs: readonly Value[], options: LayerOptions, layer: LayerContext, rows: Items): Value {
  const definition: Signature & { build(inputs: Tensor[], options: object, layer: LayerContext): Tensor } =
    catalogue[options.type];
  checkInputs(inputs, definition, layer.refuse);
  const output = definition.build(
    inputs.map(({ tensor }) => tensor),
    options,
    layer,
  );
  return {
    tensor: options.activation ? activations[options.activation](output) : output,
    items: definition.pools ? rows : inputs[0].items,
  };
}

function checkInputs(inputs: readonly Value[], { takes, inputs: names }: Signature, refuse: Refuse): void {
  const expect = (isMet: boolean, expected: string): void => {
    if (!isMet) refuse("input", `expected ${expected}`);
  };
  const kinds = inputs.map(({ items: { sequence } }) => (sequence ? `the tokens of ${sequence.input}` : "rows"));
  expect(!names || inputs.length === names.length, `the inputs [${names?.join(", ")}], found ${inputs.length}`);
  expect(
    takes === "several" || names !== undefined || inputs.length === 1,
    `one input, found ${inputs.length}; join them first with concat or add`,
  );
  expect(takes !== "ids" || inputs[0].ids !== undefined, "an ids or text input, found numbers");
  expect(takes === "ids" || inputs.every(({ ids }) => !ids), "numbers, found ids; put an embedding between");
  expect(takes !== "sequence" || kinds[0] !== "rows", "a sequence, found rows");
  expect(new Set(kinds).size === 1, `inputs of one kind, found ${kinds.join(" and ")}`);
}
