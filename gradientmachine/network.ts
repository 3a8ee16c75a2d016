// A model: its layers, costs and evaluators. Making a Network checks them and finds their tensors, with no device.

import * as t from "../compute/index.js";
import { ParameterLayout, paramOptionsSchema } from "../optimizers/index.js";
import { JointAugmentation } from "./joint-augmentation.js";
import { type Batch, type Constraint, type InputSpec, isOneIdInRow, isSequence } from "./batch.js";
import { customCostsIn, customLayersIn, type CustomUse, digestsOf } from "./custom-traces.js";
import { expectOneOf, ModelError, type Path } from "./errors.js";
import { type Evaluator, evaluatorOf, groupOf } from "./evaluators/index.js";
import { labelLeakIn, secondActivationIn } from "./faults.js";
import { Feed } from "./feed.js";
import { type Bindings, collectInto, Graph, PLACEHOLDERS, type TableSpec, type TensorSpec } from "./graph.js";
import { type StatisticUpdate } from "./layers/layer.js";
import { type Adapter, adapterTensorsOf } from "./lora.js";
import { type ModelOptions, wire } from "./model-options.js";
import { Objective, type ObjectiveOutput } from "./objective.js";
import { ParameterRules } from "./parameters.js";
import { receptiveFieldOf } from "./receptive-field.js";
import { type Retrieval, retrievalOf } from "./retrieval.js";
import { isWithin, type LayerNode, layerNodesIn, type Node, Wiring } from "./wiring.js";

/** Where a graph finds the model's tensors, by the name of the one that owns the values. */
interface TensorFinder {
  readonly training: boolean;
  readonly seed: number;
  readonly precision?: t.Precision;
  find(name: string): t.Tensor;
  /** Called with the update that a statistic gets after each batch. */
  update?(name: string, next: StatisticUpdate): void;
}

/** The fewest time steps that show whether a layer mixes them. */
const TRIAL_STEPS = 3;

export class Network {
  /** The tensors that the optimizer trains, in the order of `layout`. */
  readonly parameters: readonly TensorSpec[];
  /** The tensors that each trainer keeps for itself: running statistics, and frozen parameters. */
  readonly buffers: readonly TensorSpec[];
  /** The `buffers` that never change. */
  readonly frozen: readonly TensorSpec[];
  /** The `buffers` that training updates. */
  readonly runningStatistics: readonly TensorSpec[];
  /** The sparse tables, in the order of `layout`. */
  readonly tables: readonly TableSpec[];
  readonly layout: ParameterLayout;
  readonly adapters: readonly Adapter[];
  /** The costs, of which the first gives the prediction. */
  readonly objectives: readonly Objective[];
  /** The costs whose outputs a prediction gives: the first, and those with a `name` that need no label to predict. */
  readonly heads: readonly Objective[];
  readonly retrieval?: Retrieval;
  readonly evaluators: readonly (Evaluator & { readonly objective: Objective })[];
  readonly constraints: Constraint[] = [];
  /** Settings that are allowed but seldom meant. */
  readonly warnings: string[] = [];
  /** Mistakes that can only give a wrong result. They are not thrown, since a saved model may have them. */
  readonly faults: readonly ModelError[];
  /** The uses of a user's own layers and costs. */
  readonly customUses: readonly CustomUse[];
  /** A digest of the formula of each of the `customUses`, by its key. */
  readonly formulaDigests: Record<string, string>;
  readonly augmentation: JointAugmentation;
  /** Whether the first cost's label is an input too, of which the output sees only earlier tokens. */
  readonly generates: boolean;
  /** The names of all parameters and tables, shared ones too. */
  readonly #uses: string[] = [];
  readonly #wiring: Wiring;
  readonly #rules: ParameterRules;

