// Turns rows into predictions, whether they come from a file or from a program.

import { type RunMetadata } from "../checkpoint/index.js";
import { nameOf, RecordEncoder, sliceRows, tokenNamesOf } from "../data/index.js";
import type {
  ColumnUse,
  DataSpec,
  Encoding,
  FileSet,
  Rows,
  RowSelection,
  Sequences,
  TokenNames,
} from "../data/index.js";
import { UsageError } from "../files/index.js";
import { lengthsIn, predictor } from "../gradientmachine/index.js";
import type { GenerationOptions, GradientMachine, RowOutput } from "../gradientmachine/index.js";
import { allFinite, suggestion } from "../util/index.js";
import { decimalsOf, shortestDecimal } from "./decimals.js";
import { type BatchContext, mergeGenerationOptions, type OptionNamer, SequenceGenerator } from "./generate.js";
import { type Batching, LengthBatcher } from "./length-batcher.js";

export interface Prediction {
  /** A row's values, or each token's: for a classifier, the classes' probabilities. For a generated text, its ids. */
  readonly output: RowOutput["output"];
  /** The likeliest class or the generated text; a list for a sequence of labels, or for the labels that hold. */
  readonly label?: string | string[];
  /** The text that each token's values are for, as the vocabulary spells it. */
  readonly tokens?: string[];
  /** The log-probability of a generated text. */
  readonly logProbability?: number;
  /** The inputs that held a value which the model knows nothing of, in the job's order. */
  readonly unknown: string[];
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

type PlainPrediction = Omit<Prediction, "output" | "kept"> & { readonly output: number[] | number[][] };

/** A prediction as JSON holds it. */
export function plainPrediction({ output, label, tokens, logProbability, unknown }: Prediction): PlainPrediction {
  return {
    output: Array.isArray(output) ? output.map(decimalsOf) : decimalsOf(output),
    ...(label !== undefined && { label }),
    ...(tokens && { tokens }),
    ...(logProbability !== undefined && { logProbability: shortestDecimal(Math.fround(logProbability)) }),
    unknown,
  };
}

/** `unknown` is, by row, the inputs that held a value which their encodings do not know. */
type PredictionRows = Rows & { kept?: string[][]; unknown?: readonly (readonly string[] | undefined)[] };

/** What errors call the source of the rows that a program gives. */
const RECORDS_SOURCE = "the model";

/** A predictor's calls must not overlap, even with those of another predictor on the same machine. */
export class Predictor {
  // How its rows are to be read.
  readonly spec: DataSpec;
  readonly encoding: Encoding;
  readonly selection: RowSelection;
  readonly #tokenNames?: TokenNames;
  readonly #generator?: SequenceGenerator;
  readonly #batcher: LengthBatcher<ReturnType<typeof predictor>>;
  #encoder?: RecordEncoder;

  /** `capacity` is the most rows in a batch. With a `layer`, its output stands in for the prediction. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly metadata: RunMetadata<"model">,
    readonly capacity: number,
    private readonly layer: string | undefined,
    private readonly nameOption: OptionNamer,
  ) {
    const { network } = machine;
    const { data, inputs } = metadata.job;
    const { label } = network.objectives[0].options;
    if (layer !== undefined) checkLayer(layer, network.layers);
    this.encoding = metadata.encoding;
    this.#tokenNames = tokenNamesOf(inputs[label], metadata.encoding[label]);
    this.#batcher = new LengthBatcher(capacity, metadata.longest, (size) => predictor(machine, size, layer));
    if (layer !== undefined || !network.generates) {
      this.spec = metadata.job;
      this.selection = {
        inputs: network.featuresOf(layer === undefined ? undefined : [layer]),
        constraints: network.constraints,
        isForPrediction: true,
      };
      return;
    }
    const { conditions } = (this.#generator = new SequenceGenerator(machine, capacity, metadata.longest));
    // Prompts are not truncated. An end token is appended, and stripped in `#generate`, so that an empty one is not an unknown token.
    const whole = { ...inputs[label], maxLength: undefined, ...(inputs[label].type === "text" && { end: true }) };
    this.spec = { data, inputs: { ...inputs, [label]: whole } };
    this.selection = {
      inputs: conditions.length > 0 ? conditions : [label],
      constraints: network.constraints.filter((limit) => limit.input !== label || "below" in limit),
      isForPrediction: true,
    };
  }

  /** Whether the model generates, and reads nothing but the text that it continues. */
  get takesPrompts(): boolean {
    return this.#generator?.conditions.length === 0;
  }

  /** The names of the classes that the model chooses among, for rows or for tokens. */
  get classes(): readonly string[] | undefined {
    return this.layer === undefined && !this.#generator ? this.#tokenNames?.names : undefined;
  }

  /** The classes or values of the model's label. */
  get labelSize(): number {
    return this.machine.network.objectives[0].size;
  }

