// A model summary: each layer's inputs, output shape and tensors.

import * as t from "../compute/index.js";
import type { TensorSpec } from "./graph.js";
import type { Network } from "./network.js";
import { rowShapeOf } from "./rows.js";
import type { Node } from "./wiring.js";

export interface LayerOutline {
  readonly name: string;
  readonly role: "input" | "layer" | "cost";
  readonly type: string;
  readonly activation?: string;
  /** The names of the inputs and layers that it reads. */
  readonly inputs: readonly string[];
  /** The shape of a row, or of each token of a `sequence`, with its channels first. A cost has none. */
  readonly shape?: t.Shape;
  readonly sequence: boolean;
  /** The weights and tables, and their number of values. A shared one counts where it is declared. */
  readonly tensors: readonly { readonly name: string; readonly shape: t.Shape }[];
  readonly parameters: number;
}

type OutlineEntry = Pick<LayerOutline, "name" | "role" | "type" | "activation" | "inputs">;

/** A recurrent group follows its memories and the layers of its step. */
function entriesOf(node: Node): OutlineEntry[] {
  const { name, sources: inputs, options } = node;
  const type = options.type === "custom" ? options.definition : options.type;
  const own = { name, role: "layer", type, activation: options.activation, inputs } as const;
  if (!("step" in node)) return [own];
  const memories = node.memories.map(({ name, of, start }): OutlineEntry => {
    return { name, role: "layer", type: "memory", inputs: start ? [start, of] : [of] };
  });
  return [...memories, ...node.step.flatMap(entriesOf), { ...own, inputs: [node.output] }];
}

/** The inputs, layers and costs in the job's order, with each input just before the first layer or cost that reads it. */
export function outlineOf(network: Network): LayerOutline[] {
  const { inputs, objectives, parameters, frozen, tables } = network;
  const graph = network.shapeGraph();

  const costs = objectives.map(({ name, options: { type }, layers, targets }): OutlineEntry => {
    return { name, role: "cost", type, inputs: [...layers, ...targets] };
  });
  const unread = new Set(Object.keys(inputs));
  const parts = [...network.nodes.flatMap(entriesOf), ...costs].flatMap((part) => [
    ...part.inputs
      .filter((name) => unread.delete(name))
      .map((name): OutlineEntry => ({ name, role: "input", type: inputs[name].type, inputs: [] })),
    part,
  ]);

  // A tensor's name is its layer's and then its own, and either may hold dots.
  const owners = parts.filter(({ role }) => role !== "input").sort((a, b) => b.name.length - a.name.length);
  const owned = new Map<OutlineEntry, TensorSpec[]>(parts.map((part) => [part, []]));
  for (const spec of [...parameters, ...frozen, ...tables])
    owned.get(owners.find(({ name }) => spec.name.startsWith(`${name}.`))!)!.push(spec);

  return parts.map((part) => {
    const value = part.role === "cost" ? undefined : graph.value(part.name);
    const tensors = owned.get(part)!.map(({ name, shape }) => ({ name, shape }));
    return {
      ...part,
      shape: value && rowShapeOf(value.tensor),
      sequence: value?.items.sequence !== undefined,
      tensors,
      parameters: t.sumOf(tensors.map(({ shape }) => t.product(shape))),
    };
  });
}

/** As in "32 × 8 × 8", or "tokens × 64". */
export const formatLayerShape = ({ shape = [], sequence }: Pick<LayerOutline, "shape" | "sequence">): string =>
  [...(sequence ? ["tokens"] : []), ...shape].join(" × ");
