// Scaled dot-product attention. For long sequences it is fused, as in FlashAttention (Dao and others, 2022): the scores
// exist only a tile at a time, and backward computes them again from each query's log-sum-exp.

import { recordCall } from "./calls.js";
import { exp, less, min, mul, sub, toFloat, where } from "./elementwise.js";
import { concatenate, maskedSoftmax } from "./functions.js";
import { LOWEST } from "./operations.js";
import { contiguous, iota, matmulNT, sum } from "./primitives.js";
import { Tensor, type Triangle } from "./tensor.js";
import { broadcast, reshape, slice, transpose, withGradient } from "./views.js";

export interface AttentionOptions {
  /** 1 for each key that may be attended to, [batch, 1, keys], or for each query too if it is not fused. A query that has none gets zeros. */
  readonly keyMask: Tensor;
  /** Hides from query i the keys after number i. */
  readonly isCausal?: boolean;
  /**
   * Multiplies the probabilities, [batch, queries, keys]. It must be a formula of positions and at most one tensor,
   * such as a hash: backward binds seven other buffers, and WebGPU promises only eight.
   */
  readonly dropout?: Tensor;
}

/** Shorter sequences fill too few tiles to repay computing their scores again. */
export const MIN_FUSED_LENGTH = 128;
/** The sums of a tile of queries must stay in a workgroup's registers, or in a thread's scratch memory. */
export const MAX_FUSED_DEPTH = 256;

/** softmax(q·kᵀ / √depth)·v, for q [batch, queries, depth], and k and v [batch, keys, depth]. */
export function attend(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const plain = plainAttention(q, k, v, options);
  const isLong = Math.min(q.shape[1], k.shape[1]) >= MIN_FUSED_LENGTH;
  return isLong && q.shape[2] <= MAX_FUSED_DEPTH
    ? recordCall("fused", [plain], fusedAttention(q, k, v, options))
    : plain;
}

/** [batch, queries, keys]. The positions are broadcast first, so that a fused kernel finds nothing here to store. */
function allowedPairs(q: Tensor, k: Tensor, { keyMask, isCausal }: AttentionOptions): Tensor {
  const shape = q.shape.with(2, k.shape[1]);
  if (!isCausal) return broadcast(keyMask, shape);
  const query = toFloat(broadcast(reshape(iota(shape[1]), [shape[1], 1]), shape));
  return where(less(query, toFloat(broadcast(iota(shape[2]), shape))), 0, keyMask);
}

const scaleOf = (q: Tensor): number => q.shape[2] ** -0.5;

export function plainAttention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const probabilities = maskedSoftmax(mul(matmulNT(q, k), scaleOf(q)), allowedPairs(q, k, options), 2);
  return matmulNT(options.dropout ? mul(probabilities, options.dropout) : probabilities, transpose(v));
}

export function fusedAttention(q: Tensor, k: Tensor, v: Tensor, options: AttentionOptions): Tensor {
  const { isCausal, dropout } = options;
  const scale = scaleOf(q);
  // Every tile of scores reads its keys' mask, which may be a strided view.
  const allowed = allowedPairs(q, k, { ...options, keyMask: contiguous(options.keyMask) });
  const [lower, upper] = isCausal ? (["lower", "upper"] as const) : [];

  /** The formulas over pairs, with a row for each query or, if `byKey`, for each key. */
  function pairs(logSumExp: Tensor, byKey = false) {
    const oriented = (x: Tensor): Tensor => (byKey ? transpose(x) : x);
    const products = (ofQueries: Tensor, ofKeys: Tensor): Tensor =>
      byKey ? matmulNT(ofKeys, ofQueries) : matmulNT(ofQueries, ofKeys);
    const dropped = (x: Tensor): Tensor => (dropout ? mul(x, oriented(dropout)) : x);
    const probabilities = where(
      oriented(allowed),
      exp(min(sub(mul(products(q, k), scale), oriented(logSumExp)), 0)),
      0,
    );
    return {
      weights: dropped(probabilities),
      /** The gradient of q·kᵀ. `delta` is each query's Σ gradient·output. */
      scoreGradient: (gradient: Tensor, delta: Tensor) =>
        mul(mul(probabilities, scale), sub(dropped(products(gradient, v)), oriented(delta))),
    };
  }

  const masked = where(allowed, mul(matmulNT(q, k), scale), LOWEST);
  const logSumExp = new Tensor({ kind: "fusedLogSumExp", triangle: lower }, [masked], q.shape.with(2, 1), "f32");
  const [output] = fusedMatmuls([pairs(logSumExp).weights], [v], lower);
  return withGradient(output, [q, k, v], (gradient) => {
    // One buffer holds both, since a kernel can bind few.
    const statistics = concatenate([logSumExp, sum(mul(gradient, output), [2])], 2);
    const [saved, delta] = [0, 1].map((i) => slice(statistics, 2, i, 1));
    const byKey = pairs(saved, true);
    return [
      ...fusedMatmuls([pairs(saved).scoreGradient(gradient, delta)], [k], lower),
      ...fusedMatmuls([byKey.scoreGradient(gradient, delta), byKey.weights], [q, gradient], upper),
    ];
  });
}

/** weights[i]·values[i], for weights [batch, m, n] and values [batch, n, width], all in one kernel. */
function fusedMatmuls(weights: readonly Tensor[], values: readonly Tensor[], triangle?: Triangle): Tensor[] {
  const shape = weights[0].shape.with(2, values[0].shape[2]);
  const inputs = [...values.map((value) => transpose(value)), ...weights];
  const stacked = new Tensor({ kind: "fusedMatmul", triangle }, inputs, [values.length, ...shape], "f32");
  return values.map((_, i) => reshape(slice(stacked, 0, i, 1), shape));
}
