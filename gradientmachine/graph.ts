// One graph of a model: each layer's formula, applied to the values of a feed and the tensors of some bindings.

import * as t from "../compute/index.js";
import { Autocast } from "./autocast.js";
import type { JointAugmentation, Crop } from "./joint-augmentation.js";
import type { Constraint } from "./batch.js";
import { ModelError, type Path, type Refuse, refuseAt } from "./errors.js";
import type { Feed } from "./feed.js";
import { definitionOf, type Initializer, type LayerContext } from "./layers/index.js";
import type { Projection, Signature, StatisticUpdate, TableStorage } from "./layers/layer.js";
import { cutWindow } from "./layers/window.js";
import { type Adapter, adaptersOutput, type LoraOptions, scaleOf } from "./lora.js";
import { describeRow, type Items, overTime, perRow, sharedFieldSize, type TimeAxis, type Value } from "./rows.js";
import type { GroupNode, LayerNode, Memory, Node } from "./wiring.js";

/** A tensor that is saved with the model. */
export interface TensorSpec {
  readonly name: string;
  readonly shape: t.Shape;
  readonly initializer: Initializer;
  /** Whether it is frozen, and kept in 16 bits. */
  readonly isBf16?: boolean;
}

/** A tensor that is read and trained only in the rows that a batch uses. A hash table's shape has its capacity. */
export interface TableSpec extends TensorSpec {
  readonly storage: TableStorage;
  /** The inputs whose ids are looked up in it. */
  readonly inputs: readonly string[];
}

/** Where a graph finds the model's tensors. */
export interface Bindings {
  readonly training: boolean;
  readonly seed: number;
  /** By default f32. */
  readonly precision?: t.Precision;
  isFrozen(tensor: string): boolean;
  /** The job's `lora`, if it gives an adapter to this projection of this weight. */
  loraOf?(projection: string, weight: string): LoraOptions | undefined;
  parameter(spec: TensorSpec): t.Tensor;
  /** The name of the table that holds its rows. */
  table(spec: TableSpec): string;
  statistic(spec: TensorSpec, next?: StatisticUpdate): t.Tensor;
}

export class Graph {
  /** The conditions that the layers built so far put on the data. */
  readonly constraints: Constraint[] = [];
  /** The projections of the layers built so far, by name, with their adapters. */
  readonly projections = new Map<string, Adapter | undefined>();
  readonly #autocast: Autocast;
  readonly #values = new Map<string, Value>();
  /** By layer: the inputs of its formula, and the result before any activation. */
  readonly calls = new Map<string, { inputs: readonly Value[]; result: t.Tensor }>();

  /** Builds those of `nodes` that are `wanted`, which must hold all that they depend on. */
  constructor(
    nodes: readonly Node[],
    private readonly wanted: ReadonlySet<string>,
    readonly feed: Feed,
    private readonly bindings: Bindings,
    private readonly augmentation: JointAugmentation,
  ) {
    this.#autocast = new Autocast(bindings.precision === "mixed" ? nodes.filter(({ name }) => wanted.has(name)) : []);
    this.#build(nodes);
  }

  /** The value of a layer or an input. */
  value(name: string): Value {
    return this.#values.get(name) ?? this.feed.input(name);
  }

  /** Crops and flips images with the random numbers of the augment layers. */
  applyCrops(images: Value, crops: readonly Crop[]): Value {
    const { training, seed } = this.bindings;
    return crops.reduce(({ tensor, items }, { layer, window }) => {
      const noise = (shape: t.Shape): t.Tensor => items.noise(noiseKey(seed, layer), shape);
      return { tensor: cutWindow(tensor, window, training ? noise : undefined), items };
    }, images);
  }

  /** The context of a layer or a cost that the job declares at `path`. */
  createContext(name: string, path: Path, inputs: readonly Value[]): LayerContext & { readonly key: number } {
    const { bindings, feed } = this;
    const [{ items }] = inputs;
    const key = noiseKey(bindings.seed, name);
    const named = (part: string): string => `${name}.${part}`;
    const context: LayerContext & { readonly key: number } = {
      ...items,
      name,
      key,
      inputs,
      sequence: items.sequence,
      training: bindings.training,
      precision: bindings.precision ?? "f32",
      parameter: (part, shape, initializer) => bindings.parameter({ name: named(part), shape, initializer }),
      statistic: (part, shape, initializer, next) =>
        bindings.statistic({ name: named(part), shape, initializer }, next),
      lookUp(part, storage, initializer) {
        const shape = [storage.capacity ?? storage.rows!, storage.size];
        const { input } = inputs[0].ids!;
        const table = bindings.table({ name: named(part), shape, initializer, storage, inputs: [input] });
        return feed.lookUp(input, { ...storage, name: table }, bindings.training && !bindings.isFrozen(table));
      },
      isFrozen: (part) => bindings.isFrozen(named(part)),
      adapt: (y, x, weight, projections, own = items) => this.#adapt(context, y, x, named(weight), projections, own),
      noise: (shape) => items.noise(key, shape),
      constant: (shape, value) => feed.constant(shape, value),
      pickColumns: (x, columns) => feed.pickColumns(x, columns),
      output: (part, tensor) => this.#values.set(named(part), { tensor, items }),
      addConstraint: (constraint) => this.constraints.push(constraint),
      refuse: createRefuse(name, path),
    };
    return context;
  }