  /** The job's `generate`, with the user's changes. */
  settingsWith(changes: Partial<GenerationOptions>): GenerationOptions {
    const [option] = Object.keys(changes);
    const name = this.nameOption;
    if (this.#generator || !option) return mergeGenerationOptions(this.metadata.job.generate, changes, name);
    const why =
      this.layer === undefined
        ? "which needs a model that predicts the next token of its own input"
        : `not for ${name("layer")}`;
    throw new UsageError(`${name(option)} is for generating, ${why}`);
  }

  /** The columns that a record of `predictRecords` has. */
  get columns(): readonly ColumnUse[] {
    return this.#recordEncoder().columns;
  }

  /** Predicts at most `capacity` records that a program gives. `first` is the number of its rows before them. */
  async predictRecords(
    records: readonly object[],
    first: number,
    generate: Partial<GenerationOptions>,
    onBatch?: Batching["onBatch"],
  ): Promise<PlainPrediction[]> {
    const settings = this.settingsWith(generate);
    const rows = await this.#recordEncoder().encode(records, first);
    const context = { source: RECORDS_SOURCE, first, batchSize: rows.count, onBatch };
    return (await this.#run(rows, context, settings)).map(plainPrediction);
  }

  /** Predicts the encoded rows of a file, a batch at a time. `source` names the file in errors. */
  async *predictPieces(
    pieces: AsyncIterable<PredictionRows> | Iterable<PredictionRows>,
    source: string,
    settings: GenerationOptions,
  ): AsyncGenerator<Prediction[]> {
    let first = 0;
    for await (const piece of pieces) {
      for (let start = 0; start < piece.count; start += this.capacity) {
        const end = Math.min(start + this.capacity, piece.count);
        const kept = piece.kept?.slice(start, end);
        const rows = { ...sliceRows(piece, start, end), kept, unknown: piece.unknown?.slice(start, end) };
        // A last, short batch uses what is already compiled.
        yield await this.#run(rows, { source, first, batchSize: first + rows.count }, settings);
        first += rows.count;
      }
    }
  }

  /** Compiles for one short row, so that the first call does not wait for that. */
  async warmUp(): Promise<void> {
    const settings = { ...this.settingsWith({}), maxLength: 1 };
    const { blank } = this.#recordEncoder();
    try {
      await this.#run(blank, { source: RECORDS_SOURCE, first: 0, batchSize: 1 }, settings);
    } catch (error) {
      // A valid model may have no finite output for zeros.
      if (!(error instanceof UsageError)) throw error;
    }
  }

  #recordEncoder(): RecordEncoder {
    return (this.#encoder ??= new RecordEncoder(this.spec, this.encoding, this.selection, this.takesPrompts));
  }

  #run(rows: PredictionRows, context: BatchContext, settings: GenerationOptions): Promise<Prediction[]> {
    return this.#generator ? this.#generate(this.#generator, rows, context, settings) : this.#forward(rows, context);
  }

  async #forward(rows: PredictionRows, context: BatchContext): Promise<Prediction[]> {
    const outcomes = await this.#batcher.map(
      lengthsIn(rows.values, rows.count),
      context,
      (forward, buffer, rowNumbers) => forward({ ...buffer.fill(rows, rowNumbers), rowNumbers }, context.first),
    );
    return outcomes.map(({ output, choice, along, unknown: lacking }, row) => {
      if (!(Array.isArray(output) ? output.every(allFinite) : allFinite(output))) throw overflowAt(context, row);
      const label = typeof choice === "number" ? this.#name(choice) : choice?.map((id) => this.#name(id));
      const unknown = this.#unknownIn(rows, row, lacking);
      return { output, label, tokens: this.#tokensOf(rows, row, along), unknown, kept: rows.kept?.[row] ?? [] };
    });
  }

  async #generate(
    generator: SequenceGenerator,
    rows: PredictionRows,
    context: BatchContext,
    settings: GenerationOptions,
  ): Promise<Prediction[]> {
    const { input, end } = generator;
    const prompts = rows.values[input] as Sequences | undefined;
    const ending = Number(this.spec.inputs[input].type === "text");
    const promptOf = (row: number): Sequences["values"] | number[] =>
      prompts?.values.subarray(prompts.starts[row], prompts.starts[row + 1] - ending) ?? [];
    return (await generator.run(rows, context, settings, promptOf)).map(({ tokens, logProbability }, row) => {
      if (!Number.isFinite(logProbability)) throw overflowAt(context, row);
      const ids = tokens.filter((id) => id !== end);
      const label = ids.map((id) => this.#name(id)).join(this.#tokenNames?.separator ?? " ");
      const unknown = this.#unknownIn(rows, row);
      return { output: Float32Array.from(ids), label, logProbability, unknown, kept: rows.kept?.[row] ?? [] };
    });
  }

  #unknownIn(rows: PredictionRows, row: number, lacking: readonly string[] = []): string[] {
    return this.selection.inputs.filter((input) => lacking.includes(input) || rows.unknown?.[row]?.includes(input));
  }

  #name(id: number): string {
    return this.#tokenNames?.names[id] ?? String(id);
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
  throw new UsageError(
    `the model has no layer "${layer}"${suggestion(layer, layers) || `; it has ${layers.join(", ")}`}`,
  );
}

const overflowAt = ({ source, first }: BatchContext, row: number): UsageError =>
  notFiniteError(source, `the prediction for row ${first + row + 1}`);

export function notFiniteError(files: FileSet, what: string): UsageError {
  const advice = "look for values far larger than those of the training data";
  return new UsageError(`${nameOf(files)}: ${what} is not finite; ${advice}`);
}
