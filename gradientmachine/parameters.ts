// The job's `parameters`: how particular tensors start and are trained.

import { z } from "zod";
import { product } from "../compute/index.js";
import { treatmentShape } from "../optimizers/index.js";
import { ModelError, refer } from "./errors.js";
import type { TensorSpec } from "./graph.js";
import type { Initializer } from "./layers/index.js";

const spread = z.number().min(0);

const initializerSchema = z.discriminatedUnion("type", [
  z.strictObject({ type: z.literal("constant"), value: z.number().default(0) }),
  z.strictObject({ type: z.literal("normal"), mean: z.number().default(0), deviation: spread.default(1) }),
  z.strictObject({ type: z.literal("uniform"), low: z.number().default(0), high: z.number().default(1) }),
  z
    .strictObject({ type: z.literal("xavier"), gain: spread.default(1) })
    .describe("Uniform on ±gain·√(6 / (fanIn + fanOut))."),
  z
    .strictObject({ type: z.literal("kaiming"), gain: spread.default(Math.SQRT2) })
    .describe("Normal, with a deviation of gain / √fanIn."),
]);

const optionsSchema = z.strictObject({
  ...treatmentShape,
  initializer: initializerSchema.optional(),
  frozen: z.boolean().optional().describe("Leaves it as it starts."),
  sameAs: z.string().optional().describe("Another tensor or layer, whose values this one uses in place of its own."),
});
type Options = z.output<typeof optionsSchema>;

export const parametersSchema = z
  .record(z.string(), optionsSchema)
  .default({})
  .describe("By the name of a tensor, a layer or a block, in which * stands for any text. Later entries win.");

export class ParameterRules {
  readonly #rules: { key: string; pattern: RegExp; options: Options }[];

  constructor(rules: z.output<typeof parametersSchema>) {
    this.#rules = Object.entries(rules).map(([key, options]) => {
      const parts = key.split(/\*+/).map((part) => part.replaceAll(/[^\w\s]/g, "\\$&"));
      return { key, options, pattern: new RegExp(`^${parts.join(".*")}(?=\\.|$)`) };
    });
  }

  /** For a tensor or a layer. */
  optionsOf(name: string): Options {
    return this.#rules.reduce((all, { pattern, options }) => (pattern.test(name) ? { ...all, ...options } : all), {});
  }

  /** The tensor that stands in for `name`, which is mostly itself. */
  ownerOf(name: string): string {
    const rule = this.#sharing(name);
    return rule ? name.replace(rule.pattern, () => rule.options.sameAs!) : name;
  }

  initializerOf({ name, shape, initializer }: TensorSpec): Initializer {
    const chosen = this.optionsOf(name).initializer;
    const [fanIn, fanOut] = [product(shape.slice(1)), shape[0] * product(shape.slice(2))];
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

  /** Refuses an entry that names none of the model's `tensors`, or that shares what cannot be shared. */
  check(tensors: readonly TensorSpec[]): void {
    const names = tensors.map(({ name }) => name);
    const layers = new Set(names.map((name) => name.slice(0, name.lastIndexOf("."))));
    for (const { key, pattern } of this.#rules) {
      if (!names.some((name) => pattern.test(name)))
        refer(["parameters", key], key, [...layers, ...names], "a tensor, or a layer that has one");
    }
    const own = tensors.filter(({ name }) => this.ownerOf(name) === name);
    for (const { name, shape } of tensors.filter((tensor) => !own.includes(tensor))) {
      const path = ["parameters", this.#sharing(name)!.key, "sameAs"];
      const owner = refer(
        path,
        this.ownerOf(name),
        own.map((tensor) => tensor.name),
        `a tensor of its own for ${name}`,
      );
      const other = own.find((tensor) => tensor.name === owner)!.shape;
      if (other.join() !== shape.join())
        throw new ModelError(path, `${name} is [${shape.join(", ")}], but ${owner} is [${other.join(", ")}]`);
    }
  }

  #sharing(name: string) {
    return this.#rules.findLast(({ pattern, options }) => options.sameAs !== undefined && pattern.test(name));
  }
}
