// Fits the tensors that a run starts from to its network.

import { UsageError } from "../../files/index.js";
import type { Network } from "../../gradientmachine/index.js";
import { optimizerOf, stepRuleOf } from "../../optimizers/index.js";
import { listFaults } from "../job/fault.js";
import type { Job } from "../job/schema.js";
import { arrearsOf } from "./arrears.js";
import { type Origin, withFreshOptimizer } from "./origin.js";
import { tensorName } from "./saved.js";
import { allFinite } from "./state.js";
import { isHashed, shapeIn } from "./tables.js";

/** Refuses the differences that the job does not excuse, and returns the origin with notes on those that it does. */
export async function fitOrigin(origin: Origin, network: Network, job: Job): Promise<Origin> {
  const [{ init }, optimizer] = [job, stepRuleOf(job.optimizer)];
  const { tensors, file, earlierTables } = origin;
  const { tables } = network.layout;
  const empty = tables.find(({ name, frozen, capacity }) => frozen && capacity && !tensors?.tensors.has(name));
  if (empty) throw new UsageError(`${empty.name}: a frozen hash table gets no rows, unless --init gives it some`);
  if (!tensors) return origin;
  const wanted = [...network.parameters, ...network.statistics, ...network.tables];
  for (const spec of wanted.filter(({ name }) => tensors.tensors.has(name))) {
    const { name } = spec;
    const [shape, found] = [shapeIn(tensors, spec), tensors.tensors.get(name)!.shape];
    if (tensors.tensors.has(tensorName(name, "keys")) && !isHashed(spec))
      throw new UsageError(`${file}: ${name}: is a hash table, so its layer needs a \`capacity\``);
    if (found.join() !== shape.join())
      throw new UsageError(`${file}: ${name}: expected the shape [${shape.join(", ")}], found [${found.join(", ")}]`);
    for await (const values of tensors.chunks(name)) {
      if (!allFinite(values)) throw new UsageError(`${file}: ${name}: holds a value that is not finite`);
    }
  }
  // A tensor's keys and optimizer state go with it, and PyTorch's batch counter is of no use here.
  const isOurs = "scull.version" in tensors.metadata;
  const isState = (name: string): boolean =>
    (isOurs || name.endsWith(".keys")) &&
    [...name.matchAll(/\./g)].some(({ index }) => tensors.tensors.has(name.slice(0, index)));
  const isExtra = (name: string): boolean => isState(name) || name.endsWith(".num_batches_tracked");
  const mismatches = {
    unused: [...tensors.tensors.keys()].filter((name) => !isExtra(name) && !wanted.some((spec) => spec.name === name)),
    // A linear solver finds its own base margin.
    fresh: wanted
      .map((spec) => spec.name)
      .filter((name) => !tensors.tensors.has(name) && !name.endsWith(".base_margin")),
  };
  const [faults, notes]: string[][] = [[], []];
  for (const [key, wording] of [
    ["unused", "has tensors that the model lacks"],
    ["fresh", "lacks tensors of the model"],
  ] as const) {
    const unexcused = mismatches[key].filter(
      (name) => !init[key].some((excused) => name === excused || name.startsWith(`${excused}.`)),
    );
    if (unexcused.length > 0)
      faults.push(`${file} ${wording}: ${unexcused.join(", ")}. If that is meant, list them in the job's init.${key}`);
    else if (mismatches[key].length > 0) notes.push(`${file} ${wording}: ${mismatches[key].join(", ")}`);
    for (const name of unexcused.filter((one) => one.endsWith(".base_margin")))
      faults.push(`${name} is part of every prediction; to keep it, give its layer \`boosted: true\``);
  }
  if (faults.length > 0) throw listFaults(faults);

  const arrears = earlierTables && arrearsOf(earlierTables, { tables, optimizer }, tensors);
  const fitted = { ...origin, arrears, notes: [...origin.notes, ...notes] };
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
