// Adapts the tensors that a run starts from to its network.

import { basename, dirname, resolve } from "node:path";
import { UsageError } from "../../files/index.js";
import { buildNetwork, withCodeFrom } from "../../job/index.js";
import { optimizerOf, stepRuleOf } from "../../optimizers/index.js";
import { findPendingDecay } from "../pending-decay.js";
import { matchTensors, tensorSpecs } from "../weights/match.js";
import { NameMap } from "../weights/name-map.js";
import { keepsAdapters, keepsBase, withAdaptersMerged } from "./adapters.js";
import { alignWeights, type WarmStartTarget } from "./alignment.js";
import { type InitialState, withFreshOptimizer } from "./initial-state.js";

/** Refuses the differences that the job's `init` does not allow, and adds notes on those that it does. */
export async function adaptInitialState(given: InitialState, target: WarmStartTarget): Promise<InitialState> {
  const { job, network } = target;
  const initial = given.tensors ? await toModelLayout(withEarlierAdapters(given, target), target) : given;
  const { tensors, earlierTables } = initial;
  const { tables } = network.layout;
  const optimizer = stepRuleOf(job.optimizer);
  const empty = tables.find(({ name, frozen, capacity }) => frozen && capacity && !tensors?.tensors.has(name));
  if (empty) throw new UsageError(`${empty.name}: a frozen hash table gets no rows, unless --init gives it some`);
  if (!tensors) return initial;

  const pendingDecay = earlierTables && findPendingDecay(earlierTables, { tables, optimizer }, tensors);
  const fitted = { ...initial, pendingDecay };
  const trained = [...network.parameters, ...tables.filter(({ frozen }) => !frozen)];
  if (trained.some(({ name }) => !tensors.tensors.has(name)))
    return withFreshOptimizer(fitted, "Some parameters are fresh");
  const unfrozen = trained.find(({ name }) => initial.frozen?.includes(name));
  if (unfrozen) return withFreshOptimizer(fitted, `${unfrozen.name} was frozen`);
  for (const earlier of earlierTables?.tables ?? []) {
    const { type } = optimizerOf(earlier, earlierTables!.optimizer);
    const table = tables.find(({ name }) => name === earlier.name);
    if (trained.some(({ name }) => name === earlier.name) && type !== (table?.optimizer ?? optimizer).type)
      return withFreshOptimizer(fitted, `${earlier.name} was trained with ${type}`);
  }
  return fitted;
}

/** Merges any of the earlier model's adapters that the job does not keep, and finds the base of its frozen weights. */
function withEarlierAdapters(initial: InitialState, { job, network }: WarmStartTarget): InitialState {
  if (!initial.warmStart) return initial;
  const { model, names } = initial.warmStart;
  if (!model.pretrained && !model.job.lora) return initial;
  const file = initial.file!;
  const earlier = buildNetwork(withCodeFrom(job, model.job), model.encoding);
  const run = { name: basename(dirname(resolve(file))), isRun: true };
  const hasSameAdapters = keepsAdapters(earlier, network, names);
  const pretrained = model.pretrained && {
    files: model.pretrained.files,
    base: hasSameAdapters && keepsBase(model.pretrained, earlier, network, names) ? model.pretrained.base : run,
  };
  if (hasSameAdapters) return { ...initial, pretrained };
  const note = `${file}: its adapters are not the job's, so they are added to their weights`;
  const tensors = withAdaptersMerged(file, initial.tensors!, earlier);
  return { ...initial, pretrained, tensors, notes: [...initial.notes, note] };
}

/** Converts the tensors to the network's names and layouts. */
async function toModelLayout(initial: InitialState, target: WarmStartTarget): Promise<InitialState> {
  const { earlierTables, frozen, warmStart } = initial;
  const { job, network } = target;
  const file = initial.file!;
  // The run's own checkpoint needs no `init.names`.
  const names = warmStart?.names ?? new NameMap(initial.run === undefined ? job.init.names : {});
  const aligned = warmStart && alignWeights(file, initial.tensors!, warmStart, target, earlierTables?.tableStep ?? 0);
  const { init } = warmStart ?? job;
  const { tensors, notes } = await matchTensors(file, aligned?.tensors ?? initial.tensors!, network, init, names);
  const modelNames = (source: string): string[] =>
    tensorSpecs(network).flatMap(({ name }) => ((names.get(name) ?? name) === source ? name : []));
  return {
    ...initial,
    tensors,
    notes: [...initial.notes, ...(aligned?.notes ?? []), ...notes],
    frozen: frozen?.flatMap(modelNames),
    earlierTables: earlierTables && {
      ...earlierTables,
      tables: earlierTables.tables.flatMap((table) => modelNames(table.name).map((name) => ({ ...table, name }))),
    },
  };
}
