// The job's `parameters`: how particular tensors start and are trained.

import { z } from "zod";
import { product, type Shape } from "../compute/index.js";
import {
  distributionSchema,
  optimizerSchema,
  paramOptionsSchema,
  paramOptionsShape,
  nonNegative,
} from "../optimizers/index.js";
import type { TableConfig } from "../optimizers/index.js";
import { expectOneOf, ModelError, type Path } from "./errors.js";
import type { TableSpec, TensorSpec } from "./graph.js";
import type { Initializer } from "./layers/index.js";
import { type Adapter, adapterTensorsOf, bitsSchema, isAdapterTensor, type LoraOptions } from "./lora.js";
import { NamePattern } from "./wildcards.js";

const initializerSchema = z.discriminatedUnion("type", [
  ...distributionSchema.options,
  z
    .strictObject({ type: z.literal("xavier"), gain: nonNegative.default(1) })
    .describe("Uniform on ±gain·√(6 / (fanIn + fanOut)). It leaves vectors, such as biases, as they are."),
  z
    .strictObject({ type: z.literal("kaiming"), gain: nonNegative.default(Math.SQRT2) })
    .describe("Normal, with a deviation of gain / √fanIn. It leaves vectors, such as biases, as they are."),
]);

const optionsSchema = z.strictObject({
  ...paramOptionsShape,
  initializer: initializerSchema.optional(),
  optimizer: optimizerSchema.optional().describe("For a sparse table, in place of the job's."),
  frozen: z.boolean().optional().describe("Excludes the parameter from training."),
  bits: bitsSchema.optional().describe("With 16, a frozen matrix is rounded to bf16, and takes half the memory."),
  sameAs: z.string().optional().describe("Another tensor or layer, whose values this one uses in place of its own."),
});
type Options = z.output<typeof optionsSchema>;

export const parametersSchema = z
  .record(z.string(), optionsSchema)
  .default({})
  .describe("By the name of a tensor, a layer or a block, in which * stands for any text. Later entries win.");

/** Whether an entry's initializer applies to `shape`. Xavier and Kaiming skip vectors, which have no fan-in. */
const initializes = ({ initializer }: Options, shape: Shape): boolean =>
  initializer !== undefined && (shape.length > 1 || !["xavier", "kaiming"].includes(initializer.type));

function expectTensor(path: Path, key: string, names: readonly string[]): void {
  const layers = new Set(names.map((name) => name.slice(0, name.lastIndexOf("."))));
  expectOneOf(path, key, [...layers, ...names], "a tensor, or a layer that has one");
}

export class ParameterRules {
  readonly #rules: { key: string; pattern: NamePattern; options: Options }[];
  readonly #lora: Record<"targets" | "train", NamePattern[]>;

  constructor(
    rules: z.output<typeof parametersSchema>,
    private readonly lora?: LoraOptions,
  ) {
    this.#rules = Object.entries(rules).map(([key, options]) => ({ key, options, pattern: new NamePattern(key) }));
    const [targets, train] = [lora?.targets, lora?.train].map((keys = []) => keys.map((key) => new NamePattern(key)));
    this.#lora = { targets, train };
  }

  optionsOf(name: string): Options {
    return this.#rules.reduce((all, { pattern, options }) => (pattern.test(name) ? { ...all, ...options } : all), {});
  }

  isFrozen(name: string): boolean {
    const owner = this.ownerOf(name);
    const isTrained = !this.lora || isAdapterTensor(owner) || this.#lora.train.some((pattern) => pattern.test(owner));
    return this.optionsOf(owner).frozen ?? !isTrained;
  }

  /** Whether a dense parameter is kept as bf16. Each row must fill whole words, and a vector would save nothing. */
  isBf16({ name, shape }: TensorSpec): boolean {
    const { bits = this.lora?.bits } = this.optionsOf(name);
    return bits === 16 && this.isFrozen(name) && shape.length > 1 && product(shape.slice(1)) % 2 === 0;
  }

  /** The job's `lora`, if it targets this projection. One that is trained in full needs no adapter. */
  loraOf(projection: string, weight: string): LoraOptions | undefined {
    const isTarget = this.#lora.targets.some((pattern) => this.#isTargeted(projection, pattern));
    return isTarget && this.isFrozen(weight) ? this.lora : undefined;
  }

