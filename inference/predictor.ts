// Turns batches of encoded rows into predictions, whether they come from a file or from a program.

import { allFinite, type Facts } from "../checkpoint/index.js";
import { spellingOf } from "../data/index.js";
import type { DataSpec, Encoding, Rows, Selection, Sequences, Spelling } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { lengthsIn, predictor } from "../gradientmachine/index.js";
import type { GenerationOptions, GradientMachine, Outcome } from "../gradientmachine/index.js";
import { nearest } from "../util/index.js";
import { decimalsOf, shortest } from "./decimals.js";
import { type BatchPlace, generationWith, Generator, type OptionNamer } from "./generate.js";
import { LengthBatcher } from "./length-batcher.js";

export interface Prediction {
  /** A row's values, or each token's: for a classifier, the classes' probabilities. For a generated text, its ids. */
  readonly output: Outcome["output"];
  /** The likeliest class or the generated text; a list for a sequence of labels, or for the labels that hold. */
  readonly label?: string | string[];
  /** The text that each token's values are for, as the vocabulary spells it. */
  readonly tokens?: string[];
  /** Of a generated text. */
  readonly logProbability?: number;
  /** The inputs that held a value which the model knows nothing of, in the job's order. */
  readonly unknown: string[];
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

export type PlainPrediction = Omit<Prediction, "output" | "kept"> & { readonly output: number[] | number[][] };

/** A prediction as JSON holds it. */
export function plainPrediction({ output, label, tokens, logProbability, unknown }: Prediction): PlainPrediction {
  return {
    output: Array.isArray(output) ? output.map(decimalsOf) : decimalsOf(output),
    ...(label !== undefined && { label }),
    ...(tokens && { tokens }),
    ...(logProbability !== undefined && { logProbability: shortest(Math.fround(logProbability)) }),
    unknown,
  };
}

/** `unknown` is, by row, the inputs that held a value which their encodings do not know. */
export type KeptRows = Rows & { kept?: string[][]; unknown?: readonly (readonly string[] | undefined)[] };

/** Its runs must not overlap, even with those of another predictor of the same machine. */
export class Predictor {
  // How its rows are to be read.
  readonly spec: DataSpec;
  readonly encoding: Encoding;
  readonly selection: Selection;
  readonly #spelling?: Spelling;
  readonly #generator?: Generator;
  readonly #batcher: LengthBatcher<ReturnType<typeof predictor>>;

  /** `capacity` is the most rows in a batch. With a `layer`, its output stands in for the prediction. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly facts: Facts<"model">,
    readonly capacity: number,
    private readonly layer: string | undefined,
    private readonly nameOption: OptionNamer,
  ) {
    const { network } = machine;
    const { data, inputs } = facts.job;
    const { label } = network.objectives[0].options;
    if (layer !== undefined) checkLayer(layer, network.layers);
    this.encoding = facts.encoding;
    this.#spelling = spellingOf(inputs[label], facts.encoding[label]);
    this.#batcher = new LengthBatcher(capacity, facts.longest, (size) => predictor(machine, size, layer));
    if (layer !== undefined || !network.generates) {
      this.spec = facts.job;
      this.selection = {
        inputs: network.featuresOf(layer === undefined ? undefined : [layer]),
        constraints: network.constraints,
        keepsEveryRow: true,
      };
      return;
    }
    const { conditions } = (this.#generator = new Generator(machine, capacity, facts.longest));
    // A prompt is read whole. A text is given an end, which is then dropped, so that an empty one has no unknown word.
    const whole = { ...inputs[label], maxLength: undefined, ...(inputs[label].type === "text" && { end: true }) };
    this.spec = { data, inputs: { ...inputs, [label]: whole } };
    this.selection = {
      inputs: conditions.length > 0 ? conditions : [label],
      constraints: network.constraints.filter((limit) => limit.input !== label || "below" in limit),
      keepsEveryRow: true,
    };
  }

  /** Whether it generates, and reads nothing but the text that it continues. */
  get takesPrompts(): boolean {
    return this.#generator?.conditions.length === 0;
  }

