// Turns rows into predictions, whether they come from a file or from a program.

import { type RunMetadata } from "../checkpoint/index.js";
import { product, range, sumOf } from "../compute/index.js";
import { nameOf, promptFormatOf, RecordEncoder, sliceRows, tokenNamesOf, vocabularyOf } from "../data/index.js";
import type {
  ColumnUse,
  DataSpec,
  Encoding,
  FileSet,
  PromptFormat,
  Rows,
  RowSelection,
  Sequences,
  TokenNames,
} from "../data/index.js";
import { UsageError } from "../files/index.js";
import { lengthsIn, predictor } from "../gradientmachine/index.js";
import type { GenerationOptions, GradientMachine, HeadOutput, StepListener } from "../gradientmachine/index.js";
import { allFinite, suggestion } from "../util/index.js";
import { type BatchContext, mergeGenerationOptions, type OptionNamer, SequenceGenerator } from "./generate.js";
import { GeneratedText } from "./generated-text.js";
import { LengthBatcher } from "./length-batcher.js";
import { type HeadPrediction, type PlainPrediction, plainPrediction, type Prediction } from "./prediction.js";
import type { Retriever } from "./retrieval/retriever.js";

/** `unknown` is, by row, the inputs that held a value which their encodings do not know. */
type PredictionRows = Rows & { kept?: string[][]; unknown?: readonly (readonly string[] | undefined)[] };

/** What a predictor gives, if not only the heads' predictions. */
export interface PredictorMode {
  /** The layer whose output stands in for the prediction. */
  readonly layer?: string;
  /** Whether to add each row's cost, which needs its labels. */
  readonly cost?: boolean;
  /** Makes each row a query. `ids` name the candidates, and `readsUser` says that a log of seen items was given. */
  readonly search?: { readonly retriever: Retriever; readonly ids: readonly string[]; readonly readsUser: boolean };
}

/** What may differ from one call to the next. */
export interface PredictSettings {
  readonly generate: GenerationOptions;
  /** The candidates that a search gives. */
  readonly top: number;
}

/** The user's changes to those. */
export interface SettingChanges {
  readonly generate?: Partial<GenerationOptions>;
  readonly top?: number;
}

interface PredictContext extends BatchContext {
  /** Gets, after each step of generation, what each row's text has gained. It may end the work by throwing. */
  readonly onText?: (pieces: readonly string[]) => Promise<void>;
}

const DEFAULT_TOP = 10;
export const MAX_TOP = 10_000;

/** What errors call the source of the rows that a program gives. */
const RECORDS_SOURCE = "the model";

/** A predictor's calls must not overlap, even with those of another predictor on the same machine. */
export class Predictor {
  // How its rows are to be read.
  readonly spec: DataSpec;
  readonly encoding: Encoding;
  readonly selection: RowSelection;
  /** The names of the heads that it gives, with the text of each one's classes or tokens. */
  readonly #heads: readonly { name: string; tokenNames?: TokenNames }[];
  readonly #generator?: SequenceGenerator;
  readonly #promptFormat?: PromptFormat;
  readonly #batcher: LengthBatcher<ReturnType<typeof predictor>>;
  #encoder?: RecordEncoder;

