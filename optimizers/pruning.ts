// Chooses the weights that stay at zero. The update rule then holds them there.

/** Sets the `share` of smallest `weights` to zero, the later of equals first, and returns 1 for each of those. */
export function prune(weights: Float32Array, share: number): Float32Array {
  const pruned = new Float32Array(weights.length);
  const count = Math.round(weights.length * share);
  const sizes = weights.map(Math.abs).toSorted();
  const limit = sizes[count - 1];
  let ties = count - sizes.indexOf(limit);
  for (let i = weights.length - 1; i >= 0; i--) {
    const size = Math.abs(weights[i]);
    if (size < limit || (size === limit && ties-- > 0)) {
      weights[i] = 0;
      pruned[i] = 1;
    }
  }
  return pruned;
}
