// Sparse rows get weight decay and L1 lazily, so a checkpoint has updates pending. If the new job's settings are the
// same they stay pending; otherwise they are applied as the rows are loaded.

import { isDeepStrictEqual } from "node:util";
import type { TensorReader } from "../files/index.js";
import { lazyDecayOf, missedStepAt, optimizerOf } from "../optimizers/index.js";
import type { Clock, MissedStep, OptimizerOptions, TableConfig } from "../optimizers/index.js";
import { tensorName } from "./weights/specs.js";

/** A job's sparse tables, and the optimizer of those that have none of their own. */
interface JobTables {
  readonly tables: readonly TableConfig[];
  readonly optimizer: OptimizerOptions;
}

/** The sparse tables of a checkpoint, which had taken `tableStep` steps. */
export interface EarlierTables extends JobTables {
  /** The time that their schedules had reached. */
  readonly clock: Clock;
  readonly tableStep: number;
}

/** By table, the decay to apply for each step between a row's last update and `tableStep`. */
export type PendingDecay = ReadonlyMap<string, MissedStep & { readonly tableStep: number }>;

export function findPendingDecay(earlier: EarlierTables, now: JobTables, file: TensorReader): PendingDecay {
  const laziness = ({ tables, optimizer }: JobTables, name: string): object | undefined => {
    const table = tables.find((candidate) => candidate.name === name);
    return table && lazyDecayOf(table, optimizerOf(table, optimizer));
  };
  const changed = earlier.tables.filter(
    ({ name }) =>
      file.tensors.has(tensorName(name, "lastStep")) &&
      !isDeepStrictEqual(laziness(earlier, name), laziness(now, name)),
  );
  const { clock, optimizer, tableStep } = earlier;
  return new Map(
    changed.map((table) => [table.name, { ...missedStepAt(clock, table, optimizerOf(table, optimizer)), tableStep }]),
  );
}

/** Returns `values`, which start at `offset` in the file's tensor `name`, with the decay of their missed steps. */
export async function applyPendingDecay(
  values: Float32Array,
  name: string,
  offset: number,
  { tensors, pendingDecay }: { readonly tensors?: TensorReader; readonly pendingDecay?: PendingDecay },
): Promise<Float32Array> {
  if (!pendingDecay?.has(name)) return values;
  const { logDecayFactor, shrinkage, tableStep } = pendingDecay.get(name)!;
  const size = tensors!.tensors.get(name)!.shape[1];
  const first = Math.floor(offset / size);
  const end = Math.ceil((offset + values.length) / size);
  const lastSteps = new Float32Array(await tensors!.slice(tensorName(name, "lastStep"), "F32", first, end - first));
  return values.map((value, i) => {
    const missed = tableStep - lastSteps[Math.floor((offset + i) / size) - first];
    return Math.sign(value) * Math.max(0, Math.abs(value) * Math.exp(missed * logDecayFactor) - missed * shrinkage);
  });
}
