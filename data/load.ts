// Turns a job's files into its encoding and its training, validation and test datasets.

import type { Constraint } from "../gradientmachine/index.js";
import { BadRows } from "./bad-rows.js";
import { Collector, forScoring, type Space } from "./collector.js";
import { type Dataset, digestOf, HeldDataset } from "./dataset.js";
import type { DataOptions, Files } from "./formats/index.js";
import { holdOut, rowSpanOf } from "./hold-out.js";
import { type Encoding, typeOf } from "./inputs/index.js";
import { type Role, roleNames } from "./inputs/input.js";
import { checkRereadable, type FileSet, listFiles, resolveFiles } from "./paths.js";
import { assumeEncoding, randomRows } from "./random.js";
import { laterReading, RowEncoder, walkEncoded } from "./read.js";
import { inMiB, Scratch } from "./scratch.js";
import type { DataSpec, InputUses } from "./spec.js";
import { StreamedDataset } from "./streamed.js";
import { isOwn, type Part, readTraining } from "./training.js";
import { noRowsIn, type OnRead } from "./walk.js";

export interface LoadedData {
  encoding: Encoding;
  /** With `data.split: files`, this trainer's rows, of which there may be none. */
  train: Dataset;
  validation?: Dataset;
  test?: Dataset;
  /** Lines for the user, such as the value counts of a label. */
  notes: string[];
  /** For each input of keys, and each of its columns: the training data's ids that their keys do not spell. */
  ids: Record<string, string[][]>;
  /** The place and cause of each row that was skipped. */
  badRows: readonly string[];
  /** Equal in trainers that may work together: it stands for the training rows or, if they are split, the files' number. */
  digest: string;
  /** Absent for random data. */
  scratch?: Scratch;
  /** Lets go of all the datasets, and of the scratch file. */
  close(): Promise<void>;
}

export interface LoadOptions {
  seed: number;
  /** By default it is learned from the training data. */
  encoding?: Encoding;
  /** By default every input is a label, and none shares a table. */
  uses?: InputUses;
  /** How many rows apart a validation row is kept from the training ones. By default, so many that they share nothing. */
  rowSpan?: number;
  /** What the model demands of rows in an encoding. It may be asked about several. */
  constrain?: (encoding: Encoding) => readonly Constraint[];
  /** By default, all the training files are this process's. */
  part?: Part;
  onRead?: OnRead;
}

export async function loadData(job: DataSpec, options: LoadOptions): Promise<LoadedData> {
  const spec = options.encoding ? job : await completed(job);
  const { data } = spec;
  if (data.format === "random") {
    const { seed, encoding = assumeEncoding(spec), constrain } = options;
    const train = new HeldDataset(randomRows(spec, encoding, data.rows, seed, constrain?.(encoding) ?? []));
    return withClose({ encoding, train, notes: [], ids: {}, badRows: [], digest: digestOf(train) });
  }
  const space = { memoryBytes: data.memoryMiB * 2 ** 20, scratch: new Scratch(data.scratch) };
  try {
    return await loadFiles({ ...spec, data }, options, space);
  } catch (error) {
    await space.scratch.close();
    throw error;
  }
}

async function completed({ data, inputs }: DataSpec): Promise<DataSpec> {
  const whole = { ...inputs };
  for (const [name, options] of Object.entries(inputs))
    whole[name] = (await typeOf(options).complete?.(options, data)) ?? options;
  return { data, inputs: whole };
}

export function withClose(data: Omit<LoadedData, "close">): LoadedData {
  const close = async (): Promise<void> => {
    for (const part of [data.train, data.validation, data.test, data.scratch]) await part?.close();
  };
  return { ...data, close };
}

async function loadFiles(
  spec: DataSpec & { data: Exclude<DataOptions, { format: "random" }> },
  options: LoadOptions,
  space: Space,
): Promise<LoadedData> {
  const { data } = spec;
  const { seed, encoding: given, constrain = () => [], part = { rank: 0, trainers: 1 }, onRead } = options;
  const { uses = { labels: Object.keys(spec.inputs), tables: [] }, rowSpan = rowSpanOf(data) } = options;
  const list = (set: FileSet = []): Promise<Files[]> => listFiles(resolveFiles(data.dir, set));
  const files = await list(data.train);
  const validationFiles = typeof data.validation === "number" ? [] : await list(data.validation);
  const testFiles = await list(data.test);
  checkRereadable([...files.filter((_, file) => isOwn(part, file)), ...validationFiles, ...testFiles]);

  const badRows = new BadRows(data.maxBadRows);
  const fraction = typeof data.validation === "number" ? holdOut(data.validation, seed, rowSpan) : undefined;
  const training = await readTraining(
    { spec, uses, files, part, holdOut: fraction, badRows, space, constrain, onRead },
    given,
  );
  const { encoding, constraints, train, notes } = training;

  const selection = { inputs: Object.keys(spec.inputs), constraints, badRows, onRead };
  async function read(some: readonly Files[], role: Role): Promise<Dataset> {
    const reading = laterReading(spec, encoding, selection);
    const encoder = new RowEncoder(spec, encoding, reading);
    const collector = new Collector(forScoring(space));
    for await (const stretch of walkEncoded(spec, encoding, some, reading, notes))
      for (const { rows } of encoder.encode(stretch, stretch.rows)) await collector.add(rows);
    if (collector.count === 0) throw noRowsIn(some, badRows);
    notes.push(...encoder.review(role));
    return collector.finish();
  }
  const validation = validationFiles.length > 0 ? await read(validationFiles, "validation") : training.validation;
  const test = testFiles.length > 0 ? await read(testFiles, "test") : undefined;

  for (const [role, dataset] of Object.entries({ train, validation, test })) {
    if (!(dataset instanceof StreamedDataset)) continue;
    const size = inMiB(dataset.index.bytes);
    notes.push(`The ${roleNames[role as Role]} streams from ${size} of scratch space in ${space.scratch.folder}`);
  }
  const digest = part.trainers > 1 ? `${files.length} files` : digestOf(train);
  return withClose({
    encoding,
    train,
    validation,
    test,
    notes,
    ids: training.ids,
    badRows: badRows.record,
    digest,
    scratch: space.scratch,
  });
}
