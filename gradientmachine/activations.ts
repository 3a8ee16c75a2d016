// The functions that any layer's `activation` may name.

import { relu, sigmoid, softmax, tanh, type Tensor } from "../compute/index.js";

export const activations = {
  relu,
  tanh,
  sigmoid,
  /** Over a row's features, or over the channels at each place of an image. */
  softmax: (x: Tensor): Tensor => softmax(x, x.shape.length - 1),
} satisfies Record<string, (x: Tensor) => Tensor>;

export type Activation = keyof typeof activations;
