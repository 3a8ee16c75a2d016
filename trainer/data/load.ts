// Turns a job's files into its encoding and its training, validation and test datasets.

import { isDeepStrictEqual } from "node:util";
import type { Constraint } from "../../gradientmachine/index.js";
import { UsageError } from "../errors.js";
import { BadRows } from "./bad-rows.js";
import { Collector, type Space } from "./collector.js";
import { digestOf, HeldDataset, type Dataset } from "./dataset.js";
import type { DataOptions, Files } from "./formats/index.js";
import { holdOut, type HoldOut } from "./hold-out.js";
import type { Encoding } from "./inputs/index.js";
import { roleNames, type Role } from "./inputs/input.js";
import { learnEncoding, type Learned } from "./learn.js";
import { listFiles, nameOf, resolveFiles, type FileSet } from "./paths.js";
import { assumeEncoding, randomRows } from "./random.js";
import { RowEncoder, storesFor, walkEncoded, type DataSpec, type Selection } from "./read.js";
import { inMiB, Scratch } from "./scratch.js";
import { finishRows, SequenceStore } from "./store.js";
import { StreamedDataset } from "./streamed.js";
import { noRowsIn, type Stretch } from "./walk.js";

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
  /** Absent for random data. */
  space?: Space;
  /** Lets go of all the datasets, and of the scratch file. */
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
  return withClose({ encoding, train, notes: [], badRows: [], digest: digestOf(train) });
}

export function withClose(data: Omit<LoadedData, "close">): LoadedData {
  const close = async (): Promise<void> => {
    for (const part of [data.train, data.validation, data.test, data.space?.scratch]) await part?.close();
  };
  return { ...data, close };
}

/** What the training files give. */
type Training = Pick<LoadedData, "encoding" | "train" | "validation" | "notes"> & { selection: Selection };

class Loader {
  readonly #badRows: BadRows;
  readonly #holdOut?: HoldOut;
  readonly #space: Space;

  constructor(
    private readonly spec: DataSpec,
    private readonly data: FileOptions,
    private readonly options: LoadOptions,
  ) {
    this.#badRows = new BadRows(data.maxBadRows);
    this.#space = { memoryBytes: data.memoryMiB * 2 ** 20, scratch: new Scratch(data.scratch) };
    if (typeof data.validation === "number") this.#holdOut = holdOut(data.validation, options.seed);
  }

