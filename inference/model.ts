// A saved model, loaded on a device to test or to predict.

import { loadTensors, RunFolder, serveTables, shapeIn, withoutQuoting } from "../checkpoint/index.js";
import type { Facts, Saved } from "../checkpoint/index.js";
import type { Device } from "../compute/index.js";
import {
  BadRows,
  BatchBuffer,
  encodePrompts,
  nameOf,
  readRows,
  resolveFiles,
  sliceRows,
  spellingOf,
} from "../data/index.js";
import type { FileSet } from "../data/index.js";
import { refuseUrl, type TensorFile, UsageError } from "../files/index.js";
import { GradientMachine, isSequence, ModelError, scorer } from "../gradientmachine/index.js";
import type { GenerationOptions, Network, Scores } from "../gradientmachine/index.js";
import { checkFormulas, type Job, networkOf, type Override, withCodeIn, withReading } from "../job/index.js";
import type { OptionNamer } from "./generate.js";
import { type KeptRows, notFinite, type Prediction, Predictor } from "./predictor.js";

/** A path or pattern, for IDX a path for each input, or a list of either. */
export type DataFiles = FileSet;

export interface PredictOptions {
  readonly keep?: readonly string[];
  /** The layer whose output is wanted in place of the prediction. */
  readonly layer?: string;
  /** Changes to the job's `generate`. */
  readonly generate?: Partial<GenerationOptions>;
}

type Pieces = AsyncIterable<KeptRows> | Iterable<KeptRows>;

/** Large enough to keep a device busy, and never larger than the slices that the model was trained with. */
const MAX_BATCH = 256;

const asFlag: OptionNamer = (option) => `--${option.replace(/[A-Z]/, (capital) => `-${capital.toLowerCase()}`)}`;

export class Model {
  /** The names of the classes, for a model that gives each row a probability for each. */
  readonly classes?: readonly string[];
  /** What stands between the tokens of a generated text. */
  readonly separator: string;
  readonly #job: Job;
  readonly #capacity: number;
  readonly #omissions: string[] = [];

  /** `module` is a job that gives the model back its code. `overrides` may change how files are read. */
  static load(path: string, device: Device, module?: string, overrides: readonly Override[] = []): Promise<Model> {
    return withSavedModel(path, module, async ({ facts, tensors }, network) => {
      const job = withReading(facts.job, overrides);
      const machine = await GradientMachine.create(network, device);
      await loadModel(machine, facts.job, tensors);
      return new Model(new RunFolder(path), { ...facts, job }, machine);
    });
  }

  private constructor(
    private readonly folder: RunFolder,
    private readonly facts: Facts<"model">,
    private readonly machine: GradientMachine,
  ) {
    const { inputs, train, cluster } = (this.#job = facts.job);
    const [{ options, label }] = machine.network.objectives;
    const spelling = spellingOf(inputs[options.label], facts.encoding[options.label]);
    this.separator = spelling?.separator ?? " ";
    this.classes = isSequence(label) ? undefined : spelling?.names;
    this.#capacity = Math.min(MAX_BATCH, Math.ceil(train.batchSize / (cluster.slices ?? cluster.trainers)));
  }

  /** Scores `files`, which by default are the job's test data. `onSkip` hears of the bad rows that the job allows. */
  async test(given?: DataFiles, onSkip?: (fault: string) => void): Promise<Scores> {
    if (given) return this.#score(given, this.#omissions, onSkip);
    const files = await this.#testFiles();
    const faults: string[] = [];
    const omissions: string[] = [];
    const scores = await withoutQuoting(this.folder.path, files, () =>
      this.#score(files, omissions, (fault) => faults.push(fault)),
    );
    const advice = "name the file to see which";
    if (faults.length > 0) onSkip?.(`${faults.length} of the rows in ${nameOf(files)}; ${advice}`);
    if (omissions.length > 0) this.#omissions.push(`Some values in ${nameOf(files)} were ignored; ${advice}`);
    return scores;
  }

  async #score(files: DataFiles, omissions: string[], onSkip?: (fault: string) => void): Promise<Scores> {
    const { data } = this.#job;
    const badRows = new BadRows("maxBadRows" in data ? data.maxBadRows : 0);
    const { scoredInputs: inputs, constraints } = this.machine.network;
    const pieces = readRows(this.#job, this.facts.encoding, files, {
      inputs,
      constraints,
      badRows,
      omissions,
    });
    const scores = await scorer(this.machine, this.#capacity)(new BatchBuffer(this.#capacity).through(pieces));
    for (const fault of badRows.record) onSkip?.(fault);
    if (!Number.isFinite(scores.cost)) throw overflow(files, "the cost");
    return scores;
  }

