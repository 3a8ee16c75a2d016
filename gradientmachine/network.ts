// A model's layers wired together. Making a Network checks the model and finds its parameters, with no device.

import { z } from "zod";
import * as t from "../compute/index.js";
import { ParameterLayout, type ParameterShape } from "../optimizers/index.js";
import type { InputSpec } from "./batch.js";
import { type Cost, costs, costSchema } from "./costs.js";
import { ModelError, refusing } from "./errors.js";
import { type Evaluator, evaluators, evaluatorSchema } from "./evaluators.js";
import { Feed } from "./feed.js";
import { buildLayer, type Initializer, type LayerContext, layerSchema } from "./layers/index.js";
import { describeRow, flattenRows } from "./rows.js";

/** JavaScript would move a key that is a whole number to the front, and a dot would blur LAYER.weight. */
export const nameSchema = z.string().regex(/^(?!\d+$)[^.]+$/, "expected a name that has no dot and is not a number");

/** The keys of a job that describe its model. */
export const modelShape = {
  layers: z
    .record(nameSchema, layerSchema)
    .refine((layers) => Object.keys(layers).length > 0, "expected at least one layer"),
  cost: costSchema,
  evaluators: z.array(evaluatorSchema).default([]),
};
export type ModelOptions = z.output<z.ZodObject<typeof modelShape>>;

/** A tensor that is saved with the model. */
export interface TensorSpec extends ParameterShape {
  readonly initializer: Initializer;
}

/** Where a graph finds the model's tensors. */
export interface Bindings {
  readonly training: boolean;
  readonly seed: number;
  parameter(spec: TensorSpec): t.Tensor;
  statistic(spec: TensorSpec, next?: (old: t.Tensor) => t.Tensor): t.Tensor;
}

export class Network {
  readonly parameters: TensorSpec[] = [];
  readonly statistics: TensorSpec[] = [];
  readonly layout: ParameterLayout;
  readonly cost: Cost;
  readonly evaluators: ReadonlyMap<string, Evaluator>;
  /** Things that are allowed but seldom meant. */
  readonly warnings: string[] = [];
  /** The inputs that layers read: all that a prediction needs. */
  readonly features: string[];
  readonly #sources = new Map<string, string[]>();
  readonly #output: string;