  /** `capacity` is the most rows in a batch. */
  constructor(
    private readonly machine: GradientMachine,
    private readonly metadata: RunMetadata<"model">,
    readonly capacity: number,
    private readonly mode: PredictorMode,
    private readonly nameOption: OptionNamer,
  ) {
    const { network } = machine;
    const { data, inputs } = metadata.job;
    const label = network.objectives[0].labelName;
    const { search, cost, layer = search && network.retrieval!.query } = mode;
    if (layer !== undefined) checkLayer(layer, network.layers);
    this.encoding = metadata.encoding;
    this.#heads = (layer === undefined ? network.heads : []).map(({ name, labelName, cost: { label: kind } }) => ({
      name,
      tokenNames: kind === "item" ? undefined : tokenNamesOf(inputs[labelName], metadata.encoding[labelName]),
    }));
    if (cost && network.retrieval)
      throw new UsageError(`${nameOption("cost")}: a row has no cost of its own under inBatchSoftmax`);
    this.#batcher = new LengthBatcher(capacity, metadata.longest, (size) => predictor(machine, size, layer, cost));
    if (layer !== undefined || cost || !network.generates) {
      const others = cost ? network.costInputs : search?.readsUser ? [network.retrieval!.user!] : [];
      this.spec = metadata.job;
      this.selection = {
        inputs: [...new Set([...network.featuresOf(layer === undefined ? undefined : [layer]), ...others])],
        constraints: network.constraints,
        histories: search && network.retrieval!.histories,
        isForPrediction: true,
      };
      return;
    }
    const { conditions } = (this.#generator = new SequenceGenerator(machine, capacity, metadata));
    const format = (this.#promptFormat = promptFormatOf(label, inputs[label], metadata.encoding[label]));
    this.spec = { data, inputs: { ...inputs, [label]: format.options } };
    this.encoding = { ...metadata.encoding, [label]: format.encoding };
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
    return this.#generator ? undefined : this.#heads.at(0)?.tokenNames?.names;
  }

  /** For a model of several heads: each one's name, and its classes if it has any. */
  get heads(): { name: string; classes?: readonly string[] }[] | undefined {
    return this.#heads.length > 1
      ? this.#heads.map(({ name, tokenNames }) => ({ name, classes: tokenNames?.names }))
      : undefined;
  }

  /** About how many values a row's prediction has, unless it is a search. */
  get outputSize(): number {
    const { heads } = this.machine.network;
    return sumOf(heads.map(({ size, cost, mask }) => (mask ? product(mask.size) : cost.label === "item" ? 1 : size)));
  }

  /** The job's `generate` and the default `top`, with the user's changes. */
  settingsWith({ generate = {}, top }: SettingChanges): PredictSettings {
    const [option] = Object.keys(generate);
    const name = this.nameOption;
    if (top !== undefined && !this.mode.search) throw new UsageError(`${name("top")} needs ${name("candidates")}`);
    if (this.#generator || !option)
      return { generate: mergeGenerationOptions(this.metadata.job.generate, generate, name), top: top ?? DEFAULT_TOP };
    throw new UsageError(`${name(option)} is for generating, ${this.#whyNoGeneration}`);
  }

  get #whyNoGeneration(): string {
    return this.mode.layer === undefined && !this.mode.cost
      ? "which needs a model that predicts the next token of its own input"
      : `not for ${this.nameOption(this.mode.cost ? "cost" : "layer")}`;
  }

  /** The columns that a record of `predictRecords` has. */
  get columns(): readonly ColumnUse[] {
    return this.#recordEncoder().columns;
  }

  /** Those that it may have, in place of the ones that the model joins to it. */
  get joinedColumns(): readonly string[] {
    return this.#recordEncoder().joinedColumns;
  }

  /** Predicts at most `capacity` records that a program gives. `first` is the number of its rows before them. */
  async predictRecords(
    records: readonly object[],
    first: number,
    changes: SettingChanges,
    hooks: Pick<PredictContext, "onBatch" | "onText"> = {},
  ): Promise<PlainPrediction[]> {
    if (hooks.onText && !this.#generator) throw new UsageError(`stream is for generating, ${this.#whyNoGeneration}`);
    const settings = this.settingsWith(changes);
    const rows = await this.#recordEncoder().encode(records, first);
    const context = { source: RECORDS_SOURCE, first, batchSize: rows.count, ...hooks };
    return (await this.#run(rows, context, settings)).map(plainPrediction);
  }

  /** Predicts the encoded rows of a file, a batch at a time. `source` names the file in errors. */
  async *predictPieces(
    pieces: AsyncIterable<PredictionRows> | Iterable<PredictionRows>,
    source: string,
    settings: PredictSettings,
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

  /** Must follow any change of the machine's weights. */
  async refresh(): Promise<void> {
    await this.mode.search?.retriever.embed();
  }

  /** Compiles for one short row, so that the first call does not wait for that. */
  async warmUp(): Promise<void> {
    const settings = { generate: { ...this.settingsWith({}).generate, maxLength: 1 }, top: 1 };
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

  #run(rows: PredictionRows, context: PredictContext, settings: PredictSettings): Promise<Prediction[]> {
    if (this.#generator) return this.#generate(this.#generator, rows, context, settings.generate);
    return this.mode.search
      ? this.#search(this.mode.search, rows, context, settings.top)
      : this.#forward(rows, context);
  }

  /** A sequence's query is its last token's, and an empty one's is zeros. */
  async #search(
    { retriever, ids }: Required<PredictorMode>["search"],
    rows: PredictionRows,
    context: BatchContext,
    k: number,
  ): Promise<Prediction[]> {
    const predictions = await this.#forward(rows, context);
    const queries = predictions.map(({ output }) =>
      Array.isArray(output) ? (output.at(-1) ?? new Float32Array(retriever.width)) : output,
    ) as Float32Array[];
    const tops = await retriever.top(rows, queries, k);
    return predictions.map(({ unknown, kept }, row) => {
      const top = tops[row].map(({ candidate, score }) => ({ id: ids[candidate], score }));
      if (!top.every(({ score }) => Number.isFinite(score))) throw overflowAt(context, row);
      return { output: queries[row], top, unknown, kept };
    });
  }

  async #forward(rows: PredictionRows, context: BatchContext): Promise<Prediction[]> {
    const outcomes = await this.#batcher.map(
      lengthsIn(rows.values, rows.count),
      context,
      (forward, buffer, rowNumbers) => forward({ ...buffer.fill(rows, rowNumbers), rowNumbers }, context.first),
    );
    return outcomes.map((outcome, row) => {
      const named = ({ output, choice, along }: HeadOutput, head: number): HeadPrediction => {
        if (!(Array.isArray(output) ? output.every(allFinite) : allFinite(output))) throw overflowAt(context, row);
        const label = typeof choice === "number" ? this.#name(choice, head) : choice?.map((id) => this.#name(id, head));
        return { output, label, tokens: this.#tokensOf(rows, row, along) };
      };
      const all = outcome.heads.map(named);
      const heads = all.length > 1 ? Object.fromEntries(all.map((one, i) => [this.#heads[i].name, one])) : undefined;
      const { cost } = outcome;
      if (!Number.isFinite(cost ?? 0)) throw overflowAt(context, row);
      const { output, label, tokens } = all[0];
      return {
        output,
        label,
        tokens,
        heads,
        cost,
        unknown: this.#unknownIn(rows, row, outcome.unknown),
        kept: rows.kept?.[row] ?? [],
      };
    });
  }

  async #generate(
    generator: SequenceGenerator,
    rows: PredictionRows,
    context: PredictContext,
    settings: GenerationOptions,
  ): Promise<Prediction[]> {
    const { input, ends } = generator;
    const format = this.#promptFormat!;
    const prompts = rows.values[input] as Sequences | undefined;
    const promptOf = (row: number): Sequences["values"] | number[] => (prompts ? format.idsOf(prompts, row) : []);
    const texts = range(rows.count).map((row) => new GeneratedText(format.createDetokenizer(promptOf(row)), ends));
    const { onText } = context;
    const onStep: StepListener | undefined =
      onText && ((settled) => onText(settled.map((tokens, row) => texts[row].extend(tokens))));
    const best = await generator.run(rows, context, settings, promptOf, onStep);
    const overflow = best.findIndex(({ logProbability }) => !Number.isFinite(logProbability));
    if (overflow >= 0) throw overflowAt(context, overflow);
    const rests = best.map(({ tokens }, row) => texts[row].finish(tokens));
    await onText?.(rests);
    return best.map(({ logProbability }, row) => ({
      output: Float32Array.from(texts[row].ids),
      label: texts[row].text,
      logProbability,
      unknown: this.#unknownIn(rows, row),
      kept: rows.kept?.[row] ?? [],
    }));
  }

  #unknownIn(rows: PredictionRows, row: number, lacking: readonly string[] = []): string[] {
    return this.selection.inputs.filter((input) => lacking.includes(input) || rows.unknown?.[row]?.includes(input));
  }

  #name(id: number, head: number): string {
    return this.#heads[head].tokenNames?.names[id] ?? String(id);
  }

  #tokensOf(rows: Rows, row: number, input?: string): string[] | undefined {
    const vocabulary = input === undefined ? undefined : vocabularyOf(this.encoding[input]);
    if (!vocabulary) return undefined;
    const { values, starts, width } = rows.values[input!] as Sequences;
    return Array.from(
      { length: starts[row + 1] - starts[row] },
      (_, at) => vocabulary[values[(starts[row] + at) * width]],
    );
  }
}

export function checkLayer(layer: string, layers: readonly string[]): void {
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