  /** The names of the classes that it chooses among, for rows or for tokens. */
  get classes(): readonly string[] | undefined {
    return this.layer === undefined && !this.#generator ? this.#spelling?.names : undefined;
  }

  /** The classes or values of the model's label. */
  get labelSize(): number {
    return this.machine.network.objectives[0].size;
  }

  /** The job's `generate`, with the user's changes. */
  settingsWith(changes: Partial<GenerationOptions>): GenerationOptions {
    const [option] = Object.keys(changes);
    const name = this.nameOption;
    if (this.#generator || !option) return generationWith(this.facts.job.generate, changes, name);
    const why =
      this.layer === undefined
        ? "which needs a model that predicts the next token of its own input"
        : `not for ${name("layer")}`;
    throw new UsageError(`${name(option)} is for generating, ${why}`);
  }

  run(rows: KeptRows, place: BatchPlace, settings: GenerationOptions): Promise<Prediction[]> {
    return this.#generator ? this.#generate(this.#generator, rows, place, settings) : this.#forward(rows, place);
  }

  async #forward(rows: KeptRows, place: BatchPlace): Promise<Prediction[]> {
    const outcomes = await this.#batcher.map(lengthsIn(rows.values, rows.count), place, (forward, buffer, rowNumbers) =>
      forward({ ...buffer.fill(rows, rowNumbers), rowNumbers }, place.first),
    );
    return outcomes.map(({ output, choice, along, unknown: lacking }, row) => {
      if (!(Array.isArray(output) ? output.every(allFinite) : allFinite(output))) throw overflowAt(place, row);
      const label = typeof choice === "number" ? this.#name(choice) : choice?.map((id) => this.#name(id));
      const unknown = this.#unknownIn(rows, row, lacking);
      return { output, label, tokens: this.#tokensOf(rows, row, along), unknown, kept: rows.kept?.[row] ?? [] };
    });
  }

  async #generate(
    generator: Generator,
    rows: KeptRows,
    place: BatchPlace,
    settings: GenerationOptions,
  ): Promise<Prediction[]> {
    const { input, end } = generator;
    const prompts = rows.values[input] as Sequences | undefined;
    const ending = Number(this.spec.inputs[input].type === "text");
    const promptOf = (row: number): Sequences["values"] | number[] =>
      prompts?.values.subarray(prompts.starts[row], prompts.starts[row + 1] - ending) ?? [];
    return (await generator.run(rows, place, settings, promptOf)).map(({ tokens, logProbability }, row) => {
      if (!Number.isFinite(logProbability)) throw overflowAt(place, row);
      const ids = tokens.filter((id) => id !== end);
      const label = ids.map((id) => this.#name(id)).join(this.#spelling?.separator ?? " ");
      const unknown = this.#unknownIn(rows, row);
      return { output: Float32Array.from(ids), label, logProbability, unknown, kept: rows.kept?.[row] ?? [] };
    });
  }

  #unknownIn(rows: KeptRows, row: number, lacking: readonly string[] = []): string[] {
    return this.selection.inputs.filter((input) => lacking.includes(input) || rows.unknown?.[row]?.includes(input));
  }

  #name(id: number): string {
    return this.#spelling?.names[id] ?? String(id);
  }

  #tokensOf(rows: Rows, row: number, input?: string): string[] | undefined {
    const encoding = input === undefined ? undefined : this.encoding[input];
    if (encoding?.type !== "text") return undefined;
    const { values, starts } = rows.values[input!] as Sequences;
    return Array.from(values.subarray(starts[row], starts[row + 1]), (id) => encoding.vocabulary[id]);
  }
}

function checkLayer(layer: string, layers: readonly string[]): void {
  if (layers.includes(layer)) return;
  const meant = nearest(layer, layers);
  throw new UsageError(
    `the model has no layer "${layer}"; ${meant ? `did you mean "${meant}"?` : `it has ${layers.join(", ")}`}`,
  );
}

const overflowAt = ({ source, first }: BatchPlace, row: number): UsageError =>
  notFinite(source, `the prediction for row ${first + row + 1}`);

export function notFinite(source: string, what: string): UsageError {
  return new UsageError(`${source}: ${what} is not finite; look for values far larger than those of the training data`);
}
