// From assignments to the kernels that carry them out, in order.

import { contiguous } from "../graph/primitives.js";
import { type Assignment, labelled, Variable } from "../graph/tensor.js";
import { chunkLargeMatmuls } from "./chunking.js";
import { coarsenStencil } from "./coarsening.js";
import { emulateF32 } from "./emulation.js";
import { fuse } from "./fusion.js";
import type { Kernel, Precision, Target } from "./kernel.js";
import { groupLaunches, type Launch } from "./launches.js";
import { OrderedGraph } from "./ordered-graph.js";
import { makePersistent } from "./persistence.js";
import { placeInMemory } from "./placement.js";
import { recomputeIdle } from "./recomputation.js";
import { rotateLoop } from "./rotation.js";
import { reduceInTiles } from "./tile-reductions.js";
import { Translation } from "./translation.js";

/**
 * Every value is first computed into a temporary, and only then are the variables overwritten, so each assignment
 * sees the old values. Fusion removes the temporaries wherever writing in place comes to the same.
 */
export function lower(assignments: readonly Assignment[], target: Target, precision: Precision): Launch[] {
  const values = assignments.map(({ value }) =>
    value instanceof Variable ? labelled(value.label, () => contiguous(value)) : value,
  );
  const chunked = chunkLargeMatmuls(new OrderedGraph(values), target.maxMatmulSize);
  const { results, order } = precision === "f32" ? emulateF32(chunked, target) : chunked;
  const stored = placeInMemory(order, results, target);
  const translation = new Translation(order, stored, target, precision);
  for (const tensor of order) if (stored.has(tensor)) translation.add(tensor);
  assignments.forEach(({ target: variable, offset }, i) => translation.copy(results[i], variable, offset));
  const kernels = recomputeIdle(fuse(translation.kernels, target), target).map((kernel) =>
    coarsenStencil(kernel, target),
  );
  return groupLaunches(
    target.isLaunchBound ? withFewerLaunches(reduceInTiles(kernels, target), target) : kernels,
    target,
  );
}

/** Makes each loop one launch if it can, or else rotates it. */
function withFewerLaunches(kernels: readonly Kernel[], target: Target): Kernel[] {
  return kernels.flatMap((kernel, i) => {
    const { loop } = kernel;
    if (!loop) return [kernel];
    if (kernels[i - 1]?.loop === loop) return [];
    const body = kernels.filter((member) => member.loop === loop);
    return makePersistent(body, target) ?? rotateLoop(body, target) ?? body;
  });
}
