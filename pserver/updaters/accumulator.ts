// Gradient accumulation on a device.

import { add, assign, type Program, Variable } from "../../compute/index.js";
import { BlockVector } from "../../optimizers/index.js";

/** Programs that start `sum` with `part`, and add a later `part` to it. */
export type Accumulator = readonly [first: Program, later: Program];

export async function compileAccumulator(sum: BlockVector, part: BlockVector): Promise<Accumulator> {
  const { device } = sum;
  const pairs = pairsOf(sum, part);
  return [
    await device.compile(pairs.map(([total, term]) => assign(total, term))),
    await device.compile(pairs.map(([total, term]) => assign(total, add(total, term)))),
  ];
}

export function pairsOf(a: BlockVector, b: BlockVector): [Variable, Variable][] {
  return a.arenas.map(({ variable }, i) => [variable, b.arenas[i].variable]);
}
