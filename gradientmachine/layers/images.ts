// Layers that sweep a window over images, which arrive as [rows, H, W, C].

import { z } from "zod";
import * as t from "../../compute/index.js";
import { describeRow } from "../rows.js";
import { count, defineLayer, type LayerContext, scaledUniform } from "./layer.js";

/** One number for both directions, or [height, width]. */
type Extent = number | t.Pair;

const extent = (number: z.ZodInt) => z.union([number, z.tuple([number, number])]);
const pair = (value: Extent): t.Pair => (typeof value === "number" ? [value, value] : value);

const size = extent(count).describe("The window's side, or its [height, width].");
const padding = extent(
  z
    .int()
    .min(0)
    .max(2 ** 16),
).default(0);

function sweepOver(
  x: t.Tensor,
  options: Record<"size" | "stride" | "padding", Extent>,
  layer: LayerContext,
): t.Sweep & { size: t.Pair } {
  if (x.shape.length !== 4)
    layer.refuse("input", `expected an image, [channels, height, width], found ${describeRow(x)}`);
  const sweep = { size: pair(options.size), stride: pair(options.stride), padding: pair(options.padding) };
  const room = sweep.padding.map((margin, axis) => x.shape[1 + axis] + 2 * margin);
  if (sweep.size.some((side, axis) => side > room[axis])) {
    layer.refuse(
      "size",
      `expected a window that fits the padded input, ${room.join(" × ")}, found ${sweep.size.join(" × ")}`,
    );
  }
  return sweep;
}

export const conv = defineLayer({
  type: "conv",
  description: "Two-dimensional convolution.",
  options: {
    filters: count.describe("The number of output channels."),
    size,
    stride: extent(count).default(1),
    padding,
    bias: z.boolean().default(true),
  },
  build([x], options, layer) {
    const sweep = sweepOver(x, options, layer);
    const filter = [x.shape[3], ...sweep.size];
    const start = scaledUniform(t.product(filter));
    const y = t.convolve(x, layer.parameter("weight", [options.filters, ...filter], start), sweep);
    return options.bias ? t.add(y, layer.parameter("bias", [options.filters], start)) : y;
  },
});

function definePool<const Type extends string>(type: Type, description: string, reduce: typeof t.mean, fill: number) {
  return defineLayer({
    type,
    description,
    options: { size, stride: extent(count).optional().describe("By default, the size."), padding },
    build([x], options, layer) {
      const sweep = sweepOver(x, { ...options, stride: options.stride ?? options.size }, layer);
      if (sweep.padding.some((margin, axis) => 2 * margin > sweep.size[axis])) {
        layer.refuse("padding", `expected at most half of the window, ${sweep.size.join(" × ")}`);
      }
      const pooled = reduce(t.patches(x, sweep.size, sweep, fill), [3, 4]);
      return t.reshape(pooled, pooled.shape.toSpliced(3, 2));
    },
  });
}

export const maxPool = definePool("maxPool", "The largest value in each window.", t.largest, t.LOWEST);
export const avgPool = definePool("avgPool", "The mean of each window, with padding counted as zeros.", t.mean, 0);
