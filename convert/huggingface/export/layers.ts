// Compares a model's layers with those that a family's config describes, whatever the job has named them.

import { differences } from "../../../job/index.js";
import { UsageError } from "../../../files/index.js";
import { type InputSpec, modelShape, Network } from "../../../gradientmachine/index.js";
import type { Body } from "../families/family.js";
import type { Head } from "../heads.js";
import { layersOf } from "../model.js";

export type Node = Network["nodes"][number];

/** The options that change no prediction. */
const inertOptionsOf = ({ options }: Node): string[] =>
  options.type === "embedding" ? ["input", "sparse", "paddingId"] : ["input", "dropout"];

/** The network that importing a checkpoint with this head would give. Its cost is only there to be valid. */
export function expectedNetwork(body: Body, head: Head): Network {
  const { input } = body;
  const dense = (...shape: number[]): InputSpec => ({ type: "dense", shape, dtype: "float32", divideBy: 1 });
  const x: InputSpec =
    input.name === "text" ? { type: "ids", below: input.vocabularySize } : dense(input.channels, ...input.size);
  const { blocks, layers } = layersOf(body, head, "x");
  const cost = head.type === "nextToken" ? { type: "crossEntropy", label: "x" } : { type: "squaredError", label: "y" };
  return new Network(head.type === "nextToken" ? { x } : { x, y: dense(outputSizeOf(body, head)) }, {
    blocks: modelShape.blocks.parse(blocks),
    layers: modelShape.layers.parse(layers),
    cost: modelShape.cost.parse(cost),
    parameters: {},
    evaluators: [],
  });
}

function outputSizeOf(body: Body, head: Exclude<Head, { type: "nextToken" }>): number {
  if (head.type === "vectors") return body.size * head.modes.length;
  return head.type === "classes" ? head.classes.length : head.size;
}

/** The node that computes `name`, past any that leave their input as it is outside training, or else the input's name. */
export function computingNode(network: Network, name: string): Node | string {
  const node = network.nodes.find((one) => one.name === name);
  return node ? (isIdentity(node) ? computingNode(network, node.sources[0]) : node) : name;
}

function isIdentity({ options, sources }: Node): boolean {
  if ("activation" in options && options.activation !== undefined) return false;
  if (options.type === "add") return sources.length === 1 && !options.bias;
  return options.type === "dropout" || (options.type === "augment" && options.size === undefined);
}

const describe = (node: Node | string): string =>
  typeof node === "string" ? `the input ${node}` : `layer ${node.name}, of type ${node.options.type}`;

/** A model's counterparts of the `expected` network's layers, and of its one input. */
export class LayerPairing {
  readonly #names = new Map<string, string>();
  input!: string;

  /** Throws UsageError unless the model's layer `output` is the same function as the last of `expected`. */
  constructor(
    private readonly expected: Network,
    private readonly network: Network,
    output: string,
  ) {
    this.#pair(expected.nodes.at(-1)!.name, output);
  }

  /** The model's name for one of the expected tensors. It may be the `sameAs` another. */
  tensorFor(expected: string): string {
    const layer = this.expected.layerWith(expected)!.name;
    return this.#names.get(layer)! + expected.slice(layer.length);
  }

  #pair(expectedName: string, name: string): void {
    const expected = computingNode(this.expected, expectedName);
    const found = computingNode(this.network, name);
    const refuse = (wanted: string): UsageError =>
      new UsageError(`the config describes ${wanted} where the model has ${describe(found)}`);
    if (typeof expected === "string") {
      if (typeof found !== "string" || found !== (this.input ??= found)) throw refuse("its one input");
      return;
    }
    if (typeof found === "string" || found.options.type !== expected.options.type)
      throw refuse(`a layer of type ${expected.options.type}`);
    const paired = this.#names.get(expected.name);
    if (paired === found.name) return;
    if (paired !== undefined) throw refuse(`another use of ${paired}`);
    if (found.sources.length !== expected.sources.length) throw refuse(`a layer of ${expected.sources.length} inputs`);
    checkOptions(expected, found);
    this.#names.set(expected.name, found.name);
    for (const [i, source] of expected.sources.entries()) this.#pair(source, found.sources[i]);
  }
}

function checkOptions(expected: Node, found: Node): void {
  const [difference] = differences([expected.options, found.options]).filter(
    ({ path }) => !inertOptionsOf(expected).includes(path[0]),
  );
  if (!difference) return;
  const [wanted, own] = difference.values.map((value) => JSON.stringify(value) ?? "none");
  throw new UsageError(
    `layer ${found.name} has ${difference.path.join(".")} ${own}, but the config describes ${wanted}`,
  );
}
