// Continues sequences with a model that predicts its own next token: a translation, or the text after a prompt.

import { Random, range } from "../compute/index.js";
import type { Rows, Sequences } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { generate, hasTypes, lastTokenPredictor, lengthsIn } from "../gradientmachine/index.js";
import type { GenerationOptions, GradientMachine, Hypothesis, StepListener } from "../gradientmachine/index.js";
import { type Batching, LengthBatcher } from "./length-batcher.js";

/** Gives an option's name as the user writes it: a flag, or a key. */
export type OptionNamer = (option: string) => string;

/** The job's options, with the user's changes. Asking for a beam overrides the job's temperature. */
export function mergeGenerationOptions(
  job: GenerationOptions,
  changes: Partial<GenerationOptions>,
  name: OptionNamer,
): GenerationOptions {
  if (changes.beam !== undefined && changes.temperature)
    throw new UsageError(`${name("beam")} searches and a ${name("temperature")} above 0 samples; give one of them`);
  const options = { ...job, ...(changes.beam !== undefined && { temperature: 0 }), ...changes };
  const unused = (["topK", "topP", "seed"] as const).find((option) => changes[option] !== undefined);
  if (unused && options.temperature === 0)
    throw new UsageError(`${name(unused)} is for sampling, which needs a ${name("temperature")} above 0`);
  return options;
}

/** Where a batch is among all the rows that were asked for. */
export interface BatchContext extends Batching {
  /** The rows' source, for messages. */
  readonly source: string;
  /** The number of rows before the batch, on which its random numbers depend. */
  readonly first: number;
}

export class SequenceGenerator {
  /** The input that is generated, and the tokens that end it. */
  readonly input: string;
  readonly ends: readonly number[];
  /** The other inputs that the model reads. With none, it continues prompts. */
  readonly conditions: readonly string[];
  readonly #batcher: LengthBatcher<ReturnType<typeof lastTokenPredictor>>;
  /** The most tokens that the model is shown. */
  readonly #window: number;
  readonly #hasTypes: boolean;

  /** `longest` is the longest sequence of training. */
  constructor(
    machine: GradientMachine,
    private readonly capacity: number,
    longest: number,
  ) {
    const { network } = machine;
    const [{ label, labelName }] = network.objectives;
    this.input = labelName;
    this.ends = label.type === "ids" ? [label.end ?? [], label.otherEnds ?? []].flat() : [];
    this.#hasTypes = hasTypes(label);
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
    this.#batcher = new LengthBatcher(capacity, longest, (size) => lastTokenPredictor(machine, size));
    this.#window = Math.min(this.conditions.length > 0 ? Infinity : longest, ...limits);
  }

  /** The best sequence for each of `rows`. */
  async run(
    rows: Rows,
    { first: firstRow, batchSize, onBatch }: BatchContext,
    options: GenerationOptions,
    promptOf: (row: number) => Sequences["values"] | readonly number[],
    onStep?: StepListener,
  ): Promise<Hypothesis[]> {
    const { beam, temperature, seed } = options;
    const batching = { batchSize: batchSize * (temperature > 0 ? 1 : beam), onBatch };
    const conditions = Object.fromEntries(this.conditions.map((name) => [name, rows.values[name]]));
    const conditionLengths = lengthsIn(conditions, rows.count);

    const score = (hypotheses: readonly Hypothesis[]): Promise<Float32Array[]> => {
      // The last token is a placeholder for the position whose output is wanted. The model cannot see it.
      const textOf = ({ row, tokens }: Hypothesis): number[] => [...promptOf(row), ...tokens, 0].slice(-this.#window);
      const lengths = hypotheses.map(({ row, tokens }) =>
        Math.max(conditionLengths[row], Math.min(promptOf(row).length + tokens.length + 1, this.#window)),
      );
      return this.#batcher.map(lengths, batching, (predict, buffer, chosen) => {
        const some = Array.from(chosen, (i) => hypotheses[i]);
        const sourceRows = Uint32Array.from(some, ({ row }) => row);
        const batch = buffer.fill(rows, sourceRows);
        const texts = packed(some.map(textOf));
        const values = { ...batch.values, [this.input]: this.#hasTypes ? withTypes(texts, some) : texts };
        // A layer's noise depends on a hypothesis's index among all, however their lengths have regrouped them.
        return predict({ ...batch, values, rowNumbers: chosen.map((i) => i % this.capacity) });
      });
    };
    const randoms = range(rows.count).map((row) => new Random(seed, "generate", firstRow + row));
    return generate(score, randoms, this.ends, options, onStep);
  }
}

function packed(texts: readonly (readonly number[])[]): Sequences {
  const starts = new Uint32Array(texts.length + 1);
  for (const [i, { length }] of texts.entries()) starts[i + 1] = starts[i] + length;
  return { values: Uint32Array.from(texts.flat()), starts, width: 1 };
}

/** As in training, what follows the prompt has type 1, unless it is a text's first token. */
function withTypes({ values: ids, starts }: Sequences, hypotheses: readonly Hypothesis[]): Sequences {
  const values = new Uint32Array(2 * ids.length);
  for (const [i, { tokens }] of hypotheses.entries()) {
    const firstAdded = Math.max(starts[i] + 1, starts[i + 1] - tokens.length - 1);
    for (let at = starts[i]; at < starts[i + 1]; at++) values.set([ids[at], Number(at >= firstAdded)], 2 * at);
  }
  return { values, starts, width: 2 };
}
