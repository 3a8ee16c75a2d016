// Turns a job's files into its encoding and its training, validation and test datasets.

import { isDeepStrictEqual } from "node:util";
import type { Constraint } from "../../gradientmachine/index.js";
import { UsageError } from "../errors.js";
import { BadRows } from "./bad-rows.js";
import { Collector } from "./collector.js";
import { digestOf, HeldDataset, type Dataset } from "./dataset.js";
import type { DataOptions, Files } from "./formats/index.js";
import { holdOut, type HoldOut } from "./hold-out.js";
import type { Encoding } from "./inputs/index.js";
import type { Role } from "./inputs/input.js";
import { learnEncoding } from "./learn.js";
import { listFiles, nameOf, resolveFiles, type FileSet } from "./paths.js";
import { assumeEncoding, randomRows } from "./random.js";
import { RowEncoder, storesFor, walkEncoded, type DataSpec, type Selection } from "./read.js";
import { finishRows, SequenceStore } from "./store.js";
import { noRowsIn } from "./walk.js";

export interface LoadedData {
  encoding: Encoding;
  /** With `data.split: files`, this trainer's rows, of which there may be none. */
  train: Dataset;
  validation?: Dataset;
  test?: Dataset;
  /** Lines for the user, such as the value counts of a label. */
  notes: string[];
  /** The place and cause of each row that was skipped. */
  badRows: readonly string[];
  /** Equal in trainers that may work together: it stands for the training rows or, if they are split, the files' number. */
  digest: string;
  /** Lets go of all the datasets. */
  close(): Promise<void>;
}

export interface LoadOptions {
  seed: number;
  /** By default it is learned from the training data. */
  encoding?: Encoding;
  /** What the model demands of rows in an encoding. It may be asked about several. */
  constrain?: (encoding: Encoding) => readonly Constraint[];
  /** Which of several trainers this is, if each holds its own files. */
  part?: { readonly rank: number; readonly trainers: number };
}

type FileOptions = Exclude<DataOptions, { format: "random" }>;

export async function loadData(spec: DataSpec, options: LoadOptions): Promise<LoadedData> {
  const { data } = spec;
  if (data.format !== "random") return new Loader(spec, data, options).load();
  const { seed, encoding = assumeEncoding(spec), constrain } = options;
  const train = new HeldDataset(randomRows(spec, encoding, data.rows, seed, constrain?.(encoding) ?? []));
  return { encoding, train, notes: [], badRows: [], digest: digestOf(train), close: () => train.close() };
}

/** What the training files give. */
type Training = Pick<LoadedData, "encoding" | "train" | "validation" | "notes"> & { selection: Selection };

class Loader {
  readonly #badRows: BadRows;
  readonly #holdOut?: HoldOut;

  constructor(
    private readonly spec: DataSpec,
    private readonly data: FileOptions,
    private readonly options: LoadOptions,
  ) {
    this.#badRows = new BadRows(data.maxBadRows);
    if (typeof data.validation === "number") this.#holdOut = holdOut(data.validation, options.seed);
  }

