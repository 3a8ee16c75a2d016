// Convolution and pooling over images [N, H, W, C]. Channels come last so that a convolution's output is its matrix
// product as it stands, and every kernel can vectorise along them. Patches are views: none is ever copied out.

import { ceilDiv } from "../arithmetic.js";
import { contiguous, inner } from "./primitives.js";
import type { Tensor } from "./tensor.js";
import { flip, pad, reshape, slice, transpose, windows, withGradient } from "./views.js";

/** Height, then width. */
export type Pair = readonly [number, number];

export interface Sweep {
  readonly stride: Pair;
  readonly padding: Pair;
}

const DENSE: Sweep = { stride: [1, 1], padding: [0, 0] };

/** [N, H, W, C] → [N, OH, OW, KH, KW, C]. */
export function patches(images: Tensor, size: Pair, { stride, padding }: Sweep, fill = 0): Tensor {
  const padded = pad(pad(images, 1, padding[0], padding[0], fill), 2, padding[1], padding[1], fill);
  const swept = windows(windows(padded, 2, size[1], stride[1]), 1, size[0], stride[0]);
  return transpose(swept, [0, 1, 3, 2, 4, 5]);
}

/** Cross-correlates images [N, H, W, C] with PyTorch's weight [F, C, KH, KW], giving [N, OH, OW, F]. */
export function convolve(images: Tensor, weight: Tensor, sweep: Sweep): Tensor {
  const { output, matrix } = correlate(images, transpose(weight, [2, 3, 1, 0]), sweep);
  const [filters, channels, height, width] = weight.shape;
  return withGradient(output, [images, weight], (gradient) => {
    const byFilter = transpose(reshape(gradient, [matrix.shape[0], filters]));
    const taps = reshape(inner(transpose(matrix), byFilter), [height, width, channels, filters]);
    return [imageGradient(gradient, weight, images, sweep), transpose(taps, [3, 2, 0, 1])];
  });
}

/** With taps [KH, KW, C, F]. Also returns the patches as a matrix [N·OH·OW, KH·KW·C]. */
function correlate(images: Tensor, taps: Tensor, sweep: Sweep): { output: Tensor; matrix: Tensor } {
  const [height, width, channels, filters] = taps.shape;
  const depth = height * width * channels;
  const swept = patches(images, [height, width], sweep);
  const matrix = reshape(swept, [swept.size / depth, depth]);
  const product = inner(matrix, transpose(contiguous(reshape(taps, [depth, filters]))));
  return { output: reshape(product, [...swept.shape.slice(0, 3), filters]), matrix };
}

/**
 * Along one axis, padded place q·stride + phase receives Σⱼ gradient[q − j] · weight[j·stride + phase]. That is a
 * dense convolution with the phases as extra output channels, so a stride costs no multiplications by zero.
 */
function imageGradient(gradient: Tensor, weight: Tensor, images: Tensor, { stride, padding }: Sweep): Tensor {
  const [filters, channels] = weight.shape;
  const [y, x] = [0, 1].map((axis) => {
    const reach = ceilDiv(weight.shape[2 + axis], stride[axis]);
    const first = Math.floor(padding[axis] / stride[axis]);
    const end = ceilDiv(padding[axis] + images.shape[1 + axis], stride[axis]);
    gradient = pad(gradient, 1 + axis, reach - 1 - first, end - gradient.shape[1 + axis]);
    weight = pad(weight, 2 + axis, 0, reach * stride[axis] - weight.shape[2 + axis]);
    return { reach, phases: stride[axis], count: end - first, skip: padding[axis] % stride[axis] };
  });
  const byPhase = flip(flip(reshape(weight, [filters, channels, y.reach, y.phases, x.reach, x.phases]), 2), 4);
  const taps = reshape(transpose(byPhase, [2, 4, 0, 3, 5, 1]), [
    y.reach,
    x.reach,
    filters,
    y.phases * x.phases * channels,
  ]);
  const [rows, height, width] = images.shape;
  const phased = reshape(correlate(gradient, taps, DENSE).output, [
    rows,
    y.count,
    x.count,
    y.phases,
    x.phases,
    channels,
  ]);
  const woven = reshape(transpose(phased, [0, 1, 3, 2, 4, 5]), [
    rows,
    y.count * y.phases,
    x.count * x.phases,
    channels,
  ]);
  return slice(slice(woven, 1, y.skip, height), 2, x.skip, width);
}
