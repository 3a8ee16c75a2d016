// Fits the tensors that a run starts from to its network.

import { isDeepStrictEqual } from "node:util";
import { UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { optimizerOf, stepRuleOf } from "../../optimizers/index.js";
import type { Job } from "../job/schema.js";
import { matchTensors, tensorsOf } from "../weights/match.js";
import { Names } from "../weights/names.js";
import { arrearsOf } from "./arrears.js";
import { type Origin, withFreshOptimizer } from "./origin.js";
import { factsIn } from "./saved.js";

/** Refuses the differences that the job does not excuse, and returns the origin with notes on those that it does. */
export async function fitOrigin(given: Origin, network: Network, job: Job): Promise<Origin> {
  const origin = given.tensors ? await inModelTerms(given, network, job) : given;
  const { tensors, earlierTables } = origin;
  const [{ tables }, optimizer] = [network.layout, stepRuleOf(job.optimizer)];
  const empty = tables.find(({ name, frozen, capacity }) => frozen && capacity && !tensors?.tensors.has(name));
  if (empty) throw new UsageError(`${empty.name}: a frozen hash table gets no rows, unless --init gives it some`);
  if (!tensors) return origin;

  const fitted = { ...origin, arrears: earlierTables && arrearsOf(earlierTables, { tables, optimizer }, tensors) };
  const trained = [...network.parameters, ...tables.filter(({ frozen }) => !frozen)];
  if (trained.some(({ name }) => !tensors.tensors.has(name)))
    return withFreshOptimizer(fitted, "Some parameters are fresh");
  const thawed = trained.find(({ name }) => origin.frozen?.includes(name));
  if (thawed) return withFreshOptimizer(fitted, `${thawed.name} was frozen`);
  for (const earlier of earlierTables?.tables ?? []) {
    const { type } = optimizerOf(earlier, earlierTables!.optimizer);
    const table = tables.find(({ name }) => name === earlier.name);
    if (trained.some(({ name }) => name === earlier.name) && type !== (table?.optimizer ?? optimizer).type)
      return withFreshOptimizer(fitted, `${earlier.name} was trained with ${type}`);
  }
  return fitted;
}

/** The origin with the model's names and layouts. */
async function inModelTerms(origin: Origin, network: Network, { init }: Job): Promise<Origin> {
  const { earlierTables, frozen } = origin;
  const names = new Names(hasModelNames(origin, init) ? {} : init.names);
  const { tensors, notes } = await matchTensors(origin.file!, origin.tensors!, network, init, names);
  const takersOf = (source: string): string[] =>
    tensorsOf(network).flatMap(({ name }) => ((names.of(name) ?? name) === source ? name : []));
  return {
    ...origin,
    tensors,
    notes: [...origin.notes, ...notes],
    frozen: frozen?.flatMap(takersOf),
    earlierTables: earlierTables && {
      ...earlierTables,
      tables: earlierTables.tables.flatMap((table) => takersOf(table.name).map((name) => ({ ...table, name }))),
    },
  };
}

/** The run's own checkpoint needs no `init.names`, and nor does the file of a job that had the same. */
function hasModelNames({ run, file, tensors }: Origin, { names }: Job["init"]): boolean {
  if (run !== undefined || names === undefined) return true;
  const kind = (["model", "checkpoint"] as const).find((one) => `scull.${one}` in tensors!.metadata);
  return kind !== undefined && isDeepStrictEqual(factsIn(file!, tensors!, kind).job.init.names, names);
}