  constructor(
    readonly inputs: Readonly<Record<string, InputSpec>>,
    model: ModelOptions,
    /** The rows in a slice of training, which some layers need enough of. A model that only predicts has none. */
    sliceRows?: number,
    /** The other inputs that are read from the same data as this one. */
    copiesOf: (input: string) => readonly string[] = () => [],
  ) {
    const costs = [model.cost].flat();
    const kinds = Object.entries(inputs).map(([name, spec]) => [name, { ...spec, sequence: isSequence(spec) }]);
    this.#wiring = wire(model, Object.fromEntries(kinds));
    this.#rules = new ParameterRules(model.parameters, model.lora);
    this.augmentation = new JointAugmentation(this.#wiring, (name, augmentation) => {
      const feed = new Feed(inputs, 2, TRIAL_STEPS);
      return new Graph(this.nodes, this.#wiring.ancestry([name]), feed, PLACEHOLDERS, augmentation).value(name);
    });

    const pathOf = (i: number): Path => (Array.isArray(model.cost) ? ["cost", i] : ["cost"]);
    this.objectives = costs.map((cost, i) => new Objective(cost, pathOf(i), inputs, this.#wiring, this.augmentation));
    if (costs.every(({ weight }) => weight === 0))
      throw new ModelError([...this.objectives[0].path, "weight"], "expected a cost with a weight above 0");
    this.#wiring.checkUse(this.objectives.flatMap(({ layers }) => layers));
    const names = this.objectives.map(({ name }) => name);
    const evaluators = model.evaluators.map(evaluatorOf);
    this.evaluators = evaluators.map((evaluator, i) => {
      const { cost } = evaluator.options;
      const path = ["evaluators", i, "cost"];
      const chosen = cost === undefined ? 0 : names.indexOf(expectOneOf(path, cost, names, "the name of a cost"));
      if (cost !== undefined && names.lastIndexOf(cost) > chosen)
        throw new ModelError(path, `several costs are named ${cost}; give each its own \`name\``);
      const isShared = evaluators.some((other) => other.name === evaluator.name && other.options.cost !== cost);
      const name =
        isShared && evaluator.options.name === undefined ? `${names[chosen]}.${evaluator.name}` : evaluator.name;
      return { ...evaluator, name, objective: this.objectives[chosen] };
    });
    this.generates = this.#seesOnlyEarlierTokens(this.objectives[0]);
    this.heads = this.#findHeads();

    const { graph, parameters, statistics, tables } = this.#dryRun(sliceRows);
    const isFrozen = ({ name }: TensorSpec): boolean => this.#rules.isFrozen(name);
    this.parameters = parameters.filter((spec) => !isFrozen(spec));
    this.buffers = [
      ...statistics,
      ...parameters.filter(isFrozen).map((spec) => ({ ...spec, isBf16: this.#rules.isBf16(spec) })),
    ];
    this.frozen = this.buffers.filter(isFrozen);
    this.runningStatistics = this.buffers.filter((spec) => !isFrozen(spec));
    this.tables = tables;
    this.adapters = [...graph.projections.values()].filter((adapter) => adapter !== undefined);
    if (parameters.length + tables.length === 0)
      throw new ModelError(["layers"], "expected a layer with weights to train");
    if ([...parameters, ...tables].every(isFrozen))
      throw new ModelError(["parameters"], "expected a tensor that is not frozen");
    for (const { name } of parameters.filter(isFrozen))
      if (this.#rules.optionsOf(name).prune) this.warnings.push(`${name} is frozen, so it is not pruned`);
    this.layout = new ParameterLayout(
      this.parameters.map((spec) => ({
        ...spec,
        paramOptions: paramOptionsSchema.parse(this.#rules.optionsOf(spec.name)),
      })),
      tables.map((spec) => this.#rules.tableConfigOf(spec)),
    );
    this.retrieval = retrievalOf(this);
    this.customUses = [...customLayersIn(this.nodes, graph), ...customCostsIn(this.objectives, graph)];
    this.formulaDigests = digestsOf(this.customUses);
    this.faults = [
      ...this.augmentation.faults,
      ...this.customUses.map(({ fault }) => fault),
      ...this.objectives.flatMap((objective) => [
        secondActivationIn(objective, this.nodes, this.customUses),
        labelLeakIn(objective, this.nodes, graph, copiesOf(objective.labelName)),
      ]),
    ].filter((fault) => fault !== undefined);
  }

  /** Every layer's name, and those of further outputs and memories. */
  get layers(): string[] {
    return this.#wiring.names;
  }

  /** Whether a layer may draw noise outside training, so that a row's result depends on the row's number. */
  get samples(): boolean {
    return (
      this.nodes.flatMap(layerNodesIn).some(({ options }) => options.type === "samplingId") ||
      this.customUses.some(({ traces }) => !traces || traces.at(-1)!.drawsNoise)
    );
  }

  /** The layer whose own tensor this is, unless it is a cost's. */
  layerWith(tensor: string): LayerNode | undefined {
    // A block's layers come before the node that carries its name.
    return this.nodes.flatMap(layerNodesIn).find(({ name }) => isWithin(tensor, name));
  }

  /** The layers in order, with blocks expanded. */
  get nodes(): readonly Node[] {
    return this.#wiring.nodes;
  }

  /** Whether a step needs the `totals` of its whole batch. */
  get weighsRows(): boolean {
    return this.objectives.some((objective) => objective.weighsRows);
  }

  /** Each cost's divisor for these `rows`, in training. */
  totals(values: Batch["values"], rows: Iterable<number>): number[] {
    return this.objectives.map((objective) => objective.total(values, rows, true));
  }

  /** The inputs that `layers` read: by default, all that a prediction needs. */
  featuresOf(layers: readonly string[] = this.predictingLayers): string[] {
    const used = this.#wiring.ancestry(layers);
    return Object.keys(this.inputs).filter((name) => used.has(name));
  }

  /** The layers that the heads read. */
  get predictingLayers(): string[] {
    return this.heads.flatMap(({ layers }) => layers);
  }

  /** The nodes that run to compute `layers`, in order. */
  nodesOf(layers: readonly string[]): Node[] {
    const used = this.#wiring.ancestry(layers);
    return this.nodes.filter(({ name }) => used.has(name));
  }

  /** The tensors that never change: the `frozen` buffers, and any such tables. */
  get frozenNames(): string[] {
    return [...this.frozen, ...this.layout.tables.filter(({ frozen }) => frozen)].map(({ name }) => name);
  }

  /** The name under which a tensor is saved, which is its own unless it is the `sameAs` another. */
  ownerOf(tensor: string): string {
    return this.#rules.ownerOf(tensor);
  }

  /** The names by which layers use the values of `owner`, itself among them. */
  usesOf(owner: string): string[] {
    return this.#uses.filter((name) => this.ownerOf(name) === owner);
  }

  /** A key that is equal for two uses of tensors that have the same values and adapters. */
  identityOf(tensor: string): string {
    const adapters = this.adapters.filter(({ weight }) => weight === tensor);
    return [tensor, ...adapters.flatMap(({ name }) => adapterTensorsOf(name))].map((name) => this.ownerOf(name)).join();
  }

  /** The inputs that the costs need. */
  get costInputs(): string[] {
    return [...new Set(this.objectives.flatMap(({ layers, targets }) => [...this.featuresOf(layers), ...targets]))];
  }

  /** The inputs that the costs and the evaluators need. */
  get scoredInputs(): string[] {
    const groups = [...this.evaluators.map(groupOf), this.retrieval?.user].filter((name) => name !== undefined);
    return [...new Set([...this.costInputs, ...groups])];
  }

  /** A graph of `layers`, which by default are those that the costs read. */
  graph(feed: Feed, tensors: TensorFinder, layers?: readonly string[]): Graph {
    const { training, seed, precision } = tensors;
    const find = ({ name }: TensorSpec): t.Tensor => tensors.find(this.#rules.ownerOf(name));
    const statistic: Bindings["statistic"] = (spec, next) => {
      const changes = this.#rules.ownerOf(spec.name) === spec.name && !this.#rules.isFrozen(spec.name);
      if (next && changes) tensors.update?.(spec.name, next);
      return find(spec);
    };
    const table = ({ name }: TableSpec): string => this.#rules.ownerOf(name);
    return this.#graph(feed, { training, seed, precision, parameter: find, statistic, table }, layers);
  }

  /** A graph of the layers that the costs read, outside training, which is built only for its shapes. */
  shapeGraph(): Graph {
    return this.#graph(new Feed(this.inputs, 2, TRIAL_STEPS), PLACEHOLDERS);
  }

  /** The slice's summed loss. Divided by the batch's rows, it is the slice's part of the mean. */
  summedCost(graph: Graph): t.Tensor {
    const { feed } = graph;
    const parts = this.objectives.map((objective, i) => {
      const sum = t.mul(t.sum(objective.losses(graph, objective.build(graph))), objective.options.weight);
      return objective.weighsRows ? t.mul(sum, t.div(feed.batchRows, feed.total(i))) : sum;
    });
    return parts.reduce((a, b) => t.add(a, b));
  }

  /** The gradients of `cost`, which recompute the blocks that the job asks them to. */
  gradients(cost: t.Tensor, sources: readonly t.Tensor[]): t.Tensor[] {
    const gradients = t.gradients(cost, sources);
    const prefixes = this.#wiring.recomputed.map((prefix) => `layer ${prefix}`);
    if (prefixes.length === 0) return gradients;
    return t.recomputeSegments(gradients, [cost], (label) => prefixes.find((prefix) => label.startsWith(prefix)));
  }

  #graph(
    feed: Feed,
    bindings: Omit<Bindings, "isFrozen">,
    layers: readonly string[] = this.objectives.flatMap((objective) => objective.layers),
  ): Graph {
    const isFrozen = (tensor: string): boolean => this.#rules.isFrozen(tensor);
    const loraOf: Bindings["loraOf"] = (projection, weight) => this.#rules.loraOf(projection, weight);
    const wanted = this.#wiring.ancestry(layers);
    return new Graph(this.nodes, wanted, feed, { ...bindings, isFrozen, loraOf }, this.augmentation);
  }

  /** Builds a graph only for its errors, constraints and tensors. A batch norm needs 2 rows. */
  #dryRun(
    rows: number | undefined,
  ): Record<"parameters" | "statistics", TensorSpec[]> & { tables: TableSpec[]; graph: Graph } {
    const parameters: TensorSpec[] = [];
    const statistics: TensorSpec[] = [];
    const tables: TableSpec[] = [];
    const table = (spec: TableSpec): string => {
      tables.push(spec);
      return spec.name;
    };
    const bindings = {
      training: true,
      seed: 0,
      table,
      parameter: collectInto(parameters),
      statistic: collectInto(statistics),
    };
    const graph = this.#graph(new Feed(this.inputs, rows ?? 2, TRIAL_STEPS), bindings);
    const owners = new Set(this.layers);
    for (const objective of this.objectives) {
      const { name, path } = objective;
      const before = parameters.length;
      const costOutput = objective.build(graph);
      if (parameters.length > before && owners.size === owners.add(name).size)
        throw new ModelError(path, `a layer or another cost is named ${name} too; give this cost a \`name\``);
      if (rows !== undefined) objective.losses(graph, costOutput);
      this.constraints.push(...objective.constraints(costOutput.items));
      this.#checkEvaluators(objective, costOutput, objective.labelIn(graph).tensor);
    }
    this.constraints.push(...graph.constraints);
    this.#rules.checkLora(graph.projections, [...parameters, ...statistics, ...tables]);
    this.#rules.check(parameters, statistics, tables);
    for (const { name } of [...parameters, ...tables]) this.#uses.push(name);

    const isOwn = ({ name }: TensorSpec): boolean => this.#rules.ownerOf(name) === name;
    const initialized = <Spec extends TensorSpec>(specs: Spec[]): Spec[] =>
      specs.filter(isOwn).map((spec) => ({ ...spec, initializer: this.#rules.initializerOf(spec) }));
    const usesOf = ({ name }: TableSpec): TableSpec[] => tables.filter((use) => this.#rules.ownerOf(use.name) === name);
    return {
      graph,
      parameters: initialized(parameters),
      statistics: statistics.filter(isOwn),
      tables: initialized(tables).map((spec) => ({ ...spec, inputs: usesOf(spec).flatMap(({ inputs }) => inputs) })),
    };
  }

  #checkEvaluators(objective: Objective, costOutput: ObjectiveOutput, label: t.Tensor): void {
    for (const [i, evaluator] of this.evaluators.entries()) {
      if (evaluator.objective !== objective) continue;
      const { name, options, definition } = evaluator;
      const path = ["evaluators", i];
      if (name === "cost" || this.evaluators.findIndex((other) => other.name === name) < i)
        throw new ModelError(path, `another score is named ${name} too; give this one a \`name\``);
      const accepts = definition.accepts?.({ size: objective.size, names: objective.classNames }, options) ?? true;
      const hasItems = !definition.ofSequences || costOutput.items.sequence;
      const suits = definition.observe
        ? definition.observe(costOutput, label, options)
        : objective.cost.label === "item";
      if (!accepts || !hasItems || !suits)
        throw new ModelError(path, `${options.type} needs ${definition.needs}, but ${objective.summary}`);
      const group = groupOf(evaluator);
      if (group === undefined && definition.needsGroup && !costOutput.items.sequence)
        throw new ModelError([...path, "group"], "expected the column that puts rows in groups, such as the user");
      if (group === undefined) continue;
      if (costOutput.items.sequence)
        throw new ModelError([...path, "group"], "expected no group, since the tokens of each row are one already");
      const keys = Object.keys(this.inputs).filter((input) => isOneIdInRow(this.inputs[input]));
      expectOneOf([...path, "group"], group, keys, "an input of one class or id for each row");
    }
  }

  #findHeads(): Objective[] {
    const [first, ...others] = this.objectives;
    const given = this.featuresOf(first.layers);
    const isLabel = (input: string): boolean =>
      this.objectives.some(({ options }) => "label" in options && options.label === input);
    const named = others.filter(
      ({ options, layers }) =>
        options.name !== undefined &&
        options.head !== false &&
        this.featuresOf(layers).every((input) => given.includes(input) || !isLabel(input)),
    );
    const heads = this.generates ? [first] : [first, ...named];
    const twin = heads.find(({ name }, i) => heads.findIndex((other) => other.name === name) < i);
    if (twin) throw new ModelError([...twin.path, "name"], `another head is named ${twin.name} too`);
    const sampled = heads.length > 1 && this.objectives.find(({ samplingWeightOf }) => samplingWeightOf);
    if (sampled)
      throw new ModelError(
        [...sampled.path, "negativesKept"],
        "would leave the other heads uncalibrated; give each cost a `rowWeight` that counts the rows which a kept one stands for",
      );
    return heads;
  }

  #seesOnlyEarlierTokens({ labelName: label, cost, layers: [layer] }: Objective): boolean {
    if (cost.label === "item") return false;
    if (!isSequence(this.inputs[label]) || this.inputs[label].type === "dense" || cost.perSequence) return false;
    const field = receptiveFieldOf(this.nodes, label, layer);
    return field.length > 0 && field.every(([, to]) => to < 0);
  }
}
