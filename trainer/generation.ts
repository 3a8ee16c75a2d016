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
import { type BatchBuffer, bySize } from "./batches.js";
import type { Rows, Sequences } from "./data/index.js";

/** What the user calls an option: a flag, or a key. */
export type OptionNamer = (option: string) => string;

/** The job's options, with the user's changes. A beam that is asked for holds over the job's temperature. */
export function generationWith(
  job: GenerationOptions,
  changes: Partial<GenerationOptions>,
  name: OptionNamer,
): GenerationOptions {
  if (changes.beam !== undefined && changes.temperature)
    throw new UsageError(`${name("beam")} searches and a ${name("temperature")} above 0 samples; give one of them`);
  const options = { ...job, ...(changes.beam !== undefined && { temperature: 0 }), ...changes };
  if (changes.seed !== undefined && options.temperature === 0)
    throw new UsageError(`${name("seed")} is for sampling, which needs a ${name("temperature")} above 0`);
  return options;
}

/** Where a batch stands among the rows that were asked for. */
export interface BatchPlace {
  /** What holds the rows, for messages. */
  readonly source: string;
  /** The number of rows before it, on which its random numbers depend. */
  readonly first: number;
  /** The rows that its program should have room for, which are at least its own. */
  readonly room: number;
  /** Is called between the tokens of a generation, which it may end by throwing. */
  readonly onToken?: () => void;
}

export class Generator {
  /** The input that is generated, and the token that ends it. */
  readonly input: string;
  readonly end?: number;
  /** The other inputs that the model reads. With none, it continues prompts. */
  readonly conditions: readonly string[];
  readonly #programFor: (rows: number) => [ReturnType<typeof lastTokenPredictor>, BatchBuffer];
  /** The most tokens that the model is shown. */
  readonly #window: number;

  /** `longest` is the longest sequence of training. */
  constructor(machine: GradientMachine, capacity: number, longest: number) {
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
    this.#programFor = bySize(capacity, (size) => lastTokenPredictor(machine, size));
    this.#window = Math.min(this.conditions.length > 0 ? Infinity : longest, ...limits);
  }

  /** The best sequence for each of `rows`. */
  async run(
    rows: Rows,
    { first: firstRow, room, onToken }: BatchPlace,
    options: GenerationOptions,
    promptOf: (row: number) => Iterable<number>,
  ): Promise<Hypothesis[]> {
    const { beam, temperature, seed } = options;
    const [predict, buffer] = this.#programFor(room * (temperature > 0 ? 1 : beam));
    const size = buffer.capacity;

    const score = async (hypotheses: readonly Hypothesis[]): Promise<Float32Array[]> => {
      const scores: Float32Array[] = [];
      for (let first = 0; first < hypotheses.length; first += size) {
        onToken?.();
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
    return generate(score, randoms, this.end, options);
  }
}

function packed(texts: readonly (readonly number[])[]): Sequences {
  const starts = new Uint32Array(texts.length + 1);
  for (const [i, { length }] of texts.entries()) starts[i + 1] = starts[i] + length;
  return { values: Uint32Array.from(texts.flat()), starts, width: 1 };
}
