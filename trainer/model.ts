// A saved model, loaded on a device to test or to predict.

import { type Device, range } from "../compute/index.js";
import { type TensorFile, UsageError } from "../files/index.js";
import {
  type GenerationOptions,
  GradientMachine,
  isSequence,
  type Outcome,
  predictor,
  scorer,
  type Scores,
} from "../gradientmachine/index.js";
import { BatchBuffer } from "./batches.js";
import { BadRows, type DataSpec, encodePrompts, type FileSet, nameOf, readRows, resolveFiles } from "./data/index.js";
import { type Rows, type Selection, type Sequences, sliceRows, type Spelling, spellingOf } from "./data/index.js";
import { generationWith, Generator } from "./generation.js";
import { networkOf, withReaderOf } from "./job/load.js";
import type { Job } from "./job/schema.js";
import { nearest } from "./nearest.js";
import { RunFolder } from "./run/folder.js";
import type { Facts } from "./run/saved.js";
import { allFinite, loadTensors } from "./run/state.js";
import { serveTables, shapeIn } from "./run/tables.js";

/** A path or pattern, for IDX a path for each input, or a list of either. */
export type DataFiles = FileSet;

export interface Prediction {
  /** A row's values, or each token's: for a classifier, the classes' probabilities. For a generated text, its ids. */
  readonly output: Outcome["output"];
  /** The likeliest class or the generated text; a list for a sequence of labels, or for the labels that hold. */
  readonly label?: string | readonly string[];
  /** The text that each token's values are for, as the vocabulary spells it. */
  readonly tokens?: readonly string[];
  /** Of a generated text. */
  readonly logProbability?: number;
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

export interface PredictOptions {
  readonly keep?: readonly string[];
  /** The layer whose output is wanted in place of the prediction. */
  readonly layer?: string;
  /** Changes to the job's `generate`. */
  readonly generate?: Partial<GenerationOptions>;
}

type KeptRows = Rows & { kept: string[][] };
type Pieces = AsyncIterable<KeptRows> | Iterable<KeptRows>;

/** Large enough to keep a device busy, and never larger than the slices that the model was trained with. */
const MAX_BATCH = 256;

export class Model {
  /** The names of the classes, for a model that gives each row a probability for each. */
  readonly classes?: readonly string[];
  /** What stands between the tokens of a generated text. */
  readonly separator: string;
  readonly #job: Job;
  readonly #spelling?: Spelling;
  readonly #capacity: number;
  readonly #omissions: string[] = [];

  /** `readerFile` is a module job, whose `data.reader` is to read the model's files. */
  static async load(path: string, device: Device, readerFile?: string): Promise<Model> {
    const folder = new RunFolder(path);
    const { facts, tensors } = await folder.openModel();
    try {
      const network = networkOf(facts.job, facts.encoding);
      const missing = [...network.parameters, ...network.statistics, ...network.tables].find(
        (spec) => tensors.tensors.get(spec.name)?.shape.join() !== shapeIn(tensors, spec).join(),
      );
      if (missing) throw new UsageError(`${folder.fileOf("model")}: lacks ${missing.name}`);
      const machine = await GradientMachine.create(network, device);
      await loadModel(machine, facts.job, tensors);
      const job = readerFile === undefined ? facts.job : await withReaderOf(readerFile, facts.job);
      return new Model({ ...facts, job }, machine);
    } finally {
      await tensors.close();
    }
  }

