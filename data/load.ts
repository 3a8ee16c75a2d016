// Turns a job's files into its encoding and its training, validation and test datasets.

import { UsageError } from "../files/index.js";
import type { Constraint } from "../gradientmachine/index.js";
import { formatBytes } from "../util/index.js";
import { BadRows } from "./bad-rows.js";
import { ColumnMarks } from "./column-marks.js";
import { DatasetBuilder, scoringBudget, type StorageBudget } from "./datasets/builder.js";
import { type Dataset, digestOf, MemoryDataset } from "./datasets/dataset.js";
import { Scratch } from "./datasets/scratch.js";
import { StreamedDataset } from "./datasets/streamed.js";
import { RowEncoder, transformContext } from "./encode.js";
import type { FileOptions, Files, ReadOptions } from "./formats/index.js";
import { isHoldOut, isStream, windowOf } from "./formats/fields.js";
import { type HoldOut, holdOut, holdOutLast, rowSpanOf } from "./hold-out.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { type DataRole, roleNames } from "./inputs/input.js";
import { checkRereadable, type FileSet, listFiles, resolveFiles } from "./io/paths.js";
import { readJoins, withJoins } from "./joins.js";
import { assumeEncoding, randomRows } from "./random.js";
import { noRowsIn, type OnRead, readInputs } from "./read.js";
import type { DataSpec, FileSpec, InputUses } from "./spec.js";
import { peekFirstRows } from "./stream/index.js";
import { type FileShard, ownsFile, readTraining } from "./training.js";

export interface LoadedData {
  encoding: Encoding;
  /** With `data.split: files`, this trainer's rows, of which there may be none. */
  train: Dataset;
  validation?: Dataset;
  test?: Dataset;
  /** Lines for the user, such as the value counts of a label. */
  notes: string[];
  /** For each input of keys, and each of its columns: the training ids that cannot be read back from their keys. */
  ids: Record<string, string[][]>;
  /** The location and cause of each row that was skipped. */
  badRows: readonly string[];
  /** Identifies the training rows or, if they are split, the number of files. A job's trainers must agree in it. */
  digest: string;
  /** Absent for random data. */
  scratch?: Scratch;
  /** Closes all the datasets, and the scratch file. */
  close(): Promise<void>;
}

export interface LoadOptions {
  seed: number;
  /** By default an encoding is fitted to the training data. */
  encoding?: Encoding;
  /** By default every input is a label, and none shares a table. */
  uses?: InputUses;
  /** How many rows apart a validation row is kept from the training ones. By default, so many that they share nothing. */
  rowSpan?: number;
  /** What the model demands of rows in an encoding. Several encodings may be tried. */
  constrain?: (encoding: Encoding) => readonly Constraint[];
  /** By default, all the training files are this process's. */
  shard?: FileShard;
  onRead?: OnRead;
}

export async function loadData(job: DataSpec, options: LoadOptions): Promise<LoadedData> {
  const spec = options.encoding ? job : await withReferencedFiles(job);
  const { data } = spec;
  if (data.format === "random") {
    const { seed, encoding = assumeEncoding(spec), constrain } = options;
    const train = new MemoryDataset(randomRows(spec, encoding, data, seed, constrain?.(encoding) ?? []));
    return withClose({ encoding, train, notes: [], ids: {}, badRows: [], digest: digestOf(train) });
  }
  const budget = { memoryBytes: data.memoryMiB * 2 ** 20, scratch: new Scratch(data.scratch) };
  try {
    return await (isStream(data) ? loadStreamStart : loadFiles)({ ...spec, data }, options, budget);
  } catch (error) {
    await budget.scratch.close();
    throw error;
  }
}

async function withReferencedFiles({ data, inputs }: DataSpec): Promise<DataSpec> {
  const whole = { ...inputs };
  for (const [name, options] of Object.entries(inputs))
    whole[name] = (await typeOf(options).loadReferencedFiles?.(options, data)) ?? options;
  return { data, inputs: whole };
}

export function withClose(data: Omit<LoadedData, "close">): LoadedData {
  const close = async (): Promise<void> => {
    for (const part of [data.train, data.validation, data.test, data.scratch]) await part?.close();
  };
  return { ...data, close };
}

async function chooseHeldOut(
  data: FileOptions & ReadOptions,
  files: readonly Files[],
  seed: number,
  rowSpan: number,
): Promise<HoldOut | undefined> {
  const { validation } = data;
  if (!isHoldOut(validation)) return undefined;
  if (typeof validation !== "number") return holdOutLast(validation, files, data);
  if (!windowOf(data)) return holdOut(validation, seed, rowSpan);
  throw new UsageError(
    `data.validation: windows that are held out at random overlap the training ones; write { last: ${validation} }`,
  );
}

