// Continues sequences with a model that predicts its own next token: a translation, or the text after a prompt.

import type { RunMetadata } from "../checkpoint/index.js";
import { Random, range } from "../compute/index.js";
import type { Rows, Sequences } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { Decoder, generate, hasTypes, lastTokenPredictor, lengthsIn, packSequences } from "../gradientmachine/index.js";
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

/** A cache starts with room for this many new tokens, and grows if more are wanted. */
const EXPECTED_TOKENS = 256;

type PromptOf = (row: number) => Sequences["values"] | readonly number[];

export class SequenceGenerator {
  /** The input that is generated, and the tokens that end it. */
  readonly input: string;
  readonly ends: readonly number[];
  /** The other inputs that the model reads. With none, it continues prompts. */
  readonly conditions: readonly string[];
  /** A model that has no decoder, or a text that has outgrown the window, is run whole for each token. */
  readonly #decoder?: Decoder;
  readonly #batcher: LengthBatcher<ReturnType<typeof lastTokenPredictor>>;
  /** The most tokens that the model is shown. */
  readonly #window: number;
  readonly #hasTypes: boolean;

  /** `longest` is the longest sequence of training. It does not limit a pretrained model, which has seen longer. */
  constructor(
    machine: GradientMachine,
    private readonly capacity: number,
    { longest, pretrained }: Pick<RunMetadata<"model">, "longest" | "pretrained">,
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
    this.#window = Math.min(this.conditions.length > 0 || pretrained ? Infinity : longest, ...limits);
    if (Decoder.supports(network)) this.#decoder = new Decoder(machine);
  }

  /** The best sequence for each of `rows`. As many are searched together as the decoder has memory for. */
  async run(
    rows: Rows,
    context: BatchContext,
    options: GenerationOptions,
    promptOf: PromptOf,
    onStep?: StepListener,
  ): Promise<Hypothesis[]> {
    const width = options.temperature > 0 ? 1 : options.beam;
    const longestPrompt = range(rows.count).reduce((most, row) => Math.max(most, promptOf(row).length), 0);
    const lengthWith = (added: number): number => Math.min(this.#window, longestPrompt + added);
    const together = this.#decoder?.textsThatFit(lengthWith(options.maxLength)) ?? Infinity;
    const batching = { ...context, batchSize: context.batchSize * width };
    const best: Hypothesis[] = [];
    while (best.length < rows.count) {
      const first = best.length;
      const count = Math.min(rows.count - first, Math.max(1, Math.floor(together / width)));
      const shifted = (one: Hypothesis): Hypothesis => ({ ...one, row: first + one.row });
      await this.#decoder?.reset(count * width, lengthWith(Math.min(options.maxLength, EXPECTED_TOKENS)));
      const found = await generate(
        (hypotheses) => this.#score(hypotheses.map(shifted), rows, batching, promptOf),
        range(count).map((row) => new Random(options.seed, "generate", context.first + first + row)),
        this.ends,
        options,
        onStep &&
          ((settled) => onStep(range(rows.count).map((row) => best.at(row)?.tokens ?? settled[row - first] ?? []))),
      );
      best.push(...found.map(shifted));
    }
    return best;
  }

  #score(
    hypotheses: readonly Hypothesis[],
    rows: Rows,
    batching: Batching,
    promptOf: PromptOf,
  ): Promise<Float32Array[]> {
    const lengths = hypotheses.map(({ row, tokens }) => promptOf(row).length + tokens.length + 1);
    if (this.#decoder && lengths.every((length) => length <= this.#window)) {
      const texts = hypotheses.map(({ row, tokens }) =>
        this.#rowValuesOf([...promptOf(row), ...tokens], tokens.length),
      );
      return this.#decoder.score(texts, batching.onBatch);
    }
    // The last token is a placeholder for the position whose output is wanted. The model cannot see it.
    const textOf = ({ row, tokens }: Hypothesis): number[] =>
      this.#rowValuesOf([...promptOf(row), ...tokens, 0].slice(-this.#window), tokens.length + 1);
    const conditions = Object.fromEntries(this.conditions.map((name) => [name, rows.values[name]]));
    const conditionLengths = lengthsIn(conditions, rows.count);
    const shown = hypotheses.map(({ row }, i) => Math.max(conditionLengths[row], Math.min(lengths[i], this.#window)));
    return this.#batcher.map(shown, batching, (predict, buffer, chosen) => {
      const some = Array.from(chosen, (i) => hypotheses[i]);
      const sourceRows = Uint32Array.from(some, ({ row }) => row);
      const batch = buffer.fill(rows, sourceRows);
      const values = { ...batch.values, [this.input]: packSequences(some.map(textOf), this.#hasTypes ? 2 : 1) };
      // A layer's noise depends on a hypothesis's index among all, however their lengths have regrouped them.
      return predict({ ...batch, values, rowNumbers: chosen.map((i) => i % this.capacity) });
    });
  }

  /** The ids, each with its type if the input has those. As in training, the `added` ones have type 1, but a first token never. */
  #rowValuesOf(ids: number[], added: number): number[] {
    const firstAdded = Math.max(1, ids.length - added);
    return this.#hasTypes ? ids.flatMap((id, at) => [id, Number(at >= firstAdded)]) : ids;
  }
}