  /** Refuses a pattern of `lora` that would change nothing. */
  checkLora(projections: ReadonlyMap<string, Adapter | undefined>, tensors: readonly TensorSpec[]): void {
    for (const [i, pattern] of this.#lora.targets.entries()) {
      const path = ["lora", "targets", i];
      const named = [...projections.keys()].filter((name) => this.#isTargeted(name, pattern));
      if (named.length === 0)
        expectOneOf(path, this.lora!.targets[i], [...projections.keys()], "an fc layer, or a projection of a layer");
      if (!named.some((name) => projections.get(name)))
        throw new ModelError(path, `this would change nothing, since ${named[0]} is trained in full`);
    }
    const names = tensors.map(({ name }) => name);
    for (const [i, pattern] of this.#lora.train.entries()) {
      const path = ["lora", "train", i];
      const named = names.filter((name) => pattern.test(name));
      if (named.length === 0) expectTensor(path, this.lora!.train[i], names);
      const shared = named.find((name) => this.ownerOf(name) !== name && this.isFrozen(name));
      if (shared) throw new ModelError(path, `${shared} has the values of ${this.ownerOf(shared)}; name that too`);
    }
  }

  /** The tensor whose values `name` uses: itself, unless it has a `sameAs`. */
  ownerOf(name: string): string {
    const rule = this.#sharing(name);
    return rule ? rule.pattern.replaceIn(name, rule.options.sameAs!) : name;
  }

  initializerOf({ name, shape, initializer }: TensorSpec): Initializer {
    const chosen = this.#rules.findLast(({ pattern, options }) => pattern.test(name) && initializes(options, shape))
      ?.options.initializer;
    const fanIn = product(shape.slice(1));
    const fanOut = shape[0] * product(shape.slice(2));
    switch (chosen?.type) {
      case undefined:
        return initializer;
      case "constant":
        return () => chosen.value;
      case "normal":
        return (random) => chosen.mean + chosen.deviation * random.normal();
      case "uniform":
        return (random) => chosen.low + (chosen.high - chosen.low) * random.uniform();
      case "xavier":
        return (random) => chosen.gain * Math.sqrt(6 / (fanIn + fanOut)) * (2 * random.uniform() - 1);
      case "kaiming":
        return (random) => (chosen.gain / Math.sqrt(fanIn)) * random.normal();
    }
  }

  tableConfigOf({ name, storage }: TableSpec): TableConfig {
    const { initializer, optimizer, ...options } = this.optionsOf(name);
    const refuse = (option: keyof Options, message: string): never => {
      const { key } = this.#rules.findLast((rule) => rule.pattern.test(name) && option in rule.options)!;
      throw new ModelError(["parameters", key, option], `${name} is a sparse table, ${message}`);
    };
    if (options.prune) refuse("prune", "which cannot be pruned");
    if (optimizer?.average) refuse("optimizer", "which cannot be averaged");
    if (optimizer?.clipNorm) refuse("optimizer", "whose norm is clipped with all others, by the job's optimizer");
    const init = storage.capacity && initializer ? distributionSchema.safeParse(initializer) : undefined;
    if (init?.error) refuse("initializer", "whose rows may be constant, normal or uniform");
    const frozen = this.isFrozen(name) || undefined;
    return { name, ...storage, init: init?.data, frozen, paramOptions: paramOptionsSchema.parse(options), optimizer };
  }

  /** Refuses an entry that names none of the model's tensors, shares what cannot be shared, or would change nothing. */
  check(parameters: readonly TensorSpec[], statistics: readonly TensorSpec[], tables: readonly TableSpec[]): void {
    const tensors = [...parameters, ...statistics, ...tables];
    const names = tensors.map(({ name }) => name);
    for (const { key, pattern } of this.#rules)
      if (!names.some((name) => pattern.test(name))) expectTensor(["parameters", key], key, names);
    this.#checkSharing(parameters, "dense parameter");
    this.#checkSharing(statistics, "statistic");
    const [hashed, arrays] = [true, false].map((side) =>
      tables.filter(({ storage }) => (storage.rows === undefined) === side),
    );
    this.#checkSharing(hashed, "hash table");
    this.#checkSharing(arrays, "sparse table with `rows`");

    for (const { key, pattern, options } of this.#rules) {
      const reason = (option: string, tensor: TensorSpec): string | undefined => {
        const owner = this.ownerOf(tensor.name);
        if (option === "sameAs")
          return pattern.replaceIn(tensor.name, options.sameAs!) === tensor.name
            ? "would be the same as itself"
            : undefined;
        if (owner !== tensor.name) return `has the values of ${owner}; set this there`;
        if (option !== "frozen" && statistics.includes(tensor))
          return "is a statistic, which can only be frozen or shared";
        if (option === "bits" && !(this.isFrozen(tensor.name) && parameters.includes(tensor)))
          return "is not a frozen dense parameter";
        if (option === "optimizer" && !("storage" in tensor)) return "is not a sparse table";
        return option === "initializer" && !initializes(options, tensor.shape)
          ? "is a vector, which has no fan-in"
          : undefined;
      };
      const named = tensors.filter(({ name }) => pattern.test(name));
      const idle = Object.keys(options).find((option) => named.every((tensor) => reason(option, tensor)));
      if (idle)
        throw new ModelError(
          ["parameters", key, idle],
          `this would change nothing, since ${named[0].name} ${reason(idle, named[0])}`,
        );
    }
  }

  #checkSharing(tensors: readonly TensorSpec[], kind: string): void {
    const shapes = new Map(tensors.map(({ name, shape }) => [name, shape.join(", ")]));
    const names = [...shapes.keys()];
    for (const [name, shape] of shapes) {
      const owner = this.ownerOf(name);
      if (owner === name) continue;
      const path = ["parameters", this.#sharing(name)!.key, "sameAs"];
      expectOneOf(path, owner, names, `a ${kind} for ${name}`);
      if (this.ownerOf(owner) !== owner)
        throw new ModelError(
          path,
          `expected a tensor with its own values, but ${owner} has those of ${this.ownerOf(owner)}`,
        );
      if (shapes.get(owner) !== shape)
        throw new ModelError(path, `${name} is [${shape}], but ${owner} is [${shapes.get(owner)}]`);
    }
  }

  /** A layer that is the `sameAs` another has that one's adapters too. */
  #isTargeted(projection: string, pattern: NamePattern): boolean {
    return pattern.test(projection) || pattern.test(this.ownerOf(adapterTensorsOf(projection)[1]));
  }

  #sharing(name: string) {
    return this.#rules.findLast(({ pattern, options }) => options.sameAs !== undefined && pattern.test(name));
  }
}
