// Rounding to f16 as part of the graph. A tensor that is rounded has the same bits whether it is stored, fused or
// recomputed, and in mixed precision it is stored in 16 bits.

import { applyOperation } from "./elementwise.js";
import { Tensor } from "./tensor.js";
import { withGradient } from "./views.js";

/** `x` rounded to f16. Its gradient is rounded too. */
export const roundToHalf = (x: Tensor): Tensor => withGradient(rounded(x), [x], (gradient) => [rounded(gradient)]);

/** Rounds beneath any views, so that the kernel which computes the values can round them, in its own order. */
function rounded(x: Tensor): Tensor {
  if (x.isHalf) return x;
  const {
    primitive,
    inputs: [source],
  } = x;
  const isMostOfSource = primitive.kind === "view" && !primitive.fill && !x.loop && source.size < 2 * x.size;
  return isMostOfSource ? new Tensor(primitive, [rounded(source)], x.shape, x.dtype) : applyOperation("toHalf", x);
}
