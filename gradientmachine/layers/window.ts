// The crop and flip that `augment` applies to an image and its masks.

import * as t from "../../compute/index.js";
import { perRow } from "../rows.js";
import { eachAxis, type Extent, pair } from "./common.js";

/** All but `flip` are in pixels, as [vertical, horizontal]. */
export interface CropWindow {
  /** The size of the image that it is cut from, and the zeros that are first added on each side. */
  readonly image: t.Pair;
  readonly padding: t.Pair;
  readonly size: t.Pair;
  /** The window's top and left in the padded image, outside training. */
  readonly centre: t.Pair;
  /** The distance between the offsets that training draws from. */
  readonly stride: t.Pair;
  readonly flip: boolean;
}

/** The top and left of a window in the middle of an image. */
export const centred = (size: t.Pair, bounds: t.Pair): t.Pair => eachAxis((axis) => (bounds[axis] - size[axis]) >> 1);

export const cut = (x: t.Tensor, offset: t.Pair, size: t.Pair): t.Tensor =>
  t.slice(t.slice(x, 1, offset[0], size[0]), 2, offset[1], size[1]);

export const paddedSize = ({ image, padding }: Pick<CropWindow, "image" | "padding">): t.Pair =>
  eachAxis((axis) => image[axis] + 2 * padding[axis]);

export function windowOf(image: t.Pair, options: { size?: Extent; padding: Extent; flip: boolean }): CropWindow {
  const size = pair(options.size ?? image);
  const padding = pair(options.padding);
  const centre = centred(size, paddedSize({ image, padding }));
  return { image, padding, size, centre, stride: [1, 1], flip: options.flip };
}

/** `window` scaled to an image of another size, or undefined if its edges would fall inside pixels. */
export function resized(window: CropWindow, image: t.Pair): CropWindow | undefined {
  const scaled = (lengths: t.Pair): t.Pair => eachAxis((axis) => (lengths[axis] * image[axis]) / window.image[axis]);
  const [padding, size, centre, stride] = [window.padding, window.size, window.centre, window.stride].map(scaled);
  const isWholePixels = [...padding, ...size, ...centre, ...stride].every(Number.isInteger);
  return isWholePixels ? { image, padding, size, centre, stride, flip: window.flip } : undefined;
}

/** `window`, with a stride that keeps its offsets on pixel boundaries of `image` too. */
export function alignedWith(window: CropWindow, image: t.Pair): CropWindow {
  const stride = eachAxis((axis) => {
    const own = window.stride[axis];
    return (own * window.image[axis]) / t.gcd(own * image[axis], window.image[axis]);
  });
  return { ...window, stride };
}

/** Crops each image: at random if given `noise`, and otherwise at the centre. */
export function cutWindow(images: t.Tensor, window: CropWindow, noise?: (shape: t.Shape) => t.Tensor): t.Tensor {
  const padded = window.padding.reduce((x, amount, axis) => t.pad(x, 1 + axis, amount, amount), images);
  if (!noise) return cut(padded, window.centre, window.size);
  const draws = noise([images.shape[0], 3]);
  const [top, left, coin] = t.range(3).map((i) => t.slice(draws, 1, i, 1));
  const band = pickWindow(padded, 1, window.size[0], window.stride[0], top);
  const cropped = pickWindow(band, 2, window.size[1], window.stride[1], left);
  return window.flip ? t.where(perRow(t.less(coin, 0.5), cropped), t.flip(cropped, 2), cropped) : cropped;
}

/** For each row, the window along an axis that its `draw` from [0, 1] picks. */
function pickWindow(x: t.Tensor, axis: number, size: number, stride: number, draw: t.Tensor): t.Tensor {
  const all = t.windows(x, axis, size, stride);
  const choices = all.shape[axis];
  const point = perRow(t.min(t.mul(draw, choices), choices - 0.5), all);
  const place = t.indices(all, [axis]);
  const isPicked = t.sub(t.less(point, t.add(place, 1)), t.less(point, place));
  return t.reshape(t.sum(t.where(isPicked, all, 0), [axis]), x.shape.with(axis, size));
}

/** The centre crop of per-pixel `values`, [C, H, W], with the edge repeated as padding. */
export function centreOf(values: readonly number[], { image, padding, size, centre }: CropWindow): number[] {
  const channels = values.length / t.product(image);
  const [rows, columns] = [0, 1].map((axis) =>
    t.range(size[axis]).map((i) => Math.max(0, Math.min(image[axis] - 1, centre[axis] + i - padding[axis]))),
  );
  return t
    .range(channels)
    .flatMap((channel) => rows.flatMap((y) => columns.map((x) => values[(channel * image[0] + y) * image[1] + x])));
}

/** Along an axis of the image: how often each pixel is kept, on average, given how often each of the crop's is. */
export function coverageOf(kept: readonly number[], window: CropWindow, axis: number, isRandom: boolean): number[] {
  const { image, padding, size, centre, stride, flip } = window;
  const choices = Math.floor((paddedSize(window)[axis] - size[axis]) / stride[axis]) + 1;
  const offsets = isRandom ? t.range(choices).map((choice) => choice * stride[axis]) : [centre[axis]];
  const unflipped = isRandom && flip && axis === 1 ? kept.map((share, i) => (share + kept.at(-1 - i)!) / 2) : kept;
  return t
    .range(image[axis])
    .map((pixel) => t.sumOf(offsets.map((offset) => unflipped[pixel + padding[axis] - offset] ?? 0)) / offsets.length);
}
