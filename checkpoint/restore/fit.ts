// Fits the tensors that a run starts from to its network.

import { UsageError } from "../../files/index.js";
import { optimizerOf, stepRuleOf } from "../../optimizers/index.js";
import { arrearsOf } from "../pending-decay.js";
import { matchTensors, tensorsOf } from "../weights/match.js";
import { Names } from "../weights/names.js";
import { alignWeights, type Target } from "./alignment.js";
import { type InitialState, withFreshOptimizer } from "./initial-state.js";

/** Refuses the differences that the job does not excuse, and returns the origin with notes on those that it does. */
export async function fitInitialState(given: InitialState, target: Target): Promise<InitialState> {
  const { job, network } = target;
  const origin = given.tensors ? await inModelTerms(given, target) : given;
  const { tensors, earlierTables } = origin;
  const { tables } = network.layout;
  const optimizer = stepRuleOf(job.optimizer);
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
async function inModelTerms(origin: InitialState, target: Target): Promise<InitialState> {
  const { earlierTables, frozen, inheritance } = origin;
  const { job, network } = target;
  const file = origin.file!;
  // The run's own checkpoint needs no `init.names`.
  const names = inheritance?.names ?? new Names(origin.run === undefined ? job.init.names : {});
  const aligned = inheritance && alignWeights(file, origin.tensors!, inheritance, target, earlierTables?.age ?? 0);
  const { init } = inheritance ?? job;
  const { tensors, notes } = await matchTensors(file, aligned?.tensors ?? origin.tensors!, network, init, names);
  const takersOf = (source: string): string[] =>
    tensorsOf(network).flatMap(({ name }) => ((names.of(name) ?? name) === source ? name : []));
  return {
    ...origin,
    tensors,
    notes: [...origin.notes, ...(aligned?.notes ?? []), ...notes],
    frozen: frozen?.flatMap(takersOf),
    earlierTables: earlierTables && {
      ...earlierTables,
      tables: earlierTables.tables.flatMap((table) => takersOf(table.name).map((name) => ({ ...table, name }))),
    },
  };
}
