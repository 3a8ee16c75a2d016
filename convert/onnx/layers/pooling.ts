// Layers that summarise the regions of images.

import { type Pair, range } from "../../../compute/index.js";
import { eachAxis, pair } from "../../../gradientmachine/index.js";
import type { Builder } from "../builder.js";
import type { Value } from "../values.js";
import type { Exporters, Layer, OptionsOf } from "./layer.js";

/** An overhang becomes more padding, since runtimes differ on which last window `ceil_mode` keeps. */
function windowsOf(
  x: Value,
  options: OptionsOf<"maxPool" | "avgPool">,
  { row }: Layer,
): { attributes: Record<"kernel_shape" | "strides" | "pads", readonly number[]>; overhang: Pair } {
  const [size, strides, padding] = [options.size, options.stride ?? options.size, options.padding].map(pair);
  const overhang = eachAxis((axis) =>
    Math.max(0, (row[1 + axis] - 1) * strides[axis] + size[axis] - x.row[1 + axis] - 2 * padding[axis]),
  );
  const pads = [...padding, ...eachAxis((axis) => padding[axis] + overhang[axis])];
  return { attributes: { kernel_shape: size, strides, pads }, overhang };
}

/** Pools the last axis, of this `size`, into `bins`, and moves those before the other axis of the image. */
function poolBins(g: Builder, x: string, size: number, bins: number, mode: "max" | "mean"): string {
  const spans = range(bins).map((bin) => [Math.floor((bin * size) / bins), Math.ceil(((bin + 1) * size) / bins)]);
  const swapped = (pooled: string): string => g.transpose(pooled, 0, 1, 3, 2);
  if (mode === "mean") {
    const shares = range(size).flatMap((i) =>
      spans.map(([start, end]) => Number(start <= i && i < end) / (end - start)),
    );
    return swapped(g.op("MatMul", [x, g.constant("float32", shares, [size, bins])]));
  }
  const widest = Math.max(...spans.map(([start, end]) => end - start));
  const places = spans.flatMap(([start, end]) => range(widest).map((i) => Math.min(start + i, end - 1)));
  return swapped(g.reduce("Max", g.op("Gather", [x, g.constant("int64", places, [bins, widest])], { axis: 3 }), [4]));
}

export const pooling: Exporters = {
  maxPool: ([x], options, layer) => layer.g.op("MaxPool", [x.tensor], windowsOf(x, options, layer).attributes),

  avgPool([x], options, layer) {
    const { g, row } = layer;
    const { attributes, overhang } = windowsOf(x, options, layer);
    const means = g.op("AveragePool", [x.tensor], { ...attributes, count_include_pad: 1 });
    if (overhang.every((amount) => amount === 0)) return means;
    const [down, across] = attributes.kernel_shape.map((side, axis) =>
      range(row[1 + axis]).map((i) => (i === row[1 + axis] - 1 ? side / (side - overhang[axis]) : 1)),
    );
    const corrections = down.flatMap((a) => across.map((b) => a * b));
    return g.mul(means, g.constant("float32", corrections, row.slice(1)));
  },

  globalPool: ([x], { mode }, { g, row }) =>
    g.rows(g.op(mode === "max" ? "GlobalMaxPool" : "GlobalAveragePool", [x.tensor]), row),

  spp([x], { levels, mode }, { g }) {
    const [, height, width] = x.row;
    const pooled = (bins: number): string => poolBins(g, poolBins(g, x.tensor, width, bins, mode), height, bins, mode);
    return g.concat(
      range(levels).map((level) => g.op("Flatten", [pooled(2 ** level)])),
      1,
    );
  },
};
