// Records which function made a tensor, so that digests and exports can see `relu` in place of its primitives.

import type { Tensor } from "./tensor.js";

export interface Call {
  readonly name: string;
  readonly operands: readonly (Tensor | number)[];
}

const calls = new WeakMap<Tensor, Call>();

/**
 * Marks `result` as the output of function `name`. Saved digests hold the name and the operands' order, so neither may
 * change.
 */
export function recordCall(name: string, operands: Call["operands"], result: Tensor): Tensor {
  if (!operands.includes(result)) calls.set(result, { name, operands });
  return result;
}

export const callOf = (tensor: Tensor): Call | undefined => calls.get(tensor);
