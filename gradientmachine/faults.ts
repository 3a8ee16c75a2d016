// Models that can be built, but can only give a wrong result. A new job is refused for these; a saved one still opens.

import * as t from "../compute/index.js";
import type { Activation } from "./activations.js";
import { isSequence } from "./batch.js";
import type { CustomUse } from "./custom-traces.js";
import { ModelError } from "./errors.js";
import type { Graph } from "./graph.js";
import { definitionOf } from "./layers/index.js";
import type { Objective } from "./objective.js";
import { receptiveFieldOf } from "./receptive-field.js";
import { layerNodesIn, type Node } from "./wiring.js";

/** Finds an output that can see the token that it should predict. `copies` are inputs with the label's data. */
export function labelLeakIn(
  { options, path, labelName, label, cost, size, layers }: Objective,
  nodes: readonly Node[],
  graph: Graph,
  copies: readonly string[],
): ModelError | undefined {
  if (!isSequence(label) || options.autoencoder || cost.label === "item") return undefined;
  const isNarrower = (name: string): boolean =>
    label.type === "dense" && t.product(graph.value(name).tensor.shape.slice(1)) < size;
  for (const layer of layers) {
    for (const input of [labelName, ...copies]) {
      const receptiveField = receptiveFieldOf(nodes, input, layer, isNarrower);
      // A cost of whole sequences lets each token's output act on all the others.
      if (!receptiveField.some(([from, to]) => cost.perSequence || (from <= 0 && to >= 0))) continue;
      const route = input === labelName ? "" : `, through ${input}`;
      const remedy = cost.perSequence
        ? `${options.type} scores whole sequences, so no delay layer can hide it`
        : "Put a delay layer between, and let no later layer look ahead";
      return new ModelError(
        [...path, "label"],
        `layer ${layer} can see the token of ${labelName} that it should predict${route}. ${remedy}; ` +
          "or if it is meant to give its input back, give this cost `autoencoder: true`",
      );
    }
  }
  return undefined;
}

/** A layer that turns its values into probabilities, and the option that says so. */
interface Squashing {
  readonly node: Node;
  readonly option: "activation" | "type";
  readonly activation: string;
}

const SQUASHING: readonly string[] = ["softmax", "sigmoid"] satisfies Activation[];
/** Activations that leave a number from 0 to 1 as it is. */
const KEEPING: readonly string[] = ["linear", "relu", "brelu", "leakyRelu", "elu", "abs"] satisfies Activation[];

/** Finds probabilities that reach a cost in place of logits. */
export function secondActivationIn(
  { options, cost, isOfClasses, layers: [layer] }: Objective,
  nodes: readonly Node[],
  customs: readonly CustomUse[],
): ModelError | undefined {
  const applies = options.type === "custom" && isOfClasses ? "softmax" : cost.applies;
  const byName = new Map([...nodes, ...nodes.flatMap(layerNodesIn)].map((node) => [node.name, node]));
  const squashingOf = (name: string): Squashing | undefined => {
    const node = byName.get(name);
    if (!node) return undefined;
    const { activation = "linear" } = node.options;
    if (SQUASHING.includes(activation)) return { node, option: "activation", activation };
    if (!KEEPING.includes(activation)) return undefined;
    if ("step" in node) return squashingOf(node.output);
    const definition = definitionOf(node.options);
    const trace = customs.find(({ key }) => key === `layer ${name}`)?.traces?.at(-1);
    const last = trace && lastChangeOf(trace.results[0]);
    const own = last ? t.callOf(last)?.name : definition.applies;
    if (own && SQUASHING.includes(own)) return { node, option: "type", activation: own };
    const kept = last
      ? node.sources.filter((_, i) => trace.sources[i] === last)
      : (definition.passthrough?.(node.options, node.sources) ?? []);
    const found = kept.map(squashingOf);
    return found.every(Boolean) ? found[0] : undefined;
  };
  const found = applies && squashingOf(layer);
  // A softmax of sigmoids still ranks the classes, but a sigmoid of probabilities is always over 0.5.
  if (!found || (applies === "softmax" && found.activation !== applies)) return undefined;
  const { node, option, activation } = found;
  const name = options.type === "custom" ? options.definition : options.type;
  return new ModelError(
    [...node.path, option],
    `${name} takes logits and applies ${applies} itself, so layer ${node.name} must not apply ${activation}`,
  );
}

/** The last tensor on the way to `result` that does more than move or limit values. */
function lastChangeOf(result: t.Tensor): t.Tensor {
  const call = t.callOf(result);
  if (call)
    return ["clamp", "stopGradient"].includes(call.name) && call.operands[0] instanceof t.Tensor
      ? lastChangeOf(call.operands[0])
      : result;
  return result.primitive.kind === "view" ? lastChangeOf(result.inputs[0]) : result;
}