  #adapt(
    layer: LayerContext,
    y: t.Tensor,
    x: t.Tensor,
    weight: string,
    projections: readonly Projection[],
    items: Items,
  ): t.Tensor {
    const nameOf = ({ part }: Projection): string => (part === undefined ? layer.name : `${layer.name}.${part}`);
    const options = projections.map((projection) => this.bindings.loraOf?.(nameOf(projection), weight));
    for (const [i, { firstRow, rows }] of projections.entries()) {
      const name = nameOf(projections[i]);
      this.projections.set(
        name,
        options[i] && { name, weight, firstRow, rows, rank: options[i].rank, scale: scaleOf(options[i]) },
      );
    }
    const lora = options.find(Boolean);
    if (!lora) return y;
    if (layer.inputs.some(({ sparse }) => sparse))
      throw new ModelError(
        ["lora", "targets"],
        `layer ${layer.name} reads a sparse input, so it cannot have an adapter`,
      );
    const adapted = projections.filter((_, i) => options[i]);
    const key = noiseKey(this.bindings.seed, `${nameOf(adapted[0])}.lora`);
    const noise = (shape: t.Shape): t.Tensor => items.noise(key, shape);
    return t.add(y, adaptersOutput(x, projections, adapted, lora, { ...layer, noise }));
  }

  /** Repeats per-row values for each token of the first sequence among `values`, if there is one. */
  broadcastToTokens(values: readonly Value[], why: string): Value[] {
    const { items } = values.find((value) => value.items.sequence) ?? values[0];
    const { sequence } = items;
    return values.map((value) => {
      const own = value.items.sequence;
      if (own && own.input !== sequence!.input) this.#expectOneLength(own, sequence!, why);
      if (!sequence || own) return { ...value, items };
      const sparse = value.sparse && { linear: (weight: t.Tensor) => overTime(value.sparse!.linear(weight), sequence) };
      return { ...value, items, tensor: overTime(value.tensor, sequence), sparse };
    });
  }

  #expectOneLength(a: TimeAxis, b: TimeAxis, why: string): void {
    if (!a.isFixed && !b.isFixed) this.constraints.push({ input: a.input, sameLengthAs: b.input, why });
    else if (a.isFixed !== b.isFixed || a.steps !== b.steps)
      throw new ModelError(["layers"], `${a.input} and ${b.input} do not have the same number of tokens, but ${why}`);
  }

  #build(nodes: readonly Node[]): void {
    for (const node of nodes.filter(({ name }) => this.wanted.has(name))) {
      t.labelled(`layer ${node.name}`, () => {
        const { tensor, items, fieldSize } = "step" in node ? this.#group(node) : this.#formula(node);
        const inputs = this.calls.get(node.name)?.inputs ?? [];
        this.#values.set(node.name, { tensor: this.#autocast.activate(node, inputs, tensor), items, fieldSize });
      });
    }
  }

  #formula({ name, path, sources, options }: LayerNode): Value {
    const definition = definitionOf(options);
    const given = sources.map((source) =>
      this.applyCrops(this.value(source), this.augmentation.cropsInto(name, source)),
    );
    const refuse = createRefuse(name, path);
    const sparse = sources.find((_, i) => given[i].sparse);
    if (sparse !== undefined && !definition.takesSparse)
      refuse("input", `${options.type} cannot read the sparse input ${sparse}; put an fc between, or make it dense`);
    checkInputs(given, definition, refuse);
    const inputs = definition.takes === "apart" ? given : this.broadcastToTokens(given, `layer ${name} reads both`);
    const crop = this.augmentation.cropOf(name);
    if (crop) return this.applyCrops(inputs[0], [crop]);
    const tensors = inputs.map(({ tensor }) => tensor);
    const tensor = definition.build(tensors, this.createContext(name, path, inputs), options);
    this.calls.set(name, { inputs, result: tensor });
    const fieldSize = definition.fieldSize?.(options) ?? (definition.passthrough && sharedFieldSize(inputs));
    if (definition.makesTokens)
      return { tensor, items: this.feed.fixedTokens(name, tensor.shape[0] / this.feed.capacity) };
    return { tensor, items: definition.pools?.(options) ? this.feed.rows : inputs[0].items, fieldSize };
  }

  /** The step's layers are built once, over all tokens. The loop finds which of their tensors must wait for a memory. */
  #group(group: GroupNode): Value {
    const { name, path, sources, options, step } = group;
    const given = sources.map((source) => this.value(source));
    const [{ items }] = this.broadcastToTokens(given, `layer ${name} reads both`);
    const { sequence } = items;
    if (!sequence) throw new ModelError([...path, "input"], "expected a sequence, found rows");
    const memories = group.memories.filter((memory) => this.wanted.has(memory.name));
    const begins = options.reverse ? sequence.isLast : sequence.isFirst;

    const advance = (previous: t.Tensor[]): t.Tensor[] => {
      for (const [i, memory] of memories.entries()) {
        const start = memory.start && overTime(this.#memoryValue(memory, "start", this.feed.rows), sequence);
        this.#values.set(memory.name, { tensor: start ? t.where(begins, start, previous[i]) : previous[i], items });
      }
      this.#build(step);
      const next = memories.map((memory) => this.#memoryValue(memory, "of", items));
      return next.map((state) => t.where(perRow(items.validMask, state), state, 0));
    };
    try {
      const shapes = memories.map(({ size }) => [items.validMask.size, size]);
      if (memories.length === 0) advance([]);
      else t.scan({ steps: sequence.steps, reverse: options.reverse }, shapes, advance);
    } catch (error) {
      if (!(error instanceof t.LoopError)) throw error;
      const offender = step.find((node) => `${error.label}.`.startsWith(`layer ${node.name}.`)) ?? group;
      throw new ModelError(offender.path, "this layer works across tokens, so it cannot read what depends on a memory");
    }
    return this.value(group.output);
  }

  #memoryValue(memory: Memory, option: "of" | "start", expected: Items): t.Tensor {
    const value = this.value(memory[option]!);
    const describe = ({ sequence }: Items, row: string): string => `${row} for each ${sequence ? "token" : "row"}`;
    const wanted = describe(expected, `[${memory.size}]`);
    const row = value.ids ? "ids" : value.sparse ? "a sparse input" : describeRow(value.tensor);
    const found = describe(value.items, row);
    if (wanted !== found) throw new ModelError([...memory.path, option], `expected ${wanted}, found ${found}`);
    return this.broadcastToTokens([{ ...value, items: expected }, value], `${memory.name} remembers it`)[1].tensor;
  }
}

