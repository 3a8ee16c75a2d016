// Layers that look along sequences, and make rows from them.

import { LOWEST, range } from "../../../compute/index.js";
import type { Builder } from "../builder.js";
import { type Value, widthOf } from "../values.js";
import type { Exporters, Layer, OptionsOf } from "./layer.js";

export function poolTokens(x: Value, mode: OptionsOf<"sequencePool">["mode"], { g, row }: Layer): string {
  const sequence = x.sequence!;
  const tokens = sequence.byRow(x.tensor, [widthOf(x)]);
  const lengths = g.unsqueeze(sequence.lengths, 1);
  const sum = (): string => g.reduce("Sum", sequence.masked(x), [1]);
  const pools = {
    sum,
    max: () => g.reduce("Max", sequence.masked(x, LOWEST), [1]),
    mean: () => g.div(sum(), g.cast(lengths, "float32")),
    first: () => g.slice(tokens, 1, 0, 1),
    last: () => g.op("GatherND", [tokens, g.sub(lengths, [1])], { batch_dims: 1 }),
  };
  return g.rows(pools[mode](), row);
}

/** Each token's neighbour `offset` places on, in [batch, steps, width]. */
function shifted(g: Builder, x: string, offset: number): string {
  const before = Math.max(0, -offset);
  const after = Math.max(0, offset);
  const padded = g.op("Pad", [x, [0, before, 0, 0, after, 0]]);
  return g.op("Slice", [padded, [after], [-before || Number.MAX_SAFE_INTEGER], [1]]);
}

/** [steps, width]. The angles are float64, since float32 would be off by 1e-4 within a few thousand places. */
function waves(g: Builder, places: string, width: number): string {
  const rates = range(width).map((feature) => 10_000 ** (-(feature - (feature % 2)) / width));
  const phases = range(width).map((feature) => ((feature % 2) * Math.PI) / 2);
  const angles = g.mul(g.cast(g.unsqueeze(places, 1), "float64"), g.constant("float64", rates));
  return g.cast(g.op("Sin", [g.add(angles, g.constant("float64", phases))]), "float32");
}

export const sequences: Exporters = {
  sequencePool: ([x], { mode }, layer) => poolTokens(x, mode, layer),

  expand: ([x]) => x.tensor,

  positions([x], { learned }, { g, weights, row }) {
    const { places } = x.sequence!;
    // Only padding lies past the learned places.
    const table = learned
      ? g.op("Gather", [weights.get("weight"), g.op("Min", [places, g.integer(learned - 1)])])
      : waves(g, places, row[0]);
    return g.rows(g.add(x.sequence!.byRow(x.tensor, row), table), row);
  },

  delay: ([x], { by }, { g, row }) => g.rows(shifted(g, x.sequence!.masked(x), -by), row),

  context([x], { offsets }, { g, row }) {
    const tokens = x.sequence!.masked(x);
    const neighbours = offsets.map((offset) => shifted(g, tokens, offset));
    return g.rows(g.concat(neighbours, 2), row);
  },

  conv1d([x], { size, dilation, causal, bias }, { g, weights, row }) {
    const span = (size - 1) * dilation;
    const before = causal ? span : span >> 1;
    const tensors = (bias ? ["weight", "bias"] : ["weight"]).map((part) => weights.get(part));
    const window = { kernel_shape: [size], dilations: [dilation], pads: [before, span - before] };
    const y = g.op("Conv", [g.transpose(x.sequence!.masked(x), 0, 2, 1), ...tensors], window);
    return g.rows(g.transpose(y, 0, 2, 1), row);
  },

  sequenceSoftmax: ([x], _, { g, row }) => g.rows(g.op("Softmax", [x.sequence!.masked(x, LOWEST)], { axis: 1 }), row),
};
