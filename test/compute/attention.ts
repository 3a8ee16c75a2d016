// Attention at sizes that fit no tile.
import * as t from "../../dist/compute/index.js";

const input = (...shape: number[]) => new t.Variable(shape);

interface Case {
  batch: number;
  queries: number;
  keys?: number;
  depth: number;
  isCausal?: boolean;
  hasDropout?: boolean;
  /** Keys whose draw from a normal distribution is below this are masked. */
  maskBelow?: number;
}

/** The output and the gradients of q, k and v, by each of `formulas`, from the same inputs. */
export function attentions(
  { batch, queries, keys = queries, depth, isCausal, hasDropout, maskBelow = -1 }: Case,
  ...formulas
) {
  const inputs = [queries, keys, keys].map((length) => input(batch, length, depth));
  const keyMask = t.less(maskBelow, input(batch, 1, keys));
  const draws = t.toFloat(t.hash(7, t.reshape(t.iota(batch * queries * keys), [batch, queries, keys])));
  const dropout = hasDropout ? t.mul(t.less(2 ** 30, draws), 4 / 3) : undefined;
  const weighting = input(batch, queries, depth);
  return formulas.map((formula) => {
    const y = formula(...inputs, { keyMask, isCausal, dropout });
    return [y, ...t.gradients(t.mul(y, weighting), inputs)];
  });
}

export const cases: Record<string, Case> = {
  "two keys": { batch: 1, queries: 1, keys: 2, depth: 1, maskBelow: -9 },
  "lengths and a depth that are primes": { batch: 3, queries: 37, keys: 131, depth: 7 },
  "a causal square, one past its tiles, with dropout": {
    batch: 2,
    queries: 129,
    depth: 12,
    isCausal: true,
    hasDropout: true,
  },
  "more causal queries than keys": { batch: 2, queries: 200, keys: 64, depth: 4, isCausal: true },
  "more causal keys than queries": { batch: 2, queries: 64, keys: 200, depth: 4, isCausal: true },
  "whole tiles": { batch: 2, queries: 128, depth: 32, isCausal: true },
  "queries with no key to attend to": { batch: 4, queries: 20, depth: 8, isCausal: true, maskBelow: 1.2 },
  "a depth of several tiles": { batch: 1, queries: 40, keys: 24, depth: 136 },
};
