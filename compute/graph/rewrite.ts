// Tensors are immutable, so a graph is changed by copying it.

import { labelled, type Loop, Tensor } from "./tensor.js";

/** A tensor with the primitive of `tensor`. It has no adjoint, so copy only a graph that has been differentiated already. */
export const copyWith = (
  tensor: Tensor,
  inputs: readonly Tensor[],
  { shape = tensor.shape, label = tensor.label }: Partial<Pick<Tensor, "shape" | "label">> = {},
): Tensor => labelled(label, () => new Tensor(tensor.primitive, inputs, shape, tensor.dtype));

/** Closes a new loop around the copies of each loop's body. */
export function copyLoops(copies: ReadonlyMap<Tensor, Tensor>): void {
  const loops = new Set([...copies.keys()].flatMap(({ loop }): Loop[] => (loop ? [loop] : [])));
  for (const loop of loops) {
    const [previous, next, body] = [loop.previous, loop.next, loop.body].map((tensors) =>
      tensors.map((tensor) => copies.get(tensor) ?? tensor),
    );
    const copy = { ...loop, previous, next, body };
    for (const tensor of body) tensor.loop = copy;
  }
}
