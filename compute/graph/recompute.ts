// Activation checkpointing (Chen and others, 2016): backward reads copies of a segment's tensors in place of forward's
// own, which can then be freed. A copy is computed when backward first needs it, from what the segment read.

import { BACKWARD } from "./autodiff.js";
import { copyLoops, copyWith } from "./rewrite.js";
import { dependencyOrder, type Tensor, Variable } from "./tensor.js";

/**
 * `gradients`, rewritten to recompute the tensors of `forward` that lie inside a segment. `segmentOf` gives the segment
 * of a tensor's label, if it has one. What other segments read is kept, and so are loops.
 */
export function recomputeSegments(
  gradients: readonly Tensor[],
  forward: readonly Tensor[],
  segmentOf: (label: string) => string | undefined,
): Tensor[] {
  const order = dependencyOrder(forward);
  const segments = new Map(order.map((tensor) => [tensor, segmentOf(tensor.label)]));
  const kept = new Set(order.filter((tensor) => segments.get(tensor) === undefined || tensor.loop));
  for (const tensor of order)
    for (const input of tensor.inputs) if (segments.get(input) !== segments.get(tensor)) kept.add(input);

  const isKept = (tensor: Tensor): boolean => kept.has(tensor) || tensor instanceof Variable;
  const copies = new Map<Tensor, Tensor>();
  const copyOf = (tensor: Tensor): Tensor => copies.get(tensor) ?? tensor;
  for (const tensor of dependencyOrder(gradients, (one) => (isKept(one) ? [] : one.inputs))) {
    if (isKept(tensor)) continue;
    const label = segments.has(tensor) ? tensor.label + BACKWARD : tensor.label;
    copies.set(tensor, copyWith(tensor, tensor.inputs.map(copyOf), { label }));
  }
  copyLoops(copies);
  return gradients.map(copyOf);
}
