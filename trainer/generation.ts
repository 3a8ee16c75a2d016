// Continues sequences with a model that predicts its own next token: a translation, or the text after a prompt.

import { Random, range } from "../compute/index.js";
import {
  generate,
  type GenerationOptions,
  type GradientMachine,
  type Hypothesis,
  lastTokenPredictor,
} from "../gradientmachine/index.js";
import { BatchBuffer } from "./batches.js";
import type { Rows, Sequences } from "./data/index.js";

export class Generator {
  /** The input that is generated, and the token that ends it. */
  readonly input: string;
  readonly end?: number;
  /** The other inputs that the model reads. With none, it continues prompts. */
  readonly conditions: readonly string[];
  readonly #predict: ReturnType<typeof lastTokenPredictor>;
  readonly #buffer: BatchBuffer;
  /** The most tokens that the model is shown. */
  readonly #window: number;

  /** `longest` is the longest sequence of training. */
  constructor(
    machine: GradientMachine,
    private readonly capacity: number,
    longest: number,
    private readonly options: GenerationOptions,
  ) {
    const { network } = machine;
    const [{ label, options: cost }] = network.objectives;
    this.input = cost.label;
    this.end = label.type === "ids" ? label.end : undefined;
    this.conditions = network.featuresOf().filter((name) => name !== this.input);
    this.#predict = lastTokenPredictor(machine, capacity);
    this.#buffer = new BatchBuffer(capacity);
    const limits = network.constraints.flatMap((limit) =>
      limit.input === this.input && "longest" in limit ? limit.longest : [],
    );
    this.#window = Math.min(this.conditions.length > 0 ? Infinity : longest, ...limits);
  }

  /** The best sequence for each of `rows`, which are those from `firstRow` on in their file. */
  async run(rows: Rows, firstRow: number, promptOf: (row: number) => Iterable<number>): Promise<Hypothesis[]> {
    const score = async (hypotheses: readonly Hypothesis[]): Promise<Float32Array[]> => {
      const scores: Float32Array[] = [];
      for (let first = 0; first < hypotheses.length; first += this.capacity) {
        const some = hypotheses.slice(first, first + this.capacity);
        const batch = this.#buffer.fill(
          rows,
          Uint32Array.from(some, ({ row }) => row),
        );
        // The last token only holds the place whose output is wanted. The model cannot see it.
        const texts = some.map(({ row, tokens }) => [...promptOf(row), ...tokens, 0].slice(-this.#window));
        scores.push(...(await this.#predict({ ...batch, values: { ...batch.values, [this.input]: packed(texts) } })));
      }
      return scores;
    };
    const randoms = range(rows.count).map((row) => new Random(this.options.seed, "generate", firstRow + row));
    return generate(score, randoms, this.end, this.options);
  }
}

function packed(texts: readonly (readonly number[])[]): Sequences {
  const starts = new Uint32Array(texts.length + 1);
  for (const [i, { length }] of texts.entries()) starts[i + 1] = starts[i] + length;
  return { values: Uint32Array.from(texts.flat()), starts, width: 1 };
}
