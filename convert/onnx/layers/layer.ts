// What the exporter of a layer is: its formula again, in ONNX's operators, for a model that is not training.

import type { Shape } from "../../../compute/index.js";
import type { Network } from "../../../gradientmachine/index.js";
import type { Builder } from "../builder.js";
import type { HashedRows } from "../hashed-rows.js";
import type { Value } from "../values.js";
import type { Weights } from "../weights.js";

export type LayerOptions = Network["predictingNodes"][number]["options"];
export type OptionsOf<Type extends LayerOptions["type"]> = Extract<LayerOptions, { type: Type }>;

export interface Layer {
  readonly g: Builder;
  readonly weights: Weights;
  readonly hashed: HashedRows;
  /** The shape that each of its items must get. */
  readonly row: Shape;
}

/** The network has checked the inputs and options already. */
export type Exporter<Options> = (inputs: readonly Value[], options: Options, layer: Layer) => string;

export type Exporters = { readonly [Type in LayerOptions["type"]]?: Exporter<OptionsOf<Type>> };

/** A vector of one value, or of one for each channel, shaped to broadcast against the layer's items. */
export const byChannel = (vector: string, { g, row }: Layer): string =>
  row.length === 1 ? vector : g.rows(vector, row.slice(1).fill(1));
