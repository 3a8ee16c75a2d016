// Continues sequences with a model that predicts its own next token: a translation, or the text after a prompt.

import { Random, range } from "../compute/index.js";
import { UsageError } from "../files/index.js";
import {
  generate,
  type GenerationOptions,
  type GradientMachine,
  type Hypothesis,
  lastTokenPredictor,
} from "../gradientmachine/index.js";
import { BatchBuffer } from "./batches.js";
import type { Rows, Sequences } from "./data/index.js";

/** The job's options, changed by flags. A beam that is asked for holds over the job's temperature. */
export function generationWith(job: GenerationOptions, flags: Partial<GenerationOptions>): GenerationOptions {
  if (flags.beam !== undefined && flags.temperature)
    throw new UsageError("--beam searches and a --temperature above 0 samples; give one of them");
  const options = { ...job, ...(flags.beam !== undefined && { temperature: 0 }), ...flags };
  if (flags.seed !== undefined && options.temperature === 0)
    throw new UsageError("--seed is for sampling, which needs a --temperature above 0");
  return options;
}

export class Generator {
  /** The input that is generated, and the token that ends it. */
  readonly input: string;
  readonly end?: number;
  /** The other inputs that the model reads. With none, it continues prompts. */
  readonly conditions: readonly string[];
  /** By the rows in a batch. One prompt should not pay for a full batch at every token. */
  readonly #predictors = new Map<number, ReturnType<typeof lastTokenPredictor>>();
  /** The most tokens that the model is shown. */
  readonly #window: number;

  /** `longest` is the longest sequence of training. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly capacity: number,
    longest: number,
    private readonly options: GenerationOptions,
  ) {
    const { network } = machine;
    const [{ label, options: cost }] = network.objectives;
    this.input = cost.label;
    this.end = label.type === "ids" ? label.end : undefined;
    this.conditions = network.featuresOf().filter((name) => name !== this.input);
    for (const limit of network.constraints) {
      if ("sameLengthAs" in limit && [limit.input, limit.sameLengthAs].includes(this.input))
        throw new UsageError(
          `${this.input} cannot be generated, since ${limit.input} must be as long as ${limit.sameLengthAs}: ${limit.why}`,
        );
    }
    const limits = network.constraints.flatMap((limit) =>
      limit.input === this.input && "longest" in limit ? limit.longest : [],
    );
    this.#window = Math.min(this.conditions.length > 0 ? Infinity : longest, ...limits);
  }

  /** The best sequence for each of `rows`, which are those from `firstRow` on in their file. */
  async run(rows: Rows, firstRow: number, promptOf: (row: number) => Iterable<number>): Promise<Hypothesis[]> {
    const { beam, temperature, seed } = this.options;
    // A last, short batch uses what is already compiled.
    const wanted = Math.min(this.capacity, rows.count * (temperature > 0 ? 1 : beam));
    const size = [...this.#predictors.keys()].find((compiled) => compiled >= wanted) ?? wanted;
    if (!this.#predictors.has(size)) this.#predictors.set(size, lastTokenPredictor(this.machine, size));
    const [predict, buffer] = [this.#predictors.get(size)!, new BatchBuffer(size)];

    const score = async (hypotheses: readonly Hypothesis[]): Promise<Float32Array[]> => {
      const scores: Float32Array[] = [];
      for (let first = 0; first < hypotheses.length; first += size) {
        const some = hypotheses.slice(first, first + size);
        const batch = buffer.fill(
          rows,
          Uint32Array.from(some, ({ row }) => row),
        );
        // The last token only holds the place whose output is wanted. The model cannot see it.
        const texts = some.map(({ row, tokens }) => [...promptOf(row), ...tokens, 0].slice(-this.#window));
        scores.push(...(await predict({ ...batch, values: { ...batch.values, [this.input]: packed(texts) } })));
      }
      return scores;
    };
    const randoms = range(rows.count).map((row) => new Random(seed, "generate", firstRow + row));
    return generate(score, randoms, this.end, this.options);
  }
}

function packed(texts: readonly (readonly number[])[]): Sequences {
  const starts = new Uint32Array(texts.length + 1);
  for (const [i, { length }] of texts.entries()) starts[i + 1] = starts[i] + length;
  return { values: Uint32Array.from(texts.flat()), starts, width: 1 };
}
