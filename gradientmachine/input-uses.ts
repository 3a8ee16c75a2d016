// Finds the hash tables and layers that read each input, before any data is loaded.

import { definitionOf } from "./layers/index.js";
import { type InputKinds, type ModelOptions, wire } from "./model-options.js";
import { ParameterRules } from "./parameters.js";
import { isWithin, type LayerNode, layerNodesIn } from "./wiring.js";

export interface InputReaders {
  /** For each hash table, the inputs that it reads, whose ids may therefore be any 64-bit number or text. */
  readonly tables: string[][];
  /** By input, the first layers on its way that have weights. */
  readonly layers: ReadonlyMap<string, string[]>;
  /** The inputs that tell a retrieval model what a user has had: in the rows that it scores, and in its training rows. */
  readonly histories?: { readonly scored: string[]; readonly train: string[] };
}

export function readersOf(model: ModelOptions, inputs: InputKinds): InputReaders {
  const nodes = wire(model, inputs).nodes.flatMap(layerNodesIn);
  const rules = new ParameterRules(model.parameters);
  const tables = new Map<string, string[]>();
  for (const { name, sources, options } of nodes) {
    if (!("capacity" in options && options.capacity)) continue;
    const table = rules.ownerOf(`${name}.weight`);
    tables.set(table, [
      ...(tables.get(table) ?? []),
      ...sources.slice(0, 1).filter((source) => Object.hasOwn(inputs, source)),
    ]);
  }
  const layers = new Map(Object.keys(inputs).map((input) => [input, firstWeighted(nodes, input)]));
  const retrieval = [model.cost].flat().find((cost) => cost.type === "inBatchSoftmax");
  const histories =
    retrieval?.type === "inBatchSoftmax" && !retrieval.repeats
      ? {
          scored: itemInputsIn(nodes, (tensor) => rules.ownerOf(tensor), Object.keys(inputs), retrieval.item),
          train: retrieval.user === undefined ? [] : [retrieval.item],
        }
      : undefined;
  return { tables: [...tables.values()], layers, histories };
}

/** The inputs whose ids are items: `item` itself, and those that share an embedding with it. */
export function itemInputsIn(
  nodes: readonly LayerNode[],
  ownerOf: (tensor: string) => string,
  inputs: readonly string[],
  item: string,
): string[] {
  const tablesOf = (input: string): string[] =>
    nodes
      .filter(({ options: { type }, sources }) => type === "embedding" && sources[0] === input)
      .map(({ name }) => ownerOf(`${name}.weight`));
  return inputs.filter((input) => input === item || tablesOf(input).some((table) => tablesOf(item).includes(table)));
}

function firstWeighted(nodes: readonly LayerNode[], input: string): string[] {
  const passing = [input];
  const weighted: string[] = [];
  for (const { name, sources, options } of nodes) {
    if (!sources.some((source) => passing.some((layer) => isWithin(source, layer)))) continue;
    const hasWeights = options.type === "custom" || (options.type !== "add" && definitionOf(options).tensors);
    (hasWeights ? weighted : passing).push(name);
  }
  return weighted;
}
