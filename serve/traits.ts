// What a server must know of a model beyond its columns and classes. It is read without the weights.

import type { LoadOptions } from "../api/index.js";
import { product, sumOf } from "../compute/index.js";
import type { Network, Value } from "../gradientmachine/index.js";
import { withSavedModel } from "../inference/index.js";

interface HeadShape {
  /** [rows, values], [rows, tokens, values] or [rows, height, width], with -1 for any length. */
  readonly shape: readonly number[];
  readonly hasLabel: boolean;
  readonly isOfDoubles?: boolean;
}

export interface ModelTraits {
  /** Whether a row's result may depend on its number in a call. */
  readonly samples: boolean;
  readonly generates: boolean;
  readonly headShapes: readonly HeadShape[];
  /** The values in a row's prediction or a token's, counting 1 for a length that is not known. */
  readonly outputSize: number;
}

export function readTraits(dir: string, load: LoadOptions): Promise<ModelTraits> {
  // The model's own process verifies the checksums, and deltas change only weights.
  const options = { maxEagerBytes: 0, upTo: 0, onBrokenChain(): void {} };
  return withSavedModel(dir, load.module, async (_, network) => traitsOf(network, load), options);
}

/** With `candidates`, the output is a query's vector. */
function traitsOf(network: Network, { layer, candidates }: LoadOptions): ModelTraits {
  const searches = candidates !== undefined;
  const generates = network.generates && !searches && layer === undefined;
  const headShapes =
    generates || searches
      ? [{ shape: [-1, -1], hasLabel: generates }]
      : layer === undefined
        ? headShapesOf(network)
        : [{ shape: shapeOf(network.shapeGraph().value(layer)), hasLabel: false }];
  const outputSize = sumOf(headShapes.map(({ shape }) => Math.abs(product(shape))));
  return { samples: network.samples || generates, generates, headShapes, outputSize };
}

function shapeOf({ tensor, items }: Pick<Value, "tensor" | "items">): number[] {
  const size = product(tensor.shape.slice(1));
  return items.sequence ? [-1, -1, size] : [-1, size];
}

function headShapesOf(network: Network): HeadShape[] {
  const graph = network.shapeGraph();
  return network.heads.map((head) => {
    if (head.mask) return { shape: [-1, ...head.mask.size], hasLabel: false };
    const { output, choice, symbols, hostScaling, items } = head.build(graph);
    return {
      shape: shapeOf({ tensor: output, items }),
      hasLabel: Boolean(choice ?? symbols) || (head.options.type === "multiLabel" && !items.sequence),
      isOfDoubles: hostScaling !== undefined,
    };
  });
}
