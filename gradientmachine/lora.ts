// Low-rank adaptation (Hu and others, 2021): a frozen weight W acts as W + scale·B·A, and only A and B are trained.

import { z } from "zod";
import * as t from "../compute/index.js";
import { dropOut, roundedIfMixed } from "./layers/common.js";
import { count, filledWith, type LayerContext, type Projection, scaledUniform } from "./layers/layer.js";

const patterns = z.array(z.string().min(1)).max(1000);

export const bitsSchema = z.literal([16, 32]);

export const loraSchema = z
  .strictObject({
    rank: count.max(4096).describe("The inner size of each adapter."),
    alpha: z.number().positive().optional().describe("Adapters are scaled by alpha / rank. By default, the rank."),
    dropout: z
      .number()
      .min(0)
      .lt(1)
      .default(0)
      .describe("In training, the share of an adapter's inputs that are zeroed."),
    targets: patterns
      .min(1)
      .describe("The layers, blocks or projections that get adapters, by name, in which * stands for any text."),
    train: patterns.default([]).describe("The layers or tensors that are trained in full, such as a new head."),
    bits: bitsSchema.default(32).describe("With 16, frozen matrices are rounded to bf16, and take half the memory."),
  })
  .describe("Trains low-rank adapters, and freezes every other tensor.");
export type LoraOptions = z.output<typeof loraSchema>;

/** A run of a weight's rows, which acts as if scale·B·A were added to it. A and B are the tensors of `adapterTensorsOf`. */
export interface Adapter {
  /** The layer or, if it has several, its projection. */
  readonly name: string;
  readonly weight: string;
  readonly firstRow: number;
  readonly rows: number;
  readonly rank: number;
  readonly scale: number;
}

export const adapterTensorsOf = (name: string): [a: string, b: string] => [
  `${name}.lora_A.weight`,
  `${name}.lora_B.weight`,
];

export const isAdapterTensor = (name: string): boolean => /\.lora_[AB]\.weight$/.test(name);

export const scaleOf = ({ rank, alpha = rank }: LoraOptions): number => alpha / rank;

/**
 * What adapters add to the product of `x` and some `projections`, which lie end to end in a weight. Those that are
 * `adapted` take two matmuls in all, since their As are stacked and their Bs lie along a diagonal.
 */
export function adaptersOutput(
  x: t.Tensor,
  projections: readonly Projection[],
  adapted: readonly Projection[],
  options: LoraOptions,
  layer: Pick<LayerContext, "parameter" | "noise" | "training" | "precision">,
): t.Tensor {
  const { rank, dropout } = options;
  const [, features] = x.shape;
  const size = t.sumOf(projections.map(({ rows }) => rows));
  const pairs = adapted.map(({ part, firstRow, rows }) => {
    const prefix = part === undefined ? "" : `${part}.`;
    const a = layer.parameter(`${prefix}lora_A.weight`, [rank, features], scaledUniform(features));
    const b = layer.parameter(`${prefix}lora_B.weight`, [rows, rank], filledWith(0));
    const before = firstRow - projections[0].firstRow;
    return [a, t.pad(b, 0, before, size - before - rows)];
  });
  const [down, up] = [0, 1].map((axis) =>
    t.concatenate(
      pairs.map((pair) => pair[axis]),
      axis,
    ),
  );
  const kept = layer.training && dropout > 0 ? roundedIfMixed(dropOut(x, layer.noise(x.shape), dropout), layer) : x;
  return t.matmulNT(t.mul(t.matmulNT(kept, down), scaleOf(options)), up);
}
