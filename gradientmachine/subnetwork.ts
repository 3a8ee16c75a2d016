// Layers with no cost, as a function from tensors to a tensor, for programs that write their own training steps.

import { z } from "zod";
import * as t from "../compute/index.js";
import { ParameterLayout } from "../optimizers/index.js";
import { JointAugmentation } from "./joint-augmentation.js";
import { customLayersIn } from "./custom-traces.js";
import { ModelError } from "./errors.js";
import { Feed } from "./feed.js";
import { type Bindings, collectInto, Graph, PLACEHOLDERS, type TensorSpec } from "./graph.js";
import { count, nameSchema } from "./layers/layer.js";
import { modelShape } from "./model-options.js";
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

type TensorBindings = Pick<Bindings, "training" | "seed" | "parameter" | "statistic">;

const TRIAL_ROWS = 2;

export class Subnetwork {
  readonly parameters: TensorSpec[] = [];
  readonly statistics: TensorSpec[] = [];
  readonly layout: ParameterLayout;
  /** Mistakes that can only give a wrong result. */
  readonly faults: readonly ModelError[];
  readonly #augmentation: JointAugmentation;
  readonly #inputs: Readonly<Record<string, t.Shape>>;
  readonly #wiring: Wiring;
  readonly #output: string;

  constructor({ inputs, blocks, layers }: z.output<typeof subnetworkSchema>) {
    const names = Object.keys(inputs);
    this.#inputs = inputs;
    this.#wiring = new Wiring(layers, blocks, names, names.length === 1 ? names[0] : undefined);
    this.#output = this.#wiring.nodes.at(-1)!.name;
    this.#wiring.checkUse([this.#output]);
    const trial = Object.fromEntries(names.map((name) => [name, new t.Variable([TRIAL_ROWS, ...inputs[name]])]));
    this.#augmentation = new JointAugmentation(this.#wiring, (name, augmentation) =>
      this.#graph(name, trial, PLACEHOLDERS, augmentation).value(name),
    );
    const [parameter, statistic] = [this.parameters, this.statistics].map(collectInto);
    const tensors = { training: true, seed: 0, parameter, statistic };
    const graph = this.#graph(this.#output, trial, tensors, this.#augmentation);
    const customs = customLayersIn(this.#wiring.nodes, graph);
    this.faults = [...this.#augmentation.faults, ...customs.flatMap(({ fault }) => fault ?? [])];
    if (this.parameters.length === 0) throw new ModelError(["layers"], "expected a layer with weights to train");
    this.layout = new ParameterLayout(this.parameters);
  }

  /** Inputs and output are [rows, ...] in PyTorch's order. The `feed` must be written before each run. */
  apply(given: Readonly<Record<string, t.Tensor>>, tensors: TensorBindings): { output: t.Tensor; feed: Feed } {
    const rows = given[Object.keys(this.#inputs)[0]]?.shape[0];
    for (const [name, row] of Object.entries(this.#inputs)) {
      const found = given[name]?.shape.join(", ");
      if (found !== [rows, ...row].join(", "))
        throw new ModelError(
          ["inputs", name],
          `expected [${rows ?? "rows"}, ${row.join(", ")}], found ${found === undefined ? "nothing" : `[${found}]`}`,
        );
    }
    const graph = this.#graph(this.#output, given, tensors, this.#augmentation);
    return { output: channelsFirst(graph.value(this.#output).tensor), feed: graph.feed };
  }

  #graph(
    layer: string,
    given: Readonly<Record<string, t.Tensor>>,
    tensors: TensorBindings,
    augmentation: JointAugmentation,
  ): Graph {
    const names = Object.keys(this.#inputs);
    const feed = new Feed({}, given[names[0]].shape[0]);
    for (const name of names) feed.setInput(name, given[name]);
    // Only ids lead to a table, and these inputs are all numbers.
    const bindings = { ...PLACEHOLDERS, ...tensors };
    return new Graph(this.#wiring.nodes, this.#wiring.ancestry([layer]), feed, bindings, augmentation);
  }
}
