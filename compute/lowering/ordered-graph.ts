// A program's graph with the order in which it is computed, as the first steps of lowering rewrite it.

import { copyLoops, copyWith } from "../graph/rewrite.js";
import { dependencyOrder, labelled, type Tensor, Variable } from "../graph/tensor.js";

/** For some tensors, others that must be computed first although they are not inputs. */
type Precedence = ReadonlyMap<Tensor, readonly Tensor[]>;

/** Gives the tensor that stands for one of the old graph in the new. */
export type CopyOf = (tensor: Tensor) => Tensor;

export class OrderedGraph {
  /** The results and all that they depend on, each after its own dependencies. */
  readonly order: readonly Tensor[];

  constructor(
    readonly results: readonly Tensor[],
    readonly precedence: Precedence = new Map(),
  ) {
    this.order = dependencyOrder(results, (tensor) => this.dependenciesOf(tensor));
  }

  dependenciesOf(tensor: Tensor): readonly Tensor[] {
    return this.precedence.get(tensor)?.concat(tensor.inputs) ?? tensor.inputs;
  }

  /** A copy, with what `replace` returns in place of some tensors that are in no loop. */
  rewrite(replace: (tensor: Tensor, copyOf: CopyOf) => Tensor | undefined): OrderedGraph {
    const copies = new Map<Tensor, Tensor>();
    const copyOf: CopyOf = (tensor) => copies.get(tensor) ?? tensor;
    for (const tensor of this.order) {
      if (tensor instanceof Variable) continue;
      const replacement = labelled(tensor.label, () => replace(tensor, copyOf));
      copies.set(tensor, replacement ?? copyWith(tensor, tensor.inputs.map(copyOf)));
    }
    copyLoops(copies);
    const precedence = new Map(Array.from(this.precedence, ([tensor, before]) => [copyOf(tensor), before.map(copyOf)]));
    return new OrderedGraph(this.results.map(copyOf), precedence);
  }
}
