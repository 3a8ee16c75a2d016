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
  return { tables: [...tables.values()], layers };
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
