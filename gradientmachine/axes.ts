// Finds the tensor axes that are indexed by an input's columns or classes, so that a warm start can reorder weights that
// were trained on other columns or classes.

import { product, type Shape } from "../compute/index.js";
import type { Network } from "./network.js";
import { rowShapeOf } from "./rows.js";
import { isWithin, type LayerNode, layerNodesIn } from "./wiring.js";

/** A run of a flattened row: `unit` values for each of `count` columns of an input, or all the values of a layer. */
export interface Segment {
  readonly source: string;
  readonly isInput: boolean;
  readonly count: number;
  readonly unit: number;
}

interface Axis {
  readonly tensor: string;
  readonly axis: number;
}

/** An axis over a layer's input features. Zeros along axis 1 leave the output unchanged. */
type FeatureAxis = Axis & { readonly segments: readonly Segment[] };

/**
 * An axis over the classes, tokens or ids of `input` from `offset` on, or over a dense label's columns. With no
 * `offset`, every entry depends on all of them.
 */
type ValueAxis = Axis & { readonly input: string; readonly offset?: number };

export interface Axes {
  readonly features: FeatureAxis[];
  readonly values: ValueAxis[];
  /** The layers that depend on the order of an input's columns, or of its classes, in a way that cannot be followed. */
  readonly positional: { readonly layer: string; readonly input: string; readonly of: "columns" | "values" }[];
}

type LayerType = LayerNode["options"]["type"];

/** Layers that keep each value at its index, and whose tensors have their entries at those indices too. */
const KEEP_INDICES: readonly LayerType[] = [
  ...([
    "dropout",
    "batchNorm",
    "layerNorm",
    "rmsNorm",
    "prelu",
    "scaleShift",
    "slopeIntercept",
    "clip",
    "add",
  ] as const),
  ...(["rowL2Norm", "sumToOneNorm", "delay", "sequencePool"] as const),
];

const keepsIndices = ({ type }: LayerNode["options"]): boolean => KEEP_INDICES.includes(type);

/** The tensors whose axis 1 is the features that their layer reads. */
const MULTIPLYING: Partial<Record<LayerType, RegExp>> = {
  fc: /(?<!\.lora_B)\.weight$/,
  factorizationMachine: /\.weight$/,
  conv1d: /\.weight$/,
  rnn: /\.weight_ih_l0(?:_reverse)?$/,
  lstm: /\.weight_ih_l0(?:_reverse)?$/,
  gru: /\.weight_ih_l0(?:_reverse)?$/,
};

export function axesOf(network: Network): Axes {
  const axes: Axes = { features: [], values: [], positional: [] };
  const graph = network.shapeGraph();
  const rowOf = (name: string): Shape => rowShapeOf(graph.value(name).tensor);
  const widthOf = (name: string): number => product(rowOf(name));
  const tensors = [...network.parameters, ...network.buffers, ...network.tables];
  const traced = new Map<string, readonly Segment[]>();
  const segmentsOf = (source: string): readonly Segment[] =>
    traced.get(source) ?? [{ source, isInput: Object.hasOwn(network.inputs, source), count: widthOf(source), unit: 1 }];

  const nodes = network.nodes.flatMap(layerNodesIn);
  for (const { name, sources, options } of nodes) {
    const segments = sources.flatMap(segmentsOf);
    const own = tensors.filter((spec) => isWithin(spec.name, name));
    const keepsWidth = sources.length === 1 && rowOf(name).join() === String(widthOf(sources[0]));
    if (options.type === "embedding") {
      const [input] = sources;
      if (options.capacity) axes.positional.push({ layer: name, input, of: "values" });
      else axes.values.push({ tensor: network.ownerOf(`${name}.weight`), axis: 0, input, offset: 0 });
      if (!options.pool) traced.set(name, [{ ...segments[0], unit: options.size }]);
    } else if (options.type === "tokenTypes") {
      continue;
    } else if (options.type === "concat" && options.flatten) {
      traced.set(name, segments);
    } else if (keepsIndices(options) && keepsWidth) {
      traced.set(name, segments);
      for (const { name: tensor, shape } of own)
        if (shape.join() === String(widthOf(name))) axes.features.push({ tensor, axis: 0, segments });
    } else if (MULTIPLYING[options.type]) {
      for (const { name: tensor } of own.filter((spec) => MULTIPLYING[options.type]!.test(spec.name)))
        axes.features.push({ tensor, axis: 1, segments });
    } else {
      for (const { source: input } of segments.filter(({ isInput }) => isInput))
        axes.positional.push({ layer: name, input, of: "columns" });
    }
  }

  for (const { name, labelName, cost, layers, size } of network.objectives) {
    if (cost.label === "item") continue;
    const costOwn = tensors.filter((spec) => isWithin(spec.name, name) && !network.layerWith(spec.name));
    axes.values.push(...costOwn.map(({ name: tensor }) => ({ tensor, axis: 0, input: labelName })));
    // A cost that has a weight for each class reads a hidden layer.
    if (costOwn.some(({ name: tensor }) => tensor.endsWith(".weight"))) continue;
    const first = Number(cost.aligns ?? false);
    const width = widthOf(layers[0]);
    const offset = width === first + size ? first : undefined;
    for (const { name: layer, sources, options: own } of headOf(nodes, layers[0])) {
      const isFollowed = own.type === "fc" || (keepsIndices(own) && sources.every((source) => isLayer(nodes, source)));
      if (!isFollowed) axes.positional.push({ layer, input: labelName, of: "values" });
      else
        for (const tensor of tensorsByOutput(layer, own.type, width))
          axes.values.push({ tensor, axis: 0, input: labelName, offset });
    }
  }
  return axes;

  /** The layer's tensors whose axis 0 has an entry for each of its `width` outputs. */
  function tensorsByOutput(layer: string, type: LayerType, width: number): string[] {
    if (type === "fc") return ["weight", "bias", "lora_B.weight"].map((part) => network.ownerOf(`${layer}.${part}`));
    return tensors
      .filter(({ name, shape }) => isWithin(name, layer) && shape.join() === String(width))
      .map(({ name }) => name);
  }
}

const isLayer = (nodes: readonly LayerNode[], name: string): boolean => nodes.some((node) => node.name === name);

/** `layer`, and the layers before it whose outputs reach it with each value at the same index. */
function headOf(nodes: readonly LayerNode[], layer: string): LayerNode[] {
  const head = new Set(nodes.filter(({ name }) => name === layer));
  for (const { sources, options } of head)
    if (keepsIndices(options)) for (const node of nodes) if (sources.includes(node.name)) head.add(node);
  return [...head];
}
