// A saved model, loaded on a device to test or to predict.

import { MAX_EAGER_BYTES, redactErrors, RunFolder } from "../checkpoint/index.js";
import type { ModelOptions, RunMetadata, SavedFile } from "../checkpoint/index.js";
import type { Device } from "../compute/index.js";
import {
  BadRows,
  BatchBuffer,
  encodePrompts,
  isHoldOut,
  MEMORY_ROWS_PREFIX,
  nameOf,
  readRows,
  resolveFiles,
  tokenNamesOf,
  windowOf,
} from "../data/index.js";
import type { FileSet, Rows } from "../data/index.js";
import { UsageError } from "../files/index.js";
import {
  type Batch,
  createMachineIfFits,
  type GenerationOptions,
  type GradientMachine,
  type Network,
  Scorer,
  type Scores,
  type ScoringContext,
} from "../gradientmachine/index.js";
import { type Job, type Override, overrideFormat } from "../job/index.js";
import { plural } from "../util/index.js";
import { Follower, fileIdentityOf } from "./follower.js";
import type { TableServers } from "./cached-tables.js";
import type { OptionNamer } from "./generate.js";
import { type Importance, permutationImportance, sampleRows } from "./importance.js";
import type { Prediction } from "./prediction.js";
import { notFiniteError, Predictor, type SettingChanges } from "./predictor.js";
import { readCandidates, readSeen } from "./retrieval/files.js";
import { Retriever } from "./retrieval/retriever.js";
import { inWholeGroups, RetrievalScoring, scoringCapacity } from "./retrieval/scoring.js";
import { loadWeights, withSavedModel } from "./saved-model.js";

/** For a retrieval model: the items to choose from, and a log of what users have had. */
interface SearchFiles {
  readonly candidates?: FileSet;
  readonly seen?: FileSet;
}

interface PredictorOptions extends SearchFiles {
  /** The layer whose output is wanted in place of the prediction. */
  readonly layer?: string;
  /** Whether to add each row's cost. */
  readonly cost?: boolean;
}

interface PredictOptions extends PredictorOptions, SettingChanges {
  readonly keep?: readonly string[];
}

interface TestOptions extends SearchFiles {
  /** Gets the bad rows that the job allows. */
  readonly onSkip?: (fault: string) => void;
  /** If this is given, it gets each column's permutation importance. */
  readonly onImportance?: (columns: Importance[]) => void;
}

interface LoadOptions extends ModelOptions {
  /** The job module that defines the model's custom code, which is not saved. */
  readonly module?: string;
  /** They may change how files are read. */
  readonly overrides?: readonly Override[];
  readonly servers?: TableServers;
}

/** Large enough to keep a device busy, and never larger than the slices that the model was trained with. */
const MAX_BATCH = 256;

