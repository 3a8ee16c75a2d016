// Layers that move values about without changing them.

import { z } from "zod";
import * as t from "../../compute/index.js";
import { formatShape } from "../../util/index.js";
import { channelsLast, describeRow, flattenRows } from "../rows.js";
import { channelAxis, rowSize } from "./common.js";
import { allSources, count, defineLayer } from "./layer.js";

export const concat = defineLayer({
  type: "concat",
  autocast: "promote",
  description: "Its inputs one after another.",
  takes: "several",
  options: {
    flatten: z
      .boolean()
      .default(true)
      .describe("Whether each row is flattened first. If not, images of one size join along their channels."),
  },
  passthrough: allSources,
  build(inputs, layer, { flatten }) {
    const parts = flatten ? inputs.map(flattenRows) : inputs;
    if (new Set(parts.map(({ shape }) => shape.slice(0, -1).join())).size > 1) {
      const found = inputs.map(describeRow).join(" and ");
      layer.refuse("input", `expected inputs that differ only in their channels, found ${found}`);
    }
    return t.concatenate(parts, channelAxis(parts[0]));
  },
});

export const slice = defineLayer({
  type: "slice",
  description: "A run of a row's features, or of an image's channels.",
  options: {
    start: z.int().min(0).default(0).describe("The first, counted from 0."),
    size: count.optional().describe("How many. By default, all the rest."),
  },
  passthrough: allSources,
  build([x], layer, { start, size }) {
    const width = x.shape.at(-1)!;
    if (start >= width) layer.refuse("start", `expected less than the ${width} features or channels, found ${start}`);
    const rest = width - start;
    if (size && size > rest) layer.refuse("size", `expected at most the ${rest} from ${start} on, found ${size}`);
    return t.slice(x, channelAxis(x), start, size ?? rest);
  },
});

export const repeat = defineLayer({
  type: "repeat",
  description: "Copies of a row's features, or of an image's channels.",
  options: {
    times: count,
    each: z.boolean().default(false).describe("Gives a, a, b, b in place of a, b, a, b."),
  },
  passthrough: allSources,
  build([x], _, { times, each }) {
    const axis = channelAxis(x);
    if (!each) return t.tile(x, axis, times);
    return t.reshape(t.tile(t.reshape(x, [...x.shape, 1]), axis + 1, times), x.shape.with(axis, x.shape[axis] * times));
  },
});

export const reshape = defineLayer({
  type: "reshape",
  description: "A row's values in another shape, in PyTorch's order.",
  options: { shape: z.array(count).min(1).describe("Such as [size] or [channels, height, width].") },
  passthrough: allSources,
  build([x], layer, { shape }) {
    if (t.product(shape) !== rowSize(x)) {
      const found = `${formatShape(shape)} of ${t.product(shape)}`;
      layer.refuse("shape", `expected a shape of ${rowSize(x)} values, as in ${describeRow(x)}, found ${found}`);
    }
    const y = channelsLast(t.reshape(flattenRows(x), [x.shape[0], ...shape]));
    return shape.length > 1 ? t.contiguous(y) : y;
  },
});

export const transpose = defineLayer({
  type: "transpose",
  description: "Swaps the last two axes of each row: [m, n] becomes [n, m], and an image's height its width.",
  options: {},
  passthrough: allSources,
  build([x], layer) {
    const rank = x.shape.length;
    if (rank === 2) layer.refuse("input", `expected a matrix or an image, found ${describeRow(x)}; reshape it first`);
    // A matrix's first axis lies last, as channels do.
    const axis = Math.max(1, rank - 3);
    return t.transpose(x, t.range(rank).toSpliced(axis, 2, axis + 1, axis));
  },
});
