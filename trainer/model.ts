// A saved model, loaded on a device to test or to predict.

import { resolve } from "node:path";
import type { Device } from "../compute/index.js";
import { type Batch, compilePrediction, evaluate, GradientMachine, type Scores } from "../gradientmachine/index.js";
import { BatchBuffer } from "./batches.js";
import { type Encoding, readRows } from "./data/index.js";
import { UsageError } from "./errors.js";
import { networkOf } from "./job/load.js";
import type { Job } from "./job/schema.js";
import { RunFolder } from "./run/folder.js";
import { openSaved } from "./run/saved.js";
import { firstState, loadStatistics } from "./run/state.js";

/** A data file, or for IDX a file for each input. */
export type DataFiles = string | Record<string, string>;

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

  static async load(folder: string, device: Device): Promise<Model> {
    const file = new RunFolder(folder).fileOf("model");
    const { facts, tensors } = await openSaved(file, "model");
    try {
      const network = networkOf(facts.job, facts.encoding);
      const missing = [...network.parameters, ...network.statistics].find(
        ({ name, shape }) => tensors.tensors.get(name)?.shape.join() !== shape.join(),
      );
      if (missing) throw new UsageError(`${file}: lacks ${missing.name}`);
      const machine = await GradientMachine.create(network, device);
      for await (const { offset, values } of firstState(network, [], { tensors, seed: 0 }))
        machine.weights.write(offset, values);
      await loadStatistics(machine, { tensors, seed: 0 });
      return new Model(facts.job, facts.encoding, machine);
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
    this.#rows = Math.min(MAX_BATCH, Math.ceil(job.train.batchSize / job.cluster.trainers));
  }

  /** Scores `files`, which by default are the job's test data. */
  test(files: DataFiles = this.#testFiles()): Promise<Scores> {
    const inputs = [...new Set([...this.machine.network.features, this.job.cost.label])];
    return evaluate(this.machine, this.#rows, this.#batches(files, inputs, []));
  }

  /** A prediction for each row of `files`, in order, a batch at a time. The rows need no label. */
  async *predict(files: DataFiles, keep: readonly string[] = []): AsyncGenerator<Prediction[]> {
    const forward = await compilePrediction(this.machine, this.#rows);
    for await (const batch of this.#batches(files, this.machine.network.features, keep)) {
      const values = await forward(batch);
      const width = values.length / batch.rows;
      yield batch.kept.map((kept, row) => {
        const output = values.subarray(row * width, (row + 1) * width);
        return { output, label: this.classes?.[output.indexOf(output.reduce((a, b) => Math.max(a, b)))], kept };
      });
    }
  }

  async *#batches(
    files: DataFiles,
    inputs: readonly string[],
    keep: readonly string[],
  ): AsyncGenerator<Batch & { kept: string[][] }> {
    const buffer = new BatchBuffer(this.#rows);
    for await (const rows of readRows(this.job, this.encoding, files, { inputs, keep })) {
      let first = 0;
      for (const batch of buffer.inOrder(rows)) yield { ...batch, kept: rows.kept.slice(first, (first += batch.rows)) };
    }
  }

  #testFiles(): DataFiles {
    const { data } = this.job;
    if (data.format === "random" || data.test === undefined)
      throw new UsageError("the job has no data.test, so name a file to test on");
    if (typeof data.test === "string") return resolve(data.dir, data.test);
    return Object.fromEntries(Object.entries(data.test).map(([input, file]) => [input, resolve(data.dir, file)]));
  }
}