  private constructor(
    private readonly facts: Facts<"model">,
    private readonly machine: GradientMachine,
  ) {
    const { inputs, train, cluster } = (this.#job = facts.job);
    const [{ options, label }] = machine.network.objectives;
    this.#spelling = spellingOf(inputs[options.label], facts.encoding[options.label]);
    this.separator = this.#spelling?.separator ?? " ";
    this.classes = isSequence(label) ? undefined : this.#spelling?.names;
    this.#capacity = Math.min(MAX_BATCH, Math.ceil(train.batchSize / (cluster.slices ?? cluster.trainers)));
  }

  /** Scores `files`, which by default are the job's test data. `onSkip` hears of the bad rows that the job allows. */
  async test(files: DataFiles = testFilesOf(this.#job), onSkip?: (fault: string) => void): Promise<Scores> {
    const { data } = this.#job;
    const badRows = new BadRows("maxBadRows" in data ? data.maxBadRows : 0);
    const pieces = this.#read(files, { inputs: this.machine.network.scoredInputs, badRows });
    const scores = await scorer(this.machine, this.#capacity)(new BatchBuffer(this.#capacity).through(pieces));
    for (const fault of badRows.record) onSkip?.(fault);
    if (!Number.isFinite(scores.cost)) throw overflow(files, "the cost");
    return scores;
  }

  /** For each column that a hash table has read since the last call, the share of its ids that have no row. */
  takeUnknown(): Record<string, number> | undefined {
    return this.machine.takeUnknown();
  }

  /** Lines for the user on what was ignored in the files that have been read since the last call. */
  takeOmissions(): string[] {
    return this.#omissions.splice(0);
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  predict(files: DataFiles, { keep, layer, generate = {} }: PredictOptions = {}): AsyncIterable<Prediction[]> {
    if (layer !== undefined) this.#checkLayer(layer);
    if (layer === undefined && this.machine.network.generates)
      return this.#generate(files, generate, (spec, selection) =>
        readRows(spec, this.facts.encoding, files, { ...selection, keep, omissions: this.#omissions }),
      );
    const [option] = Object.keys(generate);
    if (option) {
      const flag = option.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`);
      const why =
        layer === undefined ? "which needs a model that predicts the next token of its own input" : "not for --layer";
      throw new UsageError(`--${flag} is for generating, ${why}`);
    }
    return this.#forward(files, keep, layer);
  }

  /** What follows each of `prompts`, for a model that reads nothing but the text that it predicts. */
  continue(prompts: readonly string[], generate: Partial<GenerationOptions> = {}): AsyncIterable<Prediction[]> {
    const { network } = this.machine;
    if (!network.generates || network.featuresOf().length > 1)
      throw new UsageError("a prompt needs a model that reads only the text that it predicts; give this one a file");
    return this.#generate("--prompt", generate, (spec, selection) => [
      encodePrompts(spec, this.facts.encoding, prompts, selection),
    ]);
  }

  async *#forward(files: DataFiles, keep?: readonly string[], layer?: string): AsyncGenerator<Prediction[]> {
    const { network } = this.machine;
    const [forward, buffer] = [predictor(this.machine, this.#capacity, layer), new BatchBuffer(this.#capacity)];
    const pieces = this.#read(files, { inputs: network.featuresOf(layer === undefined ? undefined : [layer]), keep });
    for await (const [rows, first] of inBatches(pieces, this.#capacity)) {
      const outcomes = await forward(buffer.fill(rows, Uint32Array.from(range(rows.count))), first);
      yield outcomes.map(({ output, choice, along }, row) => {
        if (!(Array.isArray(output) ? output.every(allFinite) : allFinite(output)))
          throw overflow(files, `the prediction for row ${first + row + 1}`);
        const label = typeof choice === "number" ? this.#name(choice) : choice?.map((id) => this.#name(id));
        return { output, label, tokens: this.#tokensOf(rows, row, along), kept: rows.kept[row] };
      });
    }
  }

  async *#generate(
    files: DataFiles,
    changes: Partial<GenerationOptions>,
    read: (spec: DataSpec, selection: Selection) => Pieces,
  ): AsyncGenerator<Prediction[]> {
    const settings = generationWith(this.#job.generate, changes);
    const generator = new Generator(this.machine, this.#capacity, this.facts.longest, settings);
    const { input, conditions, end } = generator;
    // A prompt is read whole. A text is given an end, which is then dropped, so that an empty one has no unknown word.
    const { data, inputs } = this.#job;
    const options = inputs[input];
    const whole = { ...options, maxLength: undefined, ...(options.type === "text" && { end: true }) };
    const constraints = this.machine.network.constraints.filter((limit) => limit.input !== input || "below" in limit);
    const selection = { inputs: conditions.length > 0 ? conditions : [input], constraints };
    const pieces = read({ data, inputs: { ...inputs, [input]: whole } }, selection);

    for await (const [rows, first] of inBatches(pieces, this.#capacity)) {
      const prompts = rows.values[input] as Sequences | undefined;
      const promptOf = (row: number): Iterable<number> =>
        prompts?.values.subarray(prompts.starts[row], prompts.starts[row + 1] - Number(options.type === "text")) ?? [];
      yield (await generator.run(rows, first, promptOf)).map(({ tokens, logProbability }, row) => {
        if (!Number.isFinite(logProbability)) throw overflow(files, `the prediction for row ${first + row + 1}`);
        const ids = tokens.filter((id) => id !== end);
        const label = ids.map((id) => this.#name(id)).join(this.separator);
        return { output: Float32Array.from(ids), label, logProbability, kept: rows.kept[row] };
      });
    }
  }

  #name(id: number): string {
    return this.#spelling?.names[id] ?? String(id);
  }

  #tokensOf(rows: Rows, row: number, input?: string): string[] | undefined {
    const encoding = input === undefined ? undefined : this.facts.encoding[input];
    if (encoding?.type !== "text") return undefined;
    const { values, starts } = rows.values[input!] as Sequences;
    return Array.from(values.subarray(starts[row], starts[row + 1]), (id) => encoding.vocabulary[id]);
  }

  #checkLayer(layer: string): void {
    const { layers } = this.machine.network;
    if (layers.includes(layer)) return;
    const meant = nearest(layer, layers);
    throw new UsageError(
      `the model has no layer "${layer}"; ${meant ? `did you mean "${meant}"?` : `it has ${layers.join(", ")}`}`,
    );
  }

  #read(files: DataFiles, selection: Selection): AsyncIterable<KeptRows> {
    return readRows(this.#job, this.facts.encoding, files, {
      ...selection,
      constraints: this.machine.network.constraints,
      omissions: this.#omissions,
    });
  }
}

export async function loadModel(machine: GradientMachine, job: Job, tensors: TensorFile): Promise<void> {
  const [{ parameters, statistics }, source] = [machine.network, { tensors, seed: 0 }];
  await loadTensors(machine, [...parameters, ...statistics], source);
  await serveTables(machine, job, source);
}

/** Each batch, with the place of its first row among all. */
async function* inBatches(pieces: Pieces, capacity: number): AsyncGenerator<[KeptRows, number]> {
  let done = 0;
  for await (const piece of pieces) {
    for (let first = 0; first < piece.count; first += capacity) {
      const end = Math.min(first + capacity, piece.count);
      yield [{ ...sliceRows(piece, first, end), kept: piece.kept.slice(first, end) }, done + first];
    }
    done += piece.count;
  }
}

export function testFilesOf({ data }: Job): DataFiles {
  if (data.format === "random" || data.test === undefined)
    throw new UsageError("the job has no data.test, so name a file to test on");
  if (data.format === "reader" && !data.reader)
    throw new UsageError("data.test needs the job's reader, which is not saved: name the job with --reader");
  return resolveFiles(data.dir, data.test);
}

export function overflow(files: DataFiles, what: string): UsageError {
  return new UsageError(
    `${nameOf(files)}: ${what} is not finite; look for values far larger than those of the training data`,
  );
}
