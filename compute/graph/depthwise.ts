// Depthwise convolution. With one channel for each filter a matmul would have nothing to reuse, so it is written as
// sums that are short enough to be unrolled, in which neighbouring taps and pixels share their loads.

import { divisorsOf, range } from "../arithmetic.js";
import { mul } from "./elementwise.js";
import { concatenate } from "./functions.js";
import { contiguous, sum } from "./primitives.js";
import type { Tensor } from "./tensor.js";
import { reshape, slice, transpose, withGradient } from "./views.js";

/** The most pixels of a row that one step of the weight's gradient takes. */
const MAX_RUN = 8;

/** Patches [N, OH, OW, KH, KW, C] and PyTorch's weight [F, 1, KH, KW] give [N, OH, OW, F]. */
export function depthwise(patches: Tensor, weight: Tensor): Tensor {
  const [filters, , height, width] = weight.shape;
  const channels = patches.shape[5];
  const taps = contiguous(reshape(transpose(weight, [2, 3, 1, 0]), [height, width, channels, filters / channels]));
  const x = reshape(patches, [...patches.shape, 1]);
  const y = withGradient(sum(sum(mul(x, taps), [4]), [3]), [x, taps], (gradient) => [
    sum(mul(gradient, taps), [6]),
    tapsGradient(mul(gradient, x)),
  ]);
  return reshape(y, [...patches.shape.slice(0, 3), filters]);
}

/** Sums `products` [N, OH, OW, KH, KW, C, F / C] over the pixels. Each column of taps has a sum, and all share one kernel. */
function tapsGradient(products: Tensor): Tensor {
  const [rows, down, across, ...taps] = products.shape;
  const run = divisorsOf(across).find((length) => length <= MAX_RUN)!;
  const runs = sum(reshape(products, [(rows * down * across) / run, run, ...taps]), [1]);
  const columns = range(taps[1]).map((column) => sum(slice(runs, 3, column, 1), [0]));
  return reshape(concatenate(columns, 3), taps);
}
