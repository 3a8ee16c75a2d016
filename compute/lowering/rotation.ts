// A loop that starts with a map and ends with a product, as the gradient of a recurrent layer does, takes two launches
// for each step. Cut at another place it takes one: each step's product has the next step's map as its epilogue.

import { Index } from "../graph/indexing.js";
import type { Timeline } from "../graph/tensor.js";
import { substitute } from "./expression.js";
import { join, sparesOperands } from "./fusion.js";
import { type Kernel, type Matrix, type Target, TIME, valuesOf } from "./kernel.js";

export function rotateLoops(kernels: readonly Kernel[], target: Target): Kernel[] {
  return kernels.flatMap((kernel, i) => {
    const { loop } = kernel;
    if (!loop) return [kernel];
    if (kernels[i - 1]?.loop === loop) return [];
    const body = kernels.filter((member) => member.loop === loop);
    return rotated(body, loop, target) ?? body;
  });
}

function rotated([first, ...rest]: readonly Kernel[], loop: Timeline, target: Target): Kernel[] | undefined {
  if (loop.steps < 2 || first.kind !== "map" || rest.at(-1)?.kind !== "matmul") return undefined;
  const shorter = { steps: loop.steps - 1, reverse: loop.reverse };
  const inOrder = <T>(early: T, late: T): T[] => (loop.reverse ? [late, early] : [early, late]);
  const [now, next] = inOrder(0, 1).map((shift) => Index.axis(TIME, shorter.steps).plus(shift));
  const [opening, closing] = inOrder(0, shorter.steps).map((time) => Index.constant(time));
  const body = rest.map((kernel) => at(kernel, now, shorter));
  const joined = join(body.at(-1)!, at(first, next, shorter), target);
  const ending = rest.map((kernel) => at(kernel, closing));
  // A step outside the loop has no slots, so its product cannot write to the buffer of an operand.
  return joined && ending.every(sparesOperands) ? [at(first, opening), ...body.with(-1, joined), ...ending] : undefined;
}

function at(kernel: Kernel, time: Index, loop?: Timeline): Kernel {
  const axes = { [TIME]: time };
  const values = substitute(valuesOf(kernel.stores), axes);
  const stores = kernel.stores.map(({ buffer, index }, i) => ({
    buffer,
    index: index.substitute(axes),
    value: values[i],
  }));
  if (kernel.kind !== "matmul") return { ...kernel, stores, loop };
  const moved = (matrix: Matrix): Matrix => ({ ...matrix, start: matrix.start.substitute(axes) });
  return { ...kernel, stores, loop, a: moved(kernel.a), b: moved(kernel.b) };
}