  constructor(
    readonly inputs: Readonly<Record<string, InputSpec>>,
    private readonly model: ModelOptions,
    /** The rows in a slice of training, which some layers need enough of. */
    sliceRows = 2,
  ) {
    const names = Object.keys(model.layers);
    this.cost = costs[model.cost.type];
    this.evaluators = new Map(model.evaluators.map((name) => [name, evaluators[name]]));
    refer(["cost", "label"], model.cost.label, Object.keys(inputs), "an input");
    this.#output = refer(["cost", "input"], model.cost.input ?? names.at(-1)!, names, "a layer");
    for (const [i, name] of names.entries()) this.#sources.set(name, this.#resolveSources(name, names.slice(0, i)));
    const used = new Set([this.#output, ...[...this.#sources.values()].flat()]);
    const unused = names.find((name) => !used.has(name));
    if (unused) throw new ModelError(["layers", unused], "neither the cost nor a later layer reads this layer");
    this.features = Object.keys(inputs).filter((name) => used.has(name));

    const declare = (list: TensorSpec[]) => (spec: TensorSpec) => (list.push(spec), new t.Variable(spec.shape));
    const bindings = {
      training: true,
      seed: 0,
      parameter: declare(this.parameters),
      statistic: declare(this.statistics),
    };
    this.#checkObjective(this.output(new Feed(inputs, sliceRows), bindings));
    if (this.parameters.length === 0) throw new ModelError(["layers"], "expected a layer with weights to train");
    this.layout = new ParameterLayout(this.parameters);
  }

  /** The embeddings, each with the input whose ids it must hold. */
  get tables(): { layer: string; input: string; rows: number }[] {
    return [...this.#sources]
      .filter(([, [input]]) => this.inputs[input]?.type === "ids")
      .map(([layer, [input]]) => ({
        layer,
        input,
        rows: this.parameters.find(({ name }) => name === `${layer}.weight`)!.shape[0],
      }));
  }

  /** The output that the cost judges, [rows, size]. */
  output(feed: Feed, bindings: Bindings): t.Tensor {
    const values = new Map(this.features.map((name) => [name, feed.input(name)]));
    for (const [name, options] of Object.entries(this.model.layers)) {
      const inputs = this.#sources.get(name)!.map((source) => values.get(source)!);
      const [{ items, ids }] = inputs;
      const layer: LayerContext = {
        training: bindings.training,
        present: items.present,
        count: items.count,
        sequence: items.sequence,
        ids,
        parameter: (part, shape, initializer) => bindings.parameter({ name: `${name}.${part}`, shape, initializer }),
        statistic: (part, shape, initializer, next) =>
          bindings.statistic({ name: `${name}.${part}`, shape, initializer }, next),
        noise: (shape) => items.noise(t.randomKey(bindings.seed, "noise", name), shape),
        refuse: refusing("layers", name),
      };
      values.set(
        name,
        t.labelled(`layer ${name}`, () => buildLayer(inputs, options, layer, feed.rows)),
      );
    }
    const { tensor, items } = values.get(this.#output)!;
    if (items.sequence)
      throw new ModelError(
        ["layers", this.#output],
        "expected an output for each row, found a sequence; add a sequencePool",
      );
    return t.labelled(`layer ${this.#output}`, () => flattenRows(tensor));
  }

  label(feed: Feed): t.Tensor {
    return flattenRows(feed.input(this.model.cost.label).tensor);
  }

  #resolveSources(name: string, earlier: readonly string[]): string[] {
    const path = ["layers", name, "input"];
    if (Object.hasOwn(this.inputs, name)) throw new ModelError(["layers", name], "an input has this name too");
    const readable = Object.keys(this.inputs).filter((input) => this.inputs[input].type !== "class");
    const features = readable.filter((input) => input !== this.model.cost.label);
    const input = this.model.layers[name].input ?? earlier.at(-1) ?? (features.length === 1 ? features[0] : undefined);
    if (input === undefined) throw new ModelError(path, "expected the first layer to name its input");
    return [input]
      .flat()
      .map((source) =>
        refer(path, source, [...readable, ...earlier], "an input that is not a class, or an earlier layer"),
      );
  }

  #checkObjective(output: t.Tensor): void {
    const { type, label: labelName } = this.model.cost;
    const label = this.inputs[labelName];
    const refuse = refusing("cost");
    if (label.type !== this.cost.label) {
      return refuse(
        "label",
        `expected a ${this.cost.label} input for ${type}, found ${label.type === "ids" ? "ids" : `a ${label.type} one`}`,
      );
    }
    const size = label.type === "class" ? label.classes : t.product(label.shape);
    const held = `${labelName} has ${size} ${label.type === "class" ? "classes" : "values"}`;
    const needed = this.cost.outputSize(size) ?? refuse("type", `${type} cannot be used here: ${held}`);
    if (output.shape[1] !== needed) {
      const message = `expected an output of [${needed}] for ${type}, since ${held}, found ${describeRow(output)}`;
      // Other layers have no `size`, or mean their window by it.
      const option = this.model.layers[this.#output].type === "fc" ? ["size"] : [];
      throw new ModelError(["layers", this.#output, ...option], message);
    }

    const { classifier } = this.cost;
    if (classifier && this.model.layers[this.#output].activation === classifier.applies) {
      this.warnings.push(`${type} applies ${classifier.applies} itself, so layer ${this.#output} should not`);
    }
    for (const [i, name] of this.model.evaluators.entries()) {
      const { classes = size } = this.evaluators.get(name)!;
      if (!classifier) throw new ModelError(["evaluators", i], `${name} needs a classifier, but the cost is ${type}`);
      if (classes !== size) throw new ModelError(["evaluators", i], `${name} needs ${classes} classes, but ${held}`);
    }
  }
}

function refer(path: readonly string[], found: string, choices: readonly string[], kind: string): string {
  if (choices.includes(found)) return found;
  throw new ModelError(path, `expected ${kind} (${choices.join(", ")}), found "${found}"`, { found, choices });
}
