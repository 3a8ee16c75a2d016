// Layers that make images from images, which arrive as [rows, H, W, C].

import { z } from "zod";
import * as t from "../../compute/index.js";
import { bias, eachAxis, expectToFit, extent, imageSize, margin, padding, pair, windowSize } from "./common.js";
import { allSources, count, defineLayer, type LayerContext, scaledUniform } from "./layer.js";
import { centred, cut, cutWindow, paddedSize, windowOf } from "./window.js";

const filterOptions = {
  filters: count.describe("The number of output channels."),
  size: windowSize,
  stride: extent(count).default(1),
  padding,
  dilation: extent(count).default(1).describe("The distance between a window's taps."),
  groups: count.default(1).describe("Cuts channels and filters into this many runs, each convolved apart."),
  bias,
};

/** `span` is the window's size with its gaps. */
function geometryOf(
  x: t.Tensor,
  options: z.output<z.ZodObject<typeof filterOptions>>,
  layer: LayerContext,
): Required<t.ConvGeometry> & Record<"input" | "size" | "span", t.Pair> {
  const input = imageSize(x, layer);
  const { filters, groups } = options;
  if (x.shape[3] % groups !== 0 || filters % groups !== 0) {
    layer.refuse("groups", `expected a divisor of the ${x.shape[3]} channels and ${filters} filters, found ${groups}`);
  }
  const [size, stride, padding, dilation] = [options.size, options.stride, options.padding, options.dilation].map(pair);
  const span = eachAxis((axis) => (size[axis] - 1) * dilation[axis] + 1);
  return { input, size, span, stride, padding, dilation, groups };
}

export const conv = defineLayer({
  type: "conv",
  autocast: "f16",
  description: "Two-dimensional convolution.",
  tensors: "weight, bias",
  options: filterOptions,
  build([x], layer, options) {
    const geometry = geometryOf(x, options, layer);
    const bounds = eachAxis((axis) => geometry.input[axis] + 2 * geometry.padding[axis]);
    expectToFit(geometry.span, bounds, layer);
    const filter = [x.shape[3] / geometry.groups, ...geometry.size];
    const init = scaledUniform(t.product(filter));
    // This changes no value, but has the gradient stored in 16 bits too.
    const images = x.isHalf ? t.roundToHalf(x) : x;
    const y = t.convolve(images, layer.parameter("weight", [options.filters, ...filter], init), geometry);
    return options.bias ? t.add(y, layer.parameter("bias", [options.filters], init)) : y;
  },
});

export const convTranspose = defineLayer({
  type: "convTranspose",
  autocast: "f16",
  description: "Transposed convolution: from the shape of a `conv`'s output back to that of its input.",
  tensors: "weight, bias",
  options: {
    ...filterOptions,
    padding: padding.describe("Cut from each side of the output."),
    outputPadding: padding.describe("Added to the output's bottom and right. It is less than the stride."),
  },
  build([x], layer, options) {
    const geometry = geometryOf(x, options, layer);
    const { input, span, stride, padding } = geometry;
    const extra = pair(options.outputPadding);
    if (extra.some((amount, axis) => amount >= stride[axis])) {
      layer.refuse("outputPadding", `expected less than the stride, ${stride.join(" × ")}, found ${extra.join(" × ")}`);
    }
    const whole = eachAxis((axis) => (input[axis] - 1) * stride[axis] + span[axis] + extra[axis]);
    const size = eachAxis((axis) => whole[axis] - 2 * padding[axis]);
    if (Math.min(...size) < 1) {
      layer.refuse("padding", `expected less than half of ${whole.join(" × ")}, found ${padding.join(" × ")}`);
    }
    const filter = [options.filters / geometry.groups, ...geometry.size];
    const init = scaledUniform(t.product(filter));
    const y = t.convolveTransposed(x, layer.parameter("weight", [x.shape[3], ...filter], init), size, geometry);
    return options.bias ? t.add(y, layer.parameter("bias", [options.filters], init)) : y;
  },
});

export const bilinearResize = defineLayer({
  type: "bilinearResize",
  description: "Resizes an image by bilinear interpolation, without antialiasing.",
  options: {
    size: extent(count).describe("The output's size."),
    alignCorners: z.boolean().default(false).describe("Lines up the corner pixels' centres, not their outer edges."),
  },
  passthrough: allSources,
  build([images], layer, { size, alignCorners }) {
    imageSize(images, layer);
    return pair(size).reduce((x, side, axis) => resample(x, 1 + axis, side, alignCorners), images);
  },
});

/** Linear interpolation along an axis, as a matmul with each input's share in each output. */
function resample(x: t.Tensor, axis: number, size: number, alignCorners: boolean): t.Tensor {
  const before = x.shape[axis];
  if (size === before) return x;
  const place = t.reshape(t.toFloat(t.iota(size)), [size, 1]);
  const source = alignCorners
    ? t.mul(place, (before - 1) / Math.max(1, size - 1))
    : t.sub(t.mul(t.add(place, 0.5), before / size), 0.5);
  const shares = t.max(t.sub(1, t.abs(t.sub(t.clamp(source, 0, before - 1), t.toFloat(t.iota(before))))), 0);
  const others = x.shape.toSpliced(axis, 1);
  const lines = t.transpose(x, [...t.range(4).toSpliced(axis, 1), axis]);
  const y = t.matmulNT(t.reshape(lines, [t.product(others), before]), shares);
  return t.transpose(t.reshape(y, [...others, size]), t.range(3).toSpliced(axis, 0, 3));
}

const ends = padding.describe("One amount for both ends, or [before, after].");

export const pad = defineLayer({
  type: "pad",
  description: "Surrounds an image with a constant.",
  options: { channels: ends, height: ends, width: ends, value: z.number().default(0) },
  passthrough: allSources,
  build([images], layer, { channels, height, width, value }) {
    imageSize(images, layer);
    return [height, width, channels].reduce((x, amounts, axis) => t.pad(x, 1 + axis, ...pair(amounts), value), images);
  },
});

export const crop = defineLayer({
  type: "crop",
  description: "A window of an image.",
  options: {
    size: windowSize,
    offset: extent(margin).optional().describe("Its top and left. By default it is centred, rounding down."),
  },
  passthrough: allSources,
  build([x], layer, options) {
    const bounds = imageSize(x, layer);
    const size = pair(options.size);
    expectToFit(size, bounds, layer);
    const offset = pair(options.offset ?? centred(size, bounds));
    const maxOffset = eachAxis((axis) => bounds[axis] - size[axis]);
    if (offset.some((place, axis) => place > maxOffset[axis])) {
      layer.refuse("offset", `expected at most [${maxOffset.join(", ")}], found [${offset.join(", ")}]`);
    }
    return cut(x, offset, size);
  },
});

export const augment = defineLayer({
  type: "augment",
  description:
    "In training, crops each image at a random place and may mirror it. Otherwise it crops the centre. " +
    "A [mask or another input](guides/images.md#masks) that lies over the image moves with it.",
  options: {
    size: extent(count).optional().describe("The output's size. By default, the input's."),
    padding: padding.describe("Zeros added on each side before cropping."),
    flip: z.boolean().default(true).describe("Whether half of the images are mirrored, left to right."),
    alone: z.boolean().optional().describe("Leaves labels and other inputs where they are."),
  },
  passthrough: allSources,
  build([images], layer, options) {
    const window = windowOf(imageSize(images, layer), options);
    expectToFit(window.size, paddedSize(window), layer);
    return cutWindow(images, window, layer.training ? (shape) => layer.noise(shape) : undefined);
  },
});