const noiseKey = (seed: number, layer: string): number => t.randomKey(seed, "noise", layer);

const placeholder = ({ shape }: TensorSpec): t.Tensor => new t.Variable(shape);

/** A binding that returns placeholders, and appends their specs to `specs`. */
export const collectInto =
  (specs: TensorSpec[]) =>
  (spec: TensorSpec): t.Tensor => {
    specs.push(spec);
    return placeholder(spec);
  };

/** Bindings for a graph that is built only for its shapes. */
export const PLACEHOLDERS: Bindings = {
  training: false,
  seed: 0,
  isFrozen: () => false,
  parameter: placeholder,
  statistic: placeholder,
  table: ({ name }) => name,
};

/** A block's entry stands for many layers, so its errors name the layer. */
function createRefuse(name: string, path: Path): Refuse {
  const where = path[0] === "blocks" ? ` (in layer ${name})` : "";
  return (option, message) => refuseAt(...path)(option, message + where);
}

function checkInputs(inputs: readonly Value[], signature: Signature, refuse: Refuse): void {
  const { takes, takesIds, makesTokens, inputs: names } = signature;
  const expect = (isMet: boolean, expected: string): void => {
    if (!isMet) refuse("input", `expected ${expected}`);
  };
  const { length } = inputs;
  if (names) expect(length === names.length, `the inputs [${names.join(", ")}], found ${length}`);
  else if (takes === "ids") {
    expect(inputs[0].ids !== undefined, "an ids, text or class input, found numbers");
    const isWeighted = length === 2 && !inputs[1].ids;
    return expect(length === 1 || isWeighted, `one input of ids, or that and their weights, found ${length} inputs`);
  } else expect(takes === "several" || length === 1, `one input, found ${length}; join them first with concat or add`);
  const allowsIds = inputs.every(({ ids }, i) => !ids || takesIds?.includes(i));
  expect(allowsIds, "numbers, found ids; put an embedding between");
  const hasKeys = inputs.some(({ ids }) => ids?.below === Infinity);
  expect(!hasKeys, "small ids, found keys, which only an embedding with a `capacity` can read");
  expect(takes !== "sequence" || inputs[0].items.sequence !== undefined, "a sequence, found rows");
  expect(!makesTokens || inputs[0].items.sequence === undefined, "rows, found a sequence");
}