  async load(): Promise<LoadedData> {
    const { data } = this;
    const list = (set: FileSet): Promise<Files[]> => listFiles(resolveFiles(data.dir, set));
    const files = await list(data.train);
    const validationFiles = data.validation && typeof data.validation !== "number" && (await list(data.validation));
    const testFiles = data.test && (await list(data.test));

    const training = await this.#readTraining(files);
    const { encoding, train, notes } = training;
    const validation = validationFiles
      ? await this.#read(validationFiles, "validation", training)
      : training.validation;
    const test = testFiles ? await this.#read(testFiles, "test", training) : undefined;
    const digest = this.options.part ? `${files.length} files` : digestOf(train);
    const close = async (): Promise<void> => {
      for (const dataset of [train, validation, test]) await dataset?.close();
    };
    return { encoding, train, validation, test, notes, badRows: this.#badRows.record, digest, close };
  }

  /** Some rows prove bad only as they are encoded. If the encoding is another without them, all is encoded again. */
  async #readTraining(files: readonly Files[]): Promise<Training> {
    if (this.options.encoding)
      return this.#encodeTraining(files, this.options.encoding, this.#constrain(this.options.encoding), false);
    const learn = (): ReturnType<typeof learnEncoding> => learnEncoding(this.spec, files, this.#badRows, this.#holdOut);
    for (let learned = await learn(); ;) {
      const { encoding, isFromAllRows } = learned;
      const known = this.#badRows.record.length;
      let constraints: readonly Constraint[] = [];
      let misfit: unknown;
      try {
        constraints = this.#constrain(encoding);
      } catch (error) {
        // The model may fit once a bad row, such as a second header, no longer adds a class.
        if (this.#badRows.limit === 0) throw error;
        misfit = error;
      }
      const training = await this.#encodeTraining(files, encoding, constraints, isFromAllRows);
      if (this.#badRows.record.length > known) learned = await learn();
      if (!isDeepStrictEqual(learned.encoding, encoding)) continue;
      if (misfit) throw misfit;
      return training;
    }
  }

  #constrain(encoding: Encoding): readonly Constraint[] {
    return this.options.constrain?.(encoding) ?? [];
  }

  async #encodeTraining(
    files: readonly Files[],
    encoding: Encoding,
    constraints: readonly Constraint[],
    isLearnedFromAllRows: boolean,
  ): Promise<Training> {
    const { spec } = this;
    const { rank, trainers } = this.options.part ?? { rank: 0, trainers: 1 };
    const isOwn = (file: number): boolean => file % trainers === rank;
    // Every trainer must come to the same encoding, validation rows and bad rows.
    const readsAll = trainers === 1 || isLearnedFromAllRows || this.#holdOut !== undefined || this.#badRows.limit > 0;
    const read = readsAll ? files : files.filter((_, file) => isOwn(file));

    const selection = { inputs: Object.keys(spec.inputs), constraints, badRows: this.#badRows };
    const [kept, heldOut] = [0, 1].map(() => ({
      encoder: new RowEncoder(spec, encoding, selection),
      collector: new Collector(nameOf(files)),
    }));
    const notes: string[] = [];
    for await (const stretch of walkEncoded(spec, encoding, read, selection, notes)) {
      const isHeldOut = this.#holdOut?.(stretch);
      for (const { rows } of kept.encoder.encode(
        stretch,
        isHeldOut ? stretch.rows.filter((row) => !isHeldOut(row)) : stretch.rows,
      ))
        if (!readsAll || isOwn(stretch.file)) await kept.collector.add(rows);
      for (const { rows } of heldOut.encoder.encode(stretch, isHeldOut ? stretch.rows.filter(isHeldOut) : []))
        await heldOut.collector.add(rows);
    }
    if (trainers === 1 && kept.collector.count === 0) throw noRowsIn(files, this.#badRows);
    if (this.#holdOut && heldOut.collector.count === 0)
      throw new UsageError(`data.validation: ${nameOf(files)} has too few rows for this fraction to hold any out`);
    notes.push(...kept.encoder.review(readsAll ? "train" : "part"), ...heldOut.encoder.review("validation"));
    const train = kept.collector.count > 0 ? await kept.collector.finish() : emptyDataset(spec, encoding);
    const validation = this.#holdOut && (await heldOut.collector.finish());
    return { encoding, train, validation, notes, selection };
  }

  async #read(files: readonly Files[], role: Role, { encoding, selection, notes }: Training): Promise<Dataset> {
    const encoder = new RowEncoder(this.spec, encoding, selection);
    const collector = new Collector(nameOf(files));
    for await (const stretch of walkEncoded(this.spec, encoding, files, selection, notes))
      for (const { rows } of encoder.encode(stretch, stretch.rows)) await collector.add(rows);
    if (collector.count === 0) throw noRowsIn(files, this.#badRows);
    notes.push(...encoder.review(role));
    return collector.finish();
  }
}

function emptyDataset(spec: DataSpec, encoding: Encoding): Dataset {
  const stores = storesFor(spec, encoding, Object.keys(spec.inputs));
  for (const store of Object.values(stores)) store.add(store instanceof SequenceStore ? store.width : store.rowSize);
  return new HeldDataset(finishRows(stores, 1), 0);
}
