// A checkpoint holds a table's rows as they are stored, without the regularisation of the steps that each has missed.
// A job that regularises as the earlier one did takes that debt over. Any other pays it as the rows are loaded.

import { isDeepStrictEqual } from "node:util";
import type { TensorReader } from "../files/index.js";
import { lazinessOf, missedStepAt, optimizerOf } from "../optimizers/index.js";
import type { Clock, MissedStep, OptimizerOptions, TableShape } from "../optimizers/index.js";
import { tensorName } from "./saved.js";

/** A job's sparse tables. */
interface Trained {
  readonly tables: readonly TableShape[];
  readonly optimizer: OptimizerOptions;
}

/** Those of a checkpoint, which had taken `age` steps. */
export interface EarlierTables extends Trained {
  /** The time that their schedules had reached. */
  readonly clock: Clock;
  readonly age: number;
}

/** By table, what its rows pay for each step from their last to `age`. */
export type PendingDecay = ReadonlyMap<string, MissedStep & { readonly age: number }>;

export function arrearsOf(earlier: EarlierTables, now: Trained, file: TensorReader): PendingDecay {
  const laziness = ({ tables, optimizer }: Trained, name: string): object | undefined => {
    const table = tables.find((candidate) => candidate.name === name);
    return table && lazinessOf(table, optimizerOf(table, optimizer));
  };
  const owing = earlier.tables.filter(
    ({ name }) =>
      file.tensors.has(tensorName(name, "lastStep")) &&
      !isDeepStrictEqual(laziness(earlier, name), laziness(now, name)),
  );
  const { clock, optimizer, age } = earlier;
  return new Map(
    owing.map((table) => [table.name, { ...missedStepAt(clock, table, optimizerOf(table, optimizer)), age }]),
  );
}

/** Brings `values` up to date. They are those of the file's tensor `name`, from `offset` on. */
export async function settle(
  values: Float32Array,
  name: string,
  offset: number,
  { tensors, arrears }: { readonly tensors?: TensorReader; readonly arrears?: PendingDecay },
): Promise<Float32Array> {
  if (!arrears?.has(name)) return values;
  const { logKept, shrinkage, age } = arrears.get(name)!;
  const size = tensors!.tensors.get(name)!.shape[1];
  const first = Math.floor(offset / size);
  const end = Math.ceil((offset + values.length) / size);
  const lastSteps = new Float32Array(await tensors!.slice(tensorName(name, "lastStep"), "F32", first, end - first));
  return values.map((value, i) => {
    const missed = age - lastSteps[Math.floor((offset + i) / size) - first];
    return Math.sign(value) * Math.max(0, Math.abs(value) * Math.exp(missed * logKept) - missed * shrinkage);
  });
}
