// Which activations mixed precision rounds to f16, with their gradients. Rounding starts at the
// layers that multiply matrices and at layer norm, which feeds them, and passes through those that only add, pick or rescale.

import * as t from "../compute/index.js";
import { type Activation, activations } from "./activations.js";
import { definitionOf } from "./layers/index.js";
import type { Value } from "./rows.js";
import type { Node } from "./wiring.js";

/** Activations that would overflow f16, or underflow it. */
const F32_ACTIVATIONS: readonly Activation[] = ["softmax", "square", "exponential"];

export class Autocast {
  /** The layers that feed an `f16` layer. The others, such as the logits, and all of a recurrent group, stay in f32. */
  readonly #mayRound = new Set<string>();

  /** With no `nodes`, nothing is rounded. */
  constructor(nodes: readonly Node[]) {
    for (const node of nodes.toReversed()) {
      if ("step" in node || (definitionOf(node.options).autocast !== "f16" && !this.#mayRound.has(node.name))) continue;
      for (const source of node.sources) this.#mayRound.add(source);
    }
  }

  /** A layer's output, from the `result` of its formula: rounded before and after its activation, if at all. */
  activate(node: Node, inputs: readonly Value[], result: t.Tensor): t.Tensor {
    const { activation = "linear" } = node.options;
    const autocast = "step" in node || !this.#mayRound.has(node.name) ? undefined : definitionOf(node.options).autocast;
    const rounds = autocast === "f16" || (autocast === "promote" && inputs.every(({ tensor }) => tensor.isHalf));
    if (!rounds) return activations[activation](result);
    const y = activations[activation](t.roundToHalf(result));
    return activation === "linear" || F32_ACTIVATIONS.includes(activation) ? y : t.roundToHalf(y);
  }
}
