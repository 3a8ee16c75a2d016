// Layers with no cost, as a function from tensors to a tensor, for programs that write their own training steps.

import { z } from "zod";
import * as t from "../compute/index.js";
import { ParameterLayout } from "../optimizers/index.js";
import { ModelError } from "./errors.js";
import { Feed } from "./feed.js";
import { type Bindings, Graph, type TensorSpec } from "./graph.js";
import { count, nameSchema } from "./layers/layer.js";
import { modelShape } from "./network.js";
import { channelsFirst } from "./rows.js";
import { Wiring } from "./wiring.js";

export const subnetworkSchema = z.strictObject({
  inputs: z
    .record(nameSchema, z.array(count).min(1))
    .refine((inputs) => Object.keys(inputs).length > 0, "expected at least one input")
    .describe("The shape of a row of each."),
  blocks: modelShape.blocks,
  layers: modelShape.layers,
});

type Tensors = Pick<Bindings, "training" | "seed" | "parameter" | "statistic">;

const TRIAL_ROWS = 2;

export class Subnetwork {
  readonly parameters: TensorSpec[] = [];
  readonly statistics: TensorSpec[] = [];
  readonly layout: ParameterLayout;
  readonly #inputs: Readonly<Record<string, t.Shape>>;
  readonly #wiring: Wiring;
  /** The last layer. */
  readonly #output: string;

  constructor({ inputs, blocks, layers }: z.output<typeof subnetworkSchema>) {
    const names = Object.keys(inputs);
    this.#inputs = inputs;
    this.#wiring = new Wiring(layers, blocks, names, names.length === 1 ? names[0] : undefined);
    this.#output = this.#wiring.nodes.at(-1)!.name;
    this.#wiring.checkUse([this.#output]);
    const declare = (list: TensorSpec[]) => (spec: TensorSpec) => (list.push(spec), new t.Variable(spec.shape));
    const trial = Object.fromEntries(names.map((name) => [name, new t.Variable([TRIAL_ROWS, ...inputs[name]])]));
    this.apply(trial, {
      training: true,
      seed: 0,
      parameter: declare(this.parameters),
      statistic: declare(this.statistics),
    });
    if (this.parameters.length === 0) throw new ModelError(["layers"], "expected a layer with weights to train");
    this.layout = new ParameterLayout(this.parameters);
  }

  /** Inputs and output are [rows, ...] in PyTorch's order. The `feed` must be written before each run. */
  apply(given: Readonly<Record<string, t.Tensor>>, tensors: Tensors): { output: t.Tensor; feed: Feed } {
    const rows = given[Object.keys(this.#inputs)[0]]?.shape[0];
    for (const [name, row] of Object.entries(this.#inputs)) {
      const found = given[name]?.shape.join(", ");
      if (found !== [rows, ...row].join(", "))
        throw new ModelError(
          ["inputs", name],
          `expected [${rows ?? "rows"}, ${row.join(", ")}], found ${found === undefined ? "nothing" : `[${found}]`}`,
        );
    }
    const feed = new Feed({}, rows);
    for (const name of Object.keys(this.#inputs)) feed.give(name, given[name]);
    // Only ids lead to a table, and these inputs are all numbers.
    const bindings: Bindings = { ...tensors, isFrozen: () => false, table: ({ name }) => name };
    const graph = new Graph(this.#wiring.nodes, this.#wiring.ancestry([this.#output]), feed, bindings);
    return { output: channelsFirst(graph.value(this.#output).tensor), feed };
  }
}
