// Layers that summarise the regions of images, which arrive as [rows, H, W, C].

import { z } from "zod";
import * as t from "../../compute/index.js";
import { flattenRows } from "../rows.js";
import { eachAxis, expectToFit, extent, imageSize, padding, pair, windowSize } from "./common.js";
import { allSources, count, defineLayer, type LayerContext } from "./layer.js";

const windowOptions = {
  size: windowSize,
  stride: extent(count).optional().describe("By default, the size."),
  padding,
  ceil: z.boolean().default(false).describe("Keeps a last window that overhangs, unless it starts past the image."),
};

const mode = z.enum(["max", "mean"]);

/** The windows, [rows, OH, OW, KH, KW, C], and how many pixels of each lie within the padded image. */
function windowsOf(
  images: t.Tensor,
  options: z.output<z.ZodObject<typeof windowOptions>>,
  fill: number,
  layer: LayerContext,
): { windows: t.Tensor; areas: t.Tensor } {
  const input = imageSize(images, layer);
  const [size, stride, padding] = [options.size, options.stride ?? options.size, options.padding].map(pair);
  const bounds = eachAxis((axis) => input[axis] + 2 * padding[axis]);
  const overhang = eachAxis((axis) => {
    const lastStart = Math.ceil((bounds[axis] - size[axis]) / stride[axis]) * stride[axis];
    const isKept = options.ceil && lastStart >= 0 && lastStart < padding[axis] + input[axis];
    return isKept ? lastStart + size[axis] - bounds[axis] : 0;
  });
  const inside = eachAxis((axis) => size[axis] - overhang[axis]);
  expectToFit(inside, bounds, layer);
  if (padding.some((margin, axis) => 2 * margin > size[axis])) {
    layer.refuse("padding", `expected at most half of the window, ${size.join(" × ")}, found ${padding.join(" × ")}`);
  }
  const padded = padding.reduce((x, margin, axis) => t.pad(x, 1 + axis, margin, margin + overhang[axis], fill), images);
  const windows = t.patches(padded, size, { stride, padding: [0, 0] });
  const [down, across] = size.map((side, axis) => {
    const starts = t.mul(t.indices(windows, [1 + axis]), stride[axis]);
    return overhang[axis] > 0 ? t.min(t.sub(bounds[axis], starts), side) : side;
  });
  return { windows, areas: t.mul(down, across) };
}

const asImages = (pooled: t.Tensor): t.Tensor => t.reshape(pooled, pooled.shape.toSpliced(3, 2));

export const maxPool = defineLayer({
  type: "maxPool",
  autocast: "promote",
  description: "The largest value in each window.",
  options: windowOptions,
  passthrough: allSources,
  build: ([x], layer, options) => asImages(t.largest(windowsOf(x, options, t.LOWEST, layer).windows, [3, 4])),
});

export const avgPool = defineLayer({
  type: "avgPool",
  autocast: "promote",
  description: "The mean of each window. Padding counts as zeros, and an overhang does not count.",
  options: windowOptions,
  passthrough: allSources,
  build([x], layer, options) {
    const { windows, areas } = windowsOf(x, options, 0, layer);
    return asImages(t.div(t.sum(windows, [3, 4]), areas));
  },
});

export const globalPool = defineLayer({
  type: "globalPool",
  description: "One value for each channel of an image.",
  options: { mode },
  passthrough: allSources,
  build([x], layer, { mode }) {
    imageSize(x, layer);
    return t.reshape({ max: t.largest, mean: t.mean }[mode](x, [1, 2]), [x.shape[0], x.shape[3]]);
  },
});

export const spp = defineLayer({
  type: "spp",
  description:
    "Spatial pyramid pooling: an image pooled to 1 × 1, 2 × 2, 4 × 4 and so on, each flattened, one after another. " +
    "The bins are those of PyTorch's adaptive pools.",
  options: { levels: count.max(8), mode: mode.default("max") },
  passthrough: allSources,
  build([x], layer, { levels, mode }) {
    imageSize(x, layer);
    const pooled = t.range(levels).map((level) => poolBins(poolBins(x, 2, 2 ** level, mode), 1, 2 ** level, mode));
    return t.concatenate(pooled.map(flattenRows), 1);
  },
});

/** Cuts an axis into equal `bins`, and pools in each the pixels that it overlaps. */
function poolBins(x: t.Tensor, axis: number, bins: number, how: z.output<typeof mode>): t.Tensor {
  const size = x.shape[axis];
  const copies = t.reshape(t.tile(x, axis, bins), x.shape.toSpliced(axis, 0, bins));
  // From a bin's start to a pixel's, in units of which a pixel has `bins` and a bin has `size`.
  const gap = t.sub(t.mul(t.indices(copies, [axis + 1]), bins), t.mul(t.indices(copies, [axis]), size));
  const overlaps = t.mul(t.less(-bins, gap), t.less(gap, size));
  const pooled =
    how === "max"
      ? t.largest(t.where(overlaps, copies, t.LOWEST), [axis + 1])
      : t.div(t.sum(t.where(overlaps, copies, 0), [axis + 1]), t.sum(overlaps, [axis + 1]));
  return t.reshape(pooled, x.shape.with(axis, bins));
}