  /** A model names no file that is then opened, so only the job in its folder can. */
  async #testFiles(): Promise<DataFiles> {
    const { data } = this.#job;
    const resolved = await this.folder.resolvedJob();
    if (!resolved) throw new UsageError(`${this.folder.path} has only the model, so name a file to test on`);
    const reader = data.format === "reader" ? data.reader : undefined;
    return testFilesOf({ ...resolved, data: Object.assign(resolved.data, { reader }) });
  }

  /** For each column that a hash table has read since the last call, the share of its ids that have no row. */
  takeUnknown(): Record<string, number> | undefined {
    return this.machine.takeUnknown();
  }

  /** Lines for the user on what was ignored in the files that have been read since the last call. */
  takeOmissions(): string[] {
    return this.#omissions.splice(0);
  }

  /** What predicts encoded rows, or gives the output of `layer`. Its errors call options what `nameOption` does. */
  predictor(layer: string | undefined, nameOption: OptionNamer): Predictor {
    return new Predictor(this.machine, this.facts, this.#capacity, layer, nameOption);
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  predict(files: DataFiles, { keep, layer, generate = {} }: PredictOptions = {}): AsyncIterable<Prediction[]> {
    const predictor = this.predictor(layer, asFlag);
    const { spec, encoding, selection } = predictor;
    const pieces = readRows(spec, encoding, files, { ...selection, keep, omissions: this.#omissions });
    return inBatches(predictor, pieces, nameOf(files), predictor.settingsWith(generate));
  }

  /** What follows each of `prompts`, for a model that reads nothing but the text that it predicts. */
  continue(prompts: readonly string[], generate: Partial<GenerationOptions> = {}): AsyncIterable<Prediction[]> {
    const predictor = this.predictor(undefined, asFlag);
    if (!predictor.takesPrompts)
      throw new UsageError("a prompt needs a model that reads only the text that it predicts; give this one a file");
    const settings = predictor.settingsWith(generate);
    const rows = encodePrompts(predictor.spec, predictor.encoding, prompts, predictor.selection);
    return inBatches(predictor, [rows], "--prompt", settings);
  }
}

/** Keeps the model of the run at `path` open for `use`. `module` is a job that gives the model back its code. */
export async function withSavedModel<T>(
  path: string,
  module: string | undefined,
  use: (saved: Saved<"model">, network: Network) => Promise<T>,
): Promise<T> {
  refuseUrl(path);
  const folder = new RunFolder(path);
  const { facts, tensors } = await folder.openModel();
  try {
    const saved = { facts: { ...facts, job: await withCodeIn(module, facts.job) }, tensors };
    return await use(saved, completeNetworkOf(folder, saved));
  } finally {
    await tensors.close();
  }
}

/** The network of a saved model, which must hold all its tensors. */
function completeNetworkOf(folder: RunFolder, { facts, tensors }: Saved<"model">): Network {
  const network = savedNetworkOf(folder.fileOf("model"), facts);
  checkFormulas(facts.formulas, network);
  const missing = [...network.parameters, ...network.statistics, ...network.tables].find(
    (spec) => tensors.tensors.get(spec.name)?.shape.join() !== shapeIn(tensors, spec).join(),
  );
  if (missing) throw new UsageError(`${folder.fileOf("model")}: lacks ${missing.name}`);
  return network;
}

function savedNetworkOf(file: string, { job, encoding }: Facts<"model">): Network {
  try {
    return networkOf(job, encoding);
  } catch (cause) {
    if (cause instanceof UsageError) throw cause;
    const place = cause instanceof ModelError ? `${cause.path.join(".")}: ` : "";
    throw new UsageError(`${file}: its model cannot be built: ${place}${(cause as Error).message}`, { cause });
  }
}

export async function loadModel(machine: GradientMachine, job: Job, tensors: TensorFile): Promise<void> {
  const { parameters, statistics } = machine.network;
  const source = { tensors, seed: 0 };
  await loadTensors(machine, [...parameters, ...statistics], source);
  await serveTables(machine, job, source);
}

async function* inBatches(
  predictor: Predictor,
  pieces: Pieces,
  source: string,
  settings: GenerationOptions,
): AsyncGenerator<Prediction[]> {
  let first = 0;
  for await (const piece of pieces) {
    for (let start = 0; start < piece.count; start += predictor.capacity) {
      const end = Math.min(start + predictor.capacity, piece.count);
      const rows = {
        ...sliceRows(piece, start, end),
        kept: piece.kept?.slice(start, end),
        unknown: piece.unknown?.slice(start, end),
      };
      // A last, short batch uses what is already compiled.
      yield await predictor.run(rows, { source, first, room: first + rows.count }, settings);
      first += rows.count;
    }
  }
}

export function testFilesOf({ data }: Job): DataFiles {
  if (data.format === "random" || data.test === undefined)
    throw new UsageError("the job has no data.test, so name a file to test on");
  if (data.format === "reader" && !data.reader)
    throw new UsageError("data.test needs the job's reader, which is not saved: name the job with --module");
  return resolveFiles(data.dir, data.test);
}

export function overflow(files: DataFiles, what: string): UsageError {
  return notFinite(nameOf(files), what);
}
