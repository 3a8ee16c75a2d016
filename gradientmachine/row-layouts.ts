// The shapes that a row passes through, found with no device.

import { type Shape, Variable } from "../compute/index.js";
import { Feed } from "./feed.js";
import type { Network } from "./network.js";

export interface RowLayout {
  /** Of a row or a token, with its channels first. */
  readonly row: Shape;
  /** For tokens, the input whose sequence they follow. */
  readonly along?: string;
}

/** Returns a function of the name of any layer or input that a cost reads. */
export function rowLayouts(network: Network): (name: string) => RowLayout {
  const shapes = new Map([...network.parameters, ...network.statistics].map(({ name, shape }) => [name, shape]));
  const tensors = { training: false, seed: 0, find: (name: string) => new Variable(shapes.get(name)!) };
  const graph = network.graph(new Feed(network.inputs, 1), tensors);
  return (name) => {
    const { tensor, items } = graph.value(name);
    return { row: [tensor.shape.at(-1)!, ...tensor.shape.slice(1, -1)], along: items.sequence?.input };
  };
}
