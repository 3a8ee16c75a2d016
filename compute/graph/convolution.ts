// Convolution and pooling over images [N, H, W, C]. Channels come last so that a convolution's output is its
// matmul's as it stands, and every kernel can vectorise along them. Patches are views: none is ever copied out.

import { ceilDiv } from "../arithmetic.js";
import { depthwise } from "./depthwise.js";
import { contiguous, matmulNT } from "./primitives.js";
import type { Shape, Tensor } from "./tensor.js";
import { flip, interleave, pad, reshape, slice, transpose, windows, withGradient } from "./views.js";

/** Height, then width. */
export type Pair = readonly [number, number];

export interface ConvGeometry {
  readonly stride: Pair;
  readonly padding: Pair;
  /** The distance between a window's taps. */
  readonly dilation?: Pair;
  /** Channels and filters are each cut into this many runs, and a filter reads only its own run. */
  readonly groups?: number;
}

const ONES: Pair = [1, 1];
const MANY_FILTERS = 128;

/** [N, H, W, C] → [N, OH, OW, KH, KW, C]. */
export function patches(
  images: Tensor,
  size: Pair,
  { stride, padding, dilation = ONES }: ConvGeometry,
  fill = 0,
): Tensor {
  const padded = pad(pad(images, 1, padding[0], padding[0], fill), 2, padding[1], padding[1], fill);
  const windowed = [1, 0].reduce((x, axis) => windows(x, 1 + axis, size[axis], stride[axis], dilation[axis]), padded);
  return transpose(windowed, [0, 1, 3, 2, 4, 5]);
}

/** Cross-correlates images [N, H, W, C] with PyTorch's weight [F, C / groups, KH, KW], giving [N, OH, OW, F]. */
export function convolve(images: Tensor, weight: Tensor, geometry: ConvGeometry): Tensor {
  const windowed = patches(images, windowOf(weight), geometry);
  const { groups = 1 } = geometry;
  if (groups > 1 && weight.shape[1] === 1) return depthwise(windowed, weight);
  return withGradient(correlate(windowed, tapsOf(weight, groups)), [images, weight], (gradient) => [
    inputGradient(gradient, weight, [images.shape[1], images.shape[2]], geometry),
    weightGradient(windowed, gradient, weight.shape, groups),
  ]);
}

/** The adjoint of `convolve` on images of `size`: [N, OH, OW, F] → [N, H, W, C]. */
export function convolveTransposed(x: Tensor, weight: Tensor, size: Pair, geometry: ConvGeometry): Tensor {
  const { groups = 1 } = geometry;
  return withGradient(inputGradient(x, weight, size, geometry), [x, weight], (gradient) => {
    const windowed = patches(gradient, windowOf(weight), geometry);
    return [correlate(windowed, tapsOf(weight, groups)), weightGradient(windowed, x, weight.shape, groups)];
  });
}

const windowOf = ({ shape }: Tensor): Pair => [shape[2], shape[3]];

/** PyTorch's weight as [G, KH, KW, C / G, F / G]. In memory each filter stays in one piece, so the copy reads nearby values. */
function tapsOf(weight: Tensor, groups: number): Tensor {
  const [filters, ...filter] = weight.shape;
  const channelsLast = transpose(reshape(weight, [groups, filters / groups, ...filter]), [0, 1, 3, 4, 2]);
  return transpose(contiguous(channelsLast), [0, 2, 3, 4, 1]);
}

/** Each group's patches as a matrix, [G, N·OH·OW, KH·KW·C / G]. */
function unfold(windowed: Tensor, groups: number): Tensor {
  const [rows, down, across, height, width, channels] = windowed.shape;
  const count = rows * down * across;
  const byGroup = transpose(reshape(windowed, [count, height * width, groups, channels / groups]), [2, 0, 1, 3]);
  return reshape(byGroup, [groups, count, windowed.size / (groups * count)]);
}

const squeeze = (matrices: Tensor): Tensor => reshape(matrices, matrices.shape.slice(1));

function correlate(windowed: Tensor, taps: Tensor): Tensor {
  const [groups, height, width, channels, filters] = taps.shape;
  const matrices = reshape(taps, [groups, height * width * channels, filters]);
  const a = unfold(windowed, groups);
  const b = transpose(matrices);
  const y = groups === 1 ? matmulNT(squeeze(a), squeeze(b)) : transpose(matmulNT(a, b), [1, 0, 2]);
  return reshape(y, [...windowed.shape.slice(0, 3), groups * filters]);
}

function weightGradient(windowed: Tensor, gradient: Tensor, shape: Shape, groups: number): Tensor {
  const [filters, channels, height, width] = shape;
  const byFilter = transpose(reshape(gradient, [gradient.size / filters, groups, filters / groups]), [1, 2, 0]);
  const byTap = transpose(unfold(windowed, groups));
  // With a row for each filter, the result is quick to reorder. Few filters fill a matmul's tiles only as its columns.
  const taps = filters / groups >= MANY_FILTERS ? transpose(matmulNT(byFilter, byTap)) : matmulNT(byTap, byFilter);
  return reshape(transpose(reshape(taps, [groups, height, width, channels, filters / groups]), [0, 4, 3, 1, 2]), shape);
}

/**
 * Along one axis, padded position q·stride + phase receives Σⱼ x[q − j] · weight[j·stride + phase]. That is a dense
 * convolution with the phases as extra output channels, so a stride costs no multiplications by zero. Dilated taps
 * do not fall into phases, so there the zeros are put in. A window shorter than its stride leaves the last phases zero.
 */
function inputGradient(x: Tensor, weight: Tensor, size: Pair, geometry: ConvGeometry): Tensor {
  const { stride, padding, dilation = ONES, groups = 1 } = geometry;
  const rows = x.shape[0];
  const filters = weight.shape[0] / groups;
  const channels = weight.shape[1];
  const [down, across] = [0, 1].map((axis) => {
    const period = dilation[axis] === 1 ? stride[axis] : 1;
    const phases = Math.min(period, weight.shape[2 + axis]);
    const span = ceilDiv(weight.shape[2 + axis], period);
    const first = Math.floor(padding[axis] / period);
    const end = ceilDiv(padding[axis] + size[axis], period);
    x = interleave(x, 1 + axis, stride[axis] / period);
    x = pad(x, 1 + axis, (span - 1) * dilation[axis] - first, end - x.shape[1 + axis]);
    weight = pad(weight, 2 + axis, 0, span * phases - weight.shape[2 + axis]);
    return { span, period, phases, count: end - first, skip: padding[axis] % period };
  });
  const byPhase = reshape(weight, [groups, filters, channels, down.span, down.phases, across.span, across.phases]);
  const flipped = transpose(flip(flip(byPhase, 3), 5), [0, 3, 5, 1, 4, 6, 2]);
  const taps = reshape(flipped, [groups, down.span, across.span, filters, down.phases * across.phases * channels]);
  const windowed = patches(x, [down.span, across.span], { stride: ONES, padding: [0, 0], dilation });
  const phasedShape = [rows, down.count, across.count, groups, down.phases, across.phases, channels];
  const phased = transpose(reshape(correlate(windowed, contiguous(taps)), phasedShape), [0, 1, 4, 2, 5, 3, 6]);
  const whole = pad(pad(phased, 2, 0, down.period - down.phases), 4, 0, across.period - across.phases);
  const merged = reshape(whole, [rows, down.count * down.period, across.count * across.period, groups * channels]);
  return slice(slice(merged, 1, down.skip, size[0]), 2, across.skip, size[1]);
}
