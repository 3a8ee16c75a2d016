// A loop that starts with a map and ends with a matmul, as the gradient of a recurrent layer does, takes two launches
// for each step. Rotated, it takes one: each step's matmul has the next step's map as its epilogue.

import { Index } from "../graph/indexing.js";
import type { Timeline } from "../graph/tensor.js";
import { join, preservesOperands } from "./fusion.js";
import { type Kernel, mapOperands, type Matrix, storesAt, type Target, TIME } from "./kernel.js";

export function rotateLoop([first, ...rest]: readonly Kernel[], target: Target): Kernel[] | undefined {
  const loop = first.loop!;
  if (loop.steps < 2 || first.kind !== "map" || rest.at(-1)?.kind !== "matmul") return undefined;
  const shorter = { steps: loop.steps - 1, reverse: loop.reverse };
  const inOrder = <T>(early: T, late: T): T[] => (loop.reverse ? [late, early] : [early, late]);
  const [now, next] = inOrder(0, 1).map((shift) => Index.axis(TIME, shorter.steps).plus(shift));
  const [opening, closing] = inOrder(0, shorter.steps).map((time) => Index.constant(time));
  const body = rest.map((kernel) => atStep(kernel, now, shorter));
  const joined = join(body.at(-1)!, atStep(first, next, shorter), target);
  const ending = rest.map((kernel) => atStep(kernel, closing));
  // A step outside the loop has no slots, so its matmul cannot write to the buffer of an operand.
  return joined && ending.every(preservesOperands)
    ? [atStep(first, opening), ...body.with(-1, joined), ...ending]
    : undefined;
}

function atStep(kernel: Kernel, time: Index, loop?: Timeline): Kernel {
  const moved = (matrix: Matrix): Matrix => ({ ...matrix, start: matrix.start.substitute({ [TIME]: time }) });
  return mapOperands({ ...kernel, stores: storesAt(kernel.stores, time, TIME), loop }, moved);
}