/** The rows of a stream's start that are kept, for tools that need some. */
const SAMPLE_ROWS = 4096;

/** A stream's `train` is only a sample, or a blank row if its encoding is known. Its bad rows are counted as they are taken. */
async function loadStreamStart(spec: FileSpec, options: LoadOptions, budget: StorageBudget): Promise<LoadedData> {
  const inputs = Object.keys(spec.inputs);
  const pretrained = options.uses?.pretrained ?? {};
  const isPretrained = inputs.every((name) => Object.hasOwn(pretrained, name));
  const first = options.encoding ? { data: spec.data, files: [] } : await peekFirstRows(spec.data, isPretrained);
  let firstError: unknown;
  for (let { files } = first; ; await budget.scratch.close()) {
    const known =
      files.length === 0 &&
      (options.encoding ?? Object.fromEntries(inputs.map((name) => [name, pretrained[name].encoding])));
    try {
      const loaded = await loadFiles(spec, { ...options, encoding: known || undefined }, budget, {
        data: first.data,
        files,
      });
      return { ...loaded, ids: {}, badRows: [], digest: "stream" };
    } catch (error) {
      // A file that cannot be read is set aside when its turn comes.
      const others = files.filter((file) => !(error instanceof UsageError && error.message.startsWith(file)));
      const isAllowed =
        first.files.length - others.length <= spec.data.maxBadRows && (others.length > 0 || isPretrained);
      firstError ??= error;
      if (others.length === files.length || !isAllowed) throw firstError;
      files = others;
    }
  }
}

/** `start` stands in for the training files of a stream. */
async function loadFiles(
  spec: FileSpec,
  options: LoadOptions,
  budget: StorageBudget,
  start?: { data: FileOptions; files: Files[] },
): Promise<LoadedData> {
  const { data } = spec;
  const { seed, encoding: given, constrain = () => [], shard = { rank: 0, trainers: 1 }, onRead } = options;
  const { uses = { labels: Object.keys(spec.inputs), tables: [] }, rowSpan = rowSpanOf(data) } = options;
  const list = (set: FileSet = []): Promise<Files[]> => listFiles(resolveFiles(data.dir, set));
  const files = start?.files ?? (await list(data.train));
  const validationFiles = isHoldOut(data.validation) ? [] : await list(data.validation);
  const testFiles = await list(data.test);
  checkRereadable([...files.filter((_, file) => !start && ownsFile(shard, file)), ...validationFiles, ...testFiles]);

  const badRows = new BadRows(data.maxBadRows);
  const inputs = Object.keys(spec.inputs);
  // A resumed run reads the files again, so that a change in them shows in the digest of its rows.
  const joins = start && given ? [] : await readJoins(spec);
  const heldOut = await chooseHeldOut({ ...data, joins }, files, seed, rowSpan);
  const pretrained = Object.entries(uses.pretrained ?? {}).map(([name, { encoding }]) => [name, encoding] as const);
  const marks = new ColumnMarks(spec, given ?? Object.fromEntries(pretrained), !given);
  const context = {
    spec: { ...spec, data: start?.data ?? data },
    enoughRows: start && SAMPLE_ROWS,
    inputs,
    uses,
    files,
    shard,
    joins,
    holdOut: heldOut,
    badRows,
    marks,
    budget,
    constrain,
    onRead,
  };
  const training = await readTraining(context, given);
  const { constraints, train, notes, ids } = training;
  const encoding = given ?? withJoins(training.encoding, joins);

  async function read(some: readonly Files[], role: DataRole): Promise<Dataset> {
    const selection = { inputs, constraints, histories: uses.histories?.scored, badRows, onRead };
    const later = { ...transformContext(spec, encoding, selection), notes };
    const encoder = new RowEncoder(later);
    const builder = new DatasetBuilder(scoringBudget(budget));
    for await (const bound of readInputs(some, later))
      for (const rows of encoder.encode(bound)) await builder.add(rows);
    if (builder.count === 0) throw noRowsIn(some, badRows);
    notes.push(...encoder.report(role));
    return builder.finish();
  }
  const validation = validationFiles.length > 0 ? await read(validationFiles, "validation") : training.validation;
  const test = testFiles.length > 0 ? await read(testFiles, "test") : undefined;

  const { scratch } = budget;
  for (const [role, dataset] of Object.entries({ train, validation, test })) {
    if (!(dataset instanceof StreamedDataset)) continue;
    const size = formatBytes(dataset.index.bytes);
    notes.push(`The ${roleNames[role as DataRole]} streams from ${size} of scratch space in ${scratch.folder}`);
  }
  const digest = shard.trainers > 1 ? `${files.length} files` : digestOf(train);
  return withClose({ encoding, train, validation, test, notes, ids, badRows: badRows.record, digest, scratch });
}
