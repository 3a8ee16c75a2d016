// A saved model, loaded on a device to test or to predict.

import type { Device } from "../compute/index.js";
import { type Batch, evaluate, GradientMachine, predictor, type Scores } from "../gradientmachine/index.js";
import { BatchBuffer } from "./batches.js";
import { BadRows, type Encoding, type FileSet, nameOf, readRows, resolveFiles } from "./data/index.js";
import { UsageError } from "./errors.js";
import { constraintsOf, networkOf, withReaderOf } from "./job/load.js";
import type { Job } from "./job/schema.js";
import { RunFolder } from "./run/folder.js";
import { allFinite, firstState, loadStatistics } from "./run/state.js";

/** A path or pattern, for IDX a path for each input, or a list of either. */
export type DataFiles = FileSet;

export interface Prediction {
  /** For a classifier, the probability of each class. */
  readonly output: Float32Array;
  /** The likeliest class. */
  readonly label?: string;
  /** The text of the columns that were asked for. */
  readonly kept: readonly string[];
}

/** Large enough to keep a device busy, and never larger than the slices that the model was trained with. */
const MAX_BATCH = 256;

export class Model {
  /** The names of a classifier's classes, in the order of its output. */
  readonly classes?: readonly string[];
  readonly #rows: number;

  /** `readerFile` is a module job, whose `data.reader` is to read the model's files. */
  static async load(path: string, device: Device, readerFile?: string): Promise<Model> {
    const folder = new RunFolder(path);
    const { facts, tensors } = await folder.openModel();
    try {
      const network = networkOf(facts.job, facts.encoding);
      const missing = [...network.parameters, ...network.statistics].find(
        ({ name, shape }) => tensors.tensors.get(name)?.shape.join() !== shape.join(),
      );
      if (missing) throw new UsageError(`${folder.fileOf("model")}: lacks ${missing.name}`);
      const machine = await GradientMachine.create(network, device);
      for await (const { offset, values } of firstState(network, [], { tensors, seed: 0 }))
        machine.weights.write(offset, values);
      await loadStatistics(machine, { tensors, seed: 0 });
      const job = readerFile === undefined ? facts.job : await withReaderOf(readerFile, facts.job);
      return new Model(job, facts.encoding, machine);
    } finally {
      await tensors.close();
    }
  }

  private constructor(
    private readonly job: Job,
    private readonly encoding: Encoding,
    private readonly machine: GradientMachine,
  ) {
    const label = encoding[job.cost.label];
    this.classes = label.type === "class" ? label.classes : undefined;
    this.#rows = Math.min(MAX_BATCH, Math.ceil(job.train.batchSize / (job.cluster.slices ?? job.cluster.trainers)));
  }

  /** Scores `files`, which by default are the job's test data. `onSkip` hears of the bad rows that the job allows. */
  async test(files: DataFiles = testFilesOf(this.job), onSkip?: (fault: string) => void): Promise<Scores> {
    const badRows = new BadRows("maxBadRows" in this.job.data ? this.job.data.maxBadRows : 0);
    const inputs = [...new Set([...this.machine.network.features, this.job.cost.label])];
    const scores = await evaluate(this.machine, this.#rows, this.#batches(files, inputs, [], badRows));
    for (const fault of badRows.record) onSkip?.(fault);
    if (!Number.isFinite(scores.cost)) throw overflow(files, "the cost");
    return scores;
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  async *predict(files: DataFiles, keep: readonly string[] = []): AsyncGenerator<Prediction[]> {
    const forward = predictor(this.machine, this.#rows);
    let done = 0;
    for await (const batch of this.#batches(files, this.machine.network.features, keep)) {
      const values = await forward(batch);
      const width = values.length / batch.rows;
      yield batch.kept.map((kept, row) => {
        const output = values.subarray(row * width, (row + 1) * width);
        if (!allFinite(output)) throw overflow(files, `the prediction for row ${done + row + 1}`);
        return { output, label: this.classes?.[output.indexOf(output.reduce((a, b) => Math.max(a, b)))], kept };
      });
      done += batch.rows;
    }
  }

  async *#batches(
    files: DataFiles,
    inputs: readonly string[],
    keep: readonly string[],
    badRows?: BadRows,
  ): AsyncGenerator<Batch & { kept: string[][] }> {
    const buffer = new BatchBuffer(this.#rows);
    for await (const rows of readRows(this.job, this.encoding, files, {
      inputs,
      keep,
      badRows,
      constraints: constraintsOf(this.machine.network),
    })) {
      let first = 0;
      for (const batch of buffer.inOrder(rows)) yield { ...batch, kept: rows.kept.slice(first, (first += batch.rows)) };
    }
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