  async load(): Promise<LoadedData> {
    try {
      return withClose(await this.#readAll());
    } catch (error) {
      await this.#space.scratch.close();
      throw error;
    }
  }

  async #readAll(): Promise<Omit<LoadedData, "close">> {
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
    const { scratch } = this.#space;
    for (const [role, dataset] of [
      ["train", train],
      ["validation", validation],
      ["test", test],
    ] as const) {
      if (dataset instanceof StreamedDataset)
        notes.push(
          `The ${roleNames[role]} streams from ${inMiB(dataset.index.bytes)} of scratch space in ${scratch.folder}`,
        );
    }
    return { encoding, train, validation, test, notes, badRows: this.#badRows.record, digest, space: this.#space };
  }

  /** Some rows prove bad only as they are encoded. If the encoding is another without them, all is encoded again. */
  async #readTraining(files: readonly Files[]): Promise<Training> {
    const given = this.options.encoding;
    if (given) return this.#encodeTraining(files, { encoding: given }, this.#constrain(given));
    const learn = (): Promise<Learned> => learnEncoding(this.spec, files, this.#badRows, this.#holdOut);
    for (let learned = await learn(); ;) {
      const { encoding } = learned;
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
      const training = await this.#encodeTraining(files, learned, constraints);
      if (this.#badRows.record.length > known) learned = await learn();
      if (isDeepStrictEqual(learned.encoding, encoding)) return misfit ? Promise.reject(misfit) : training;
      await this.#space.scratch.close();
    }
  }

  #constrain(encoding: Encoding): readonly Constraint[] {
    return this.options.constrain?.(encoding) ?? [];
  }

  async #encodeTraining(
    files: readonly Files[],
    { encoding, count }: Learned,
    constraints: readonly Constraint[],
  ): Promise<Training> {
    const { spec } = this;
    const { rank, trainers } = this.options.part ?? { rank: 0, trainers: 1 };
    const isOwn = (file: number): boolean => file % trainers === rank;
    // Every trainer must come to the same encoding, validation rows and bad rows.
    const readsAll = trainers === 1 || count !== undefined || this.#holdOut !== undefined || this.#badRows.limit > 0;
    const read = readsAll ? files : files.filter((_, file) => isOwn(file));

    if (trainers === 1 && count !== undefined) await this.#checkRoom(files, encoding, count);
    const selection = { inputs: Object.keys(spec.inputs), constraints, badRows: this.#badRows };
    const [kept, heldOut] = [0, 1].map(() => new Intake(new RowEncoder(spec, encoding, selection), this.#space));
    const notes: string[] = [];
    for await (const stretch of walkEncoded(spec, encoding, read, selection, notes)) {
      const { rows, file } = stretch;
      const isHeldOut = this.#holdOut?.(stretch);
      const training = isHeldOut ? rows.filter((row) => !isHeldOut(row)) : rows;
      if (readsAll && !isOwn(file)) kept.check(stretch, training);
      else await kept.take(stretch, training);
      if (isHeldOut) await heldOut.take(stretch, rows.filter(isHeldOut));
    }
    if (trainers === 1 && kept.collector.count === 0) throw noRowsIn(files, this.#badRows);
    if (this.#holdOut && heldOut.collector.count === 0)
      throw new UsageError(`data.validation: ${nameOf(files)} has too few rows for this fraction to hold any out`);
    notes.push(...kept.encoder.review(readsAll ? "train" : "part"), ...heldOut.encoder.review("validation"));
    const train = kept.collector.count > 0 ? await kept.collector.finish() : emptyDataset(spec, encoding);
    const validation = this.#holdOut && (await heldOut.collector.finish());
    return { encoding, train, validation, notes, selection };
  }

  /** A small sparse file can come to terabytes. */
  async #checkRoom(files: readonly Files[], encoding: Encoding, count: number): Promise<void> {
    const stores = Object.values(storesFor(this.spec, encoding, Object.keys(this.spec.inputs)));
    const bytes = stores.reduce((sum, store) => sum + store.bytesAt(count), 0);
    const { memoryBytes, scratch } = this.#space;
    if (bytes > memoryBytes) await scratch.checkRoom(bytes, `${nameOf(files)}: ${count} rows`);
  }

  async #read(files: readonly Files[], role: Role, { encoding, selection, notes }: Training): Promise<Dataset> {
    const intake = new Intake(new RowEncoder(this.spec, encoding, selection), this.#space);
    for await (const stretch of walkEncoded(this.spec, encoding, files, selection, notes))
      await intake.take(stretch, stretch.rows);
    if (intake.collector.count === 0) throw noRowsIn(files, this.#badRows);
    notes.push(...intake.encoder.review(role));
    return intake.collector.finish();
  }
}

/** Encodes the rows of one dataset, and collects them. */
class Intake {
  readonly collector: Collector;

  constructor(
    readonly encoder: RowEncoder,
    space: Space,
  ) {
    this.collector = new Collector(space);
  }

  async take(stretch: Stretch, rows: readonly number[]): Promise<void> {
    for (const piece of this.encoder.encode(stretch, rows)) await this.collector.add(piece.rows);
  }

  /** For another trainer's rows. */
  check(stretch: Stretch, rows: readonly number[]): void {
    for (const _ of this.encoder.encode(stretch, rows));
  }
}

function emptyDataset(spec: DataSpec, encoding: Encoding): Dataset {
  const stores = storesFor(spec, encoding, Object.keys(spec.inputs));
  for (const store of Object.values(stores)) store.add(store instanceof SequenceStore ? store.width : store.rowSize);
  return new HeldDataset(finishRows(stores, 1), 0);
}