const asFlag: OptionNamer = (option) => `--${option.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`)}`;

export class Model {
  /** For each head, the names of its classes or tokens, if it has any. */
  readonly classes: readonly (readonly string[] | undefined)[];
  /** Whether its only head predicts a mask. */
  readonly predictsMasks: boolean;
  /** For a model of windows, the columns that tell which series and time a prediction is for. */
  readonly windowColumns: readonly string[];
  /** The separator between the tokens of a generated text. */
  readonly separator: string;
  readonly #capacity: number;
  readonly #omissions: string[] = [];

  static async load(path: string, device: Device, options: LoadOptions = {}): Promise<Model> {
    const folder = new RunFolder(path);
    const base = await fileIdentityOf(folder.pathOf("model"));
    async function load({ metadata, tensors }: SavedFile<"model">, network: Network): Promise<Model> {
      const job = overrideFormat(metadata.job, options.overrides ?? []);
      const machine = await createMachineIfFits(network, device);
      const tables = await loadWeights(machine, metadata.job, tensors, options.servers);
      // The tensors of a model with deltas hold their rows.
      const shapes = new Map(Array.from(tensors.tensors, ([name, { dtype, shape }]) => [name, { dtype, shape }]));
      const follower = new Follower(folder, machine, tables, shapes, metadata.publication, base);
      return new Model(folder, { ...metadata, job }, machine, follower);
    }
    return withSavedModel(path, options.module, load, { maxEagerBytes: MAX_EAGER_BYTES, ...options });
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly metadata: RunMetadata<"model">,
    private readonly machine: GradientMachine,
    readonly follower: Follower,
  ) {
    const { inputs, train, cluster } = metadata.job;
    const names = machine.network.heads.map(({ labelName }) =>
      tokenNamesOf(inputs[labelName], metadata.encoding[labelName]),
    );
    const window = windowOf(metadata.job.data);
    this.windowColumns = [window?.series ?? [], window?.by ?? []].flat().map(String);
    this.separator = names[0]?.separator ?? " ";
    this.predictsMasks = machine.network.heads.length === 1 && machine.network.heads[0].mask !== undefined;
    this.classes = names.map((one) => one?.names);
    this.#capacity = Math.min(MAX_BATCH, Math.ceil(train.batchSize / (cluster.slices ?? cluster.trainers)));
  }

  /** Scores the `given` files, or else the job's test data. */
  async test(given?: FileSet, options: TestOptions = {}): Promise<Scores> {
    const { batchSize, accumulate } = this.metadata.job.train;
    const capacity = scoringCapacity(this.machine.network, batchSize * accumulate, this.#capacity);
    const context = await this.#scoringContext(options, capacity);
    if (given) return this.#score(given, this.#omissions, capacity, context, options);
    const files = testFilesOf(await this.#resolvedJob("name a file to test on"));
    refuseMemoryRows(files, "name a file to test on");
    const faults: string[] = [];
    const omissions: string[] = [];
    const scores = await redactErrors(this.folder.path, files, () =>
      this.#score(files, omissions, capacity, context, { ...options, onSkip: (fault) => faults.push(fault) }),
    );
    const advice = "name the file to see which";
    if (faults.length > 0) options.onSkip?.(`${faults.length} of the rows in ${nameOf(files)}; ${advice}`);
    if (omissions.length > 0) this.#omissions.push(`Some values in ${nameOf(files)} were ignored; ${advice}`);
    return scores;
  }

  async #score(
    files: FileSet,
    omissions: string[],
    capacity: number,
    context: ScoringContext,
    options: TestOptions,
  ): Promise<Scores> {
    const { job, encoding } = this.metadata;
    const badRows = this.#allowedBadRows();
    const scorer = new Scorer(this.machine, capacity);
    const buffer = new BatchBuffer(capacity);
    const pieces = inWholeGroups(this.machine.network, this.#readScored(files, badRows, omissions), capacity);
    const scores = await scorer.scoreAll(buffer.through(pieces), context);
    for (const fault of badRows.record) options.onSkip?.(fault);
    if (scores.cost === null) throw new UsageError(`${nameOf(files)}: no row has a label to be scored on`);
    if (!Number.isFinite(scores.cost)) throw notFiniteError(files, "the cost");
    if (!options.onImportance) return scores;

    const rows = await sampleRows(this.#readScored(files));
    const plainBuffer = new BatchBuffer(capacity);
    function* batchesOf(shuffled: Rows): Generator<Batch> {
      const plain = plainBuffer.inOrder(rows);
      for (const batch of buffer.inOrder(shuffled))
        yield { ...batch, unshuffled: (plain.next().value as Batch).values };
    }
    const score = (shuffled: Rows): Promise<Scores> => scorer.scoreAll(batchesOf(shuffled), context);
    const { machine } = this;
    options.onImportance(
      await machine.withoutCountingUnknown(() => permutationImportance(job, encoding, machine.network, rows, score)),
    );
    return scores;
  }

  #allowedBadRows(): BadRows {
    return BadRows.allowedBy(this.metadata.job.data);
  }

  #readScored(files: FileSet, badRows = this.#allowedBadRows(), omissions?: string[]): AsyncIterable<Rows> {
    const { scoredInputs: inputs, constraints, retrieval } = this.machine.network;
    const selection = { inputs, constraints, histories: retrieval?.histories, badRows, omissions };
    return readRows(this.metadata.job, this.metadata.encoding, files, selection);
  }

  /** A retrieval model's log is by default the job's training and validation files. */
  async #scoringContext({ candidates, seen }: SearchFiles, capacity: number): Promise<ScoringContext> {
    const { machine, metadata } = this;
    if (!machine.network.retrieval) {
      if (candidates ?? seen) throw needsRetrieval(asFlag(candidates ? "candidates" : "seen"));
      return {};
    }
    const given = candidates && (await readCandidates(metadata, machine.network, candidates)).catalogue;
    const read = (files: FileSet): Promise<RetrievalScoring> =>
      RetrievalScoring.read(machine, [this.#readScored(files)], capacity, given || undefined);
    if (seen) return (await read(seen)).prepare();
    const { data } = await this.#resolvedJob("name its training data with --seen");
    if (data.format === "random")
      throw new UsageError("the model was trained on random data, so name a log with --seen");
    const files = [data.train, isHoldOut(data.validation) ? [] : (data.validation ?? [])].flatMap((set) =>
      resolveFiles(data.dir, set),
    );
    refuseMemoryRows(files, "name its training data with --seen");
    return (await redactErrors(this.folder.path, files, () => read(files), "--seen FILE")).prepare();
  }

  /** Paths in a model are never opened, so files come from the job in the run's folder. */
  async #resolvedJob(advice: string): Promise<Job> {
    const { data } = this.metadata.job;
    const resolved = await this.folder.resolvedJob();
    if (!resolved) throw new UsageError(`${this.folder.path} has only the model, so ${advice}`);
    const reader = data.format === "reader" ? data.reader : undefined;
    return { ...resolved, data: Object.assign(resolved.data, { reader }) };
  }

  /** For each column that a hash table has read since the last call, the share of its ids that have no row. */
  takeUnknown(): Record<string, number> | undefined {
    return this.machine.takeUnknown();
  }

  /** Notes on the values that were ignored in the files that have been read since the last call. */
  takeOmissions(): string[] {
    return this.#omissions.splice(0);
  }

  /** Creates a predictor of encoded rows. `nameOption` names the options in its errors. */
  async predictor({ layer, cost, candidates, seen }: PredictorOptions, nameOption: OptionNamer): Promise<Predictor> {
    const { machine, metadata } = this;
    const { network } = machine;
    if (seen && !candidates) throw new UsageError(`${nameOption("seen")} needs ${nameOption("candidates")}`);
    if (!candidates) return new Predictor(machine, metadata, this.#capacity, { layer, cost }, nameOption);
    if (!network.retrieval) throw needsRetrieval(nameOption("candidates"));
    if (layer !== undefined)
      throw new UsageError(`expected ${nameOption("layer")} or ${nameOption("candidates")}, not both`);
    const { catalogue, ids } = await readCandidates(metadata, network, candidates);
    const log = await readSeen(metadata, network, seen);
    const retriever = new Retriever(machine, catalogue, log);
    const unknown = await retriever.embed();
    if (unknown > 0)
      this.#omissions.push(
        `${nameOf(candidates)}: training never saw ${unknown} of the ${plural(ids.length, "candidate")}`,
      );
    if (seen && !log.overlaps(catalogue))
      this.#omissions.push(`${nameOf(seen)}: none of its items is a candidate; are their ids written alike?`);
    const search = { retriever, ids, readsUser: seen !== undefined };
    return new Predictor(machine, metadata, this.#capacity, { cost, search }, nameOption);
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  async *predict(files: FileSet, options: PredictOptions = {}): AsyncIterable<Prediction[]> {
    const predictor = await this.predictor(options, asFlag);
    const { spec, encoding, selection } = predictor;
    const pieces = readRows(spec, encoding, files, { ...selection, keep: options.keep, omissions: this.#omissions });
    yield* predictor.predictPieces(pieces, nameOf(files), predictor.settingsWith(options));
  }

  /** Continues each of `prompts`, for a model that reads nothing but the text that it predicts. */
  async *continue(prompts: readonly string[], generate: Partial<GenerationOptions> = {}): AsyncIterable<Prediction[]> {
    const predictor = await this.predictor({}, asFlag);
    if (!predictor.takesPrompts)
      throw new UsageError("a prompt needs a model that reads only the text that it predicts; give this one a file");
    const settings = predictor.settingsWith({ generate });
    const rows = encodePrompts(predictor.spec, predictor.encoding, prompts, predictor.selection);
    yield* predictor.predictPieces([rows], "--prompt", settings);
  }
}

function refuseMemoryRows(files: FileSet, advice: string): void {
  if (JSON.stringify(files).includes(MEMORY_ROWS_PREFIX))
    throw new UsageError(`the run's rows came from a program's memory, so ${advice}`);
}

const needsRetrieval = (option: string): UsageError =>
  new UsageError(`${option} needs a model whose cost is inBatchSoftmax`);

/** Loads a model for serving. */
export async function loadPredictor(
  path: string,
  device: Device,
  options: LoadOptions & PredictorOptions,
): Promise<{ predictor: Predictor; follower: Follower }> {
  const model = await Model.load(path, device, options);
  const predictor = await model.predictor(options, (option) => `"${option}"`);
  await predictor.warmUp();
  return { predictor, follower: model.follower };
}

export function testFilesOf({ data }: Job): FileSet {
  if (data.format === "random" || data.test === undefined)
    throw new UsageError("the job has no data.test, so name a file to test on");
  if (data.format === "reader" && !data.reader)
    throw new UsageError("data.test needs the job's reader, which is not saved: name the job with --module");
  return resolveFiles(data.dir, data.test);
}
