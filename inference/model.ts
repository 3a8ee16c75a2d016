// A saved model, loaded on a device to test or to predict.

import { redactErrors, RunFolder, type RunMetadata } from "../checkpoint/index.js";
import type { Device } from "../compute/index.js";
import { BadRows, BatchBuffer, encodePrompts, nameOf, readRows, resolveFiles, tokenNamesOf } from "../data/index.js";
import type { FileSet } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { type GenerationOptions, GradientMachine, isSequence, Scorer, type Scores } from "../gradientmachine/index.js";
import { type Job, type Override, overrideFormat } from "../job/index.js";
import type { OptionNamer } from "./generate.js";
import { notFiniteError, type Prediction, Predictor } from "./predictor.js";
import { loadWeights, withSavedModel } from "./saved-model.js";

interface PredictOptions {
  readonly keep?: readonly string[];
  /** The layer whose output is wanted in place of the prediction. */
  readonly layer?: string;
  /** Changes to the job's `generate`. */
  readonly generate?: Partial<GenerationOptions>;
}

/** Large enough to keep a device busy, and never larger than the slices that the model was trained with. */
const MAX_BATCH = 256;

const asFlag: OptionNamer = (option) => `--${option.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`)}`;

export class Model {
  /** The names of the classes, for a model that gives each row a probability for each. */
  readonly classes?: readonly string[];
  /** The separator between the tokens of a generated text. */
  readonly separator: string;
  readonly #capacity: number;
  readonly #omissions: string[] = [];

  /** `module` is the job module that defines the model's custom code, which is not saved. `overrides` may change how files are read. */
  static load(path: string, device: Device, module?: string, overrides: readonly Override[] = []): Promise<Model> {
    return withSavedModel(path, module, async ({ metadata, tensors }, network) => {
      const job = overrideFormat(metadata.job, overrides);
      const machine = await GradientMachine.create(network, device);
      await loadWeights(machine, metadata.job, tensors);
      return new Model(new RunFolder(path), { ...metadata, job }, machine);
    });
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly metadata: RunMetadata<"model">,
    private readonly machine: GradientMachine,
  ) {
    const { inputs, train, cluster } = metadata.job;
    const [{ options, label }] = machine.network.objectives;
    const tokenNames = tokenNamesOf(inputs[options.label], metadata.encoding[options.label]);
    this.separator = tokenNames?.separator ?? " ";
    this.classes = isSequence(label) ? undefined : tokenNames?.names;
    this.#capacity = Math.min(MAX_BATCH, Math.ceil(train.batchSize / (cluster.slices ?? cluster.trainers)));
  }

  /** Scores the `given` files, or else the job's test data. `onSkip` gets the bad rows that the job allows. */
  async test(given?: FileSet, onSkip?: (fault: string) => void): Promise<Scores> {
    if (given) return this.#score(given, this.#omissions, onSkip);
    const files = await this.#testFiles();
    const faults: string[] = [];
    const omissions: string[] = [];
    const scores = await redactErrors(this.folder.path, files, () =>
      this.#score(files, omissions, (fault) => faults.push(fault)),
    );
    const advice = "name the file to see which";
    if (faults.length > 0) onSkip?.(`${faults.length} of the rows in ${nameOf(files)}; ${advice}`);
    if (omissions.length > 0) this.#omissions.push(`Some values in ${nameOf(files)} were ignored; ${advice}`);
    return scores;
  }

  async #score(files: FileSet, omissions: string[], onSkip?: (fault: string) => void): Promise<Scores> {
    const { job, encoding } = this.metadata;
    const badRows = new BadRows("maxBadRows" in job.data ? job.data.maxBadRows : 0);
    const { scoredInputs: inputs, constraints } = this.machine.network;
    const pieces = readRows(job, encoding, files, { inputs, constraints, badRows, omissions });
    const scores = await new Scorer(this.machine, this.#capacity).scoreAll(
      new BatchBuffer(this.#capacity).through(pieces),
    );
    for (const fault of badRows.record) onSkip?.(fault);
    if (!Number.isFinite(scores.cost)) throw notFiniteError(files, "the cost");
    return scores;
  }

  /** Paths in a model are never opened, so the test files come from the job in the run's folder. */
  async #testFiles(): Promise<FileSet> {
    const { data } = this.metadata.job;
    const resolved = await this.folder.resolvedJob();
    if (!resolved) throw new UsageError(`${this.folder.path} has only the model, so name a file to test on`);
    const reader = data.format === "reader" ? data.reader : undefined;
    return testFilesOf({ ...resolved, data: Object.assign(resolved.data, { reader }) });
  }

  /** For each column that a hash table has read since the last call, the share of its ids that have no row. */
  takeUnknown(): Record<string, number> | undefined {
    return this.machine.takeUnknown();
  }

  /** Notes on the values that were ignored in the files that have been read since the last call. */
  takeOmissions(): string[] {
    return this.#omissions.splice(0);
  }

  /** Creates a predictor of encoded rows, or of the output of `layer`. `nameOption` names the options in its errors. */
  predictor(layer: string | undefined, nameOption: OptionNamer): Predictor {
    return new Predictor(this.machine, this.metadata, this.#capacity, layer, nameOption);
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  predict(files: FileSet, { keep, layer, generate = {} }: PredictOptions = {}): AsyncIterable<Prediction[]> {
    const predictor = this.predictor(layer, asFlag);
    const { spec, encoding, selection } = predictor;
    const pieces = readRows(spec, encoding, files, { ...selection, keep, omissions: this.#omissions });
    return predictor.predictPieces(pieces, nameOf(files), predictor.settingsWith(generate));
  }

  /** Continues each of `prompts`, for a model that reads nothing but the text that it predicts. */
  continue(prompts: readonly string[], generate: Partial<GenerationOptions> = {}): AsyncIterable<Prediction[]> {
    const predictor = this.predictor(undefined, asFlag);
    if (!predictor.takesPrompts)
      throw new UsageError("a prompt needs a model that reads only the text that it predicts; give this one a file");
    const settings = predictor.settingsWith(generate);
    const rows = encodePrompts(predictor.spec, predictor.encoding, prompts, predictor.selection);
    return predictor.predictPieces([rows], "--prompt", settings);
  }
}

/** Loads a model for serving. `module` is the job module that defines the model's custom code, which is not saved. */
export async function loadPredictor(path: string, device: Device, module?: string, layer?: string): Promise<Predictor> {
  const predictor = (await Model.load(path, device, module)).predictor(layer, (option) => `"${option}"`);
  await predictor.warmUp();
  return predictor;
}

export function testFilesOf({ data }: Job): FileSet {
  if (data.format === "random" || data.test === undefined)
    throw new UsageError("the job has no data.test, so name a file to test on");
  if (data.format === "reader" && !data.reader)
    throw new UsageError("data.test needs the job's reader, which is not saved: name the job with --module");
  return resolveFiles(data.dir, data.test);
}
