// Pairs the tensors of a model with those of a file.

import { type TensorReader, UsageError } from "../../files/index.js";
import { isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { type Job, listFaults } from "../../job/index.js";
import { tensorName } from "../saved.js";
import { allFinite } from "../state.js";
import { isHashed, shapeIn } from "../tables.js";
import type { Names } from "./names.js";
import { chunksOf, describeShape, type Found, type Stored, storedIn, StoredWeights, type Weights } from "./weights.js";

export interface Match {
  /** What the model takes, by the model's names and in its layouts. Closing them closes the file. */
  readonly tensors: TensorReader;
  readonly notes: readonly string[];
}

export const tensorsOf = ({ parameters, statistics, tables }: Network): TensorSpec[] => [
  ...parameters,
  ...statistics,
  ...tables,
];

/** Refuses the differences that `init` does not excuse, and notes those that it does. */
export async function matchTensors(
  file: string,
  weights: Weights,
  network: Network,
  init: Job["init"],
  names: Names,
): Promise<Match> {
  const wanted = tensorsOf(network);
  names.check(wanted.map(({ name }) => name));
  const excuses = (key: "unused" | "fresh", name: string): boolean => init[key].some((one) => isWithin(name, one));
  const companions = companionsIn(weights);

  const taken = new Map<string, Stored>();
  const used = new Set<string>();
  const notes = new Set<string>();
  const faults: string[] = [];
  const lacking: Map<string, string> = new Map();
  for (const spec of wanted) {
    const { name } = spec;
    const { sources, tensor, misfit, note } =
      weights.convert?.(spec, network, names) ?? findIn(weights, names.of(name) ?? name, spec);
    for (const source of sources) used.add(source);
    if (note) notes.add(`${file}: ${note}`);
    const label = sources.length === 0 || sources[0] === name ? name : `${name} (as ${sources[0]})`;
    if (tensor) {
      await checkFinite(tensor, `${file}: ${label}`);
      taken.set(name, tensor);
      for (const companion of companions.get(sources[0]) ?? [])
        taken.set(name + companion.slice(sources[0].length), storedIn(weights, companion));
    } else if (misfit === undefined) {
      // A linear solver finds its own base margin.
      if (!name.endsWith(".base_margin")) lacking.set(name, label);
    } else if (excuses("fresh", name)) notes.add(`${file}: ${label}: ${misfit}, so it is left fresh`);
    else faults.push(`${file}: ${label}: ${misfit}`);
  }
  if (faults.length > 0)
    throw listFaults([...faults, "To leave a tensor or a layer fresh, list it in the job's init.fresh"]);

  // PyTorch's batch counter is of no use here.
  const extras = new Set([...companions.values()].flat());
  const unused = [...weights.tensors.keys()].filter(
    (name) => !used.has(name) && !extras.has(name) && !name.endsWith(".num_batches_tracked"),
  );
  for (const [key, wording, all] of [
    ["unused", "has tensors that the model lacks", new Map(unused.map((name) => [name, name]))],
    ["fresh", "lacks tensors of the model", lacking],
  ] as const) {
    const list = (some: readonly string[]): string =>
      `${file} ${wording}: ${listed(some.map((name) => all.get(name)!))}`;
    const unexcused = [...all.keys()].filter((name) => !excuses(key, name));
    if (unexcused.length > 0) faults.push(`${list(unexcused)}. If that is meant, list them in the job's init.${key}`);
    else if (all.size > 0) notes.add(list([...all.keys()]));
  }
  if (faults.length === 2) faults.push("If they differ only in name, map them in the job's init.names");
  for (const name of unused.filter((one) => one.endsWith(".base_margin") && !excuses("unused", one)))
    faults.push(`${name} is part of every prediction; to keep it, give its layer \`boosted: true\``);
  if (faults.length > 0) throw listFaults(faults);
  return { tensors: new StoredWeights(file, taken, weights), notes: [...notes] };
}

async function checkFinite(tensor: Stored, place: string): Promise<void> {
  for await (const values of chunksOf(tensor))
    if (!allFinite(values)) throw new UsageError(`${place}: holds a value that is not finite`);
}

/** For a file whose layouts are PyTorch's. */
function findIn(weights: TensorReader, source: string, spec: TensorSpec): Found {
  const sources = [source];
  if (!weights.tensors.has(source)) return { sources };
  const tensor = storedIn(weights, source);
  const shape = shapeIn(weights, { ...spec, name: source });
  if (weights.tensors.has(tensorName(source, "keys")) && !isHashed(spec))
    return { sources, misfit: "is a hash table, so its layer needs a `capacity`" };
  if (tensor.dtype !== "F32") return { sources, misfit: `expected F32, F64, F16 or BF16, found ${tensor.dtype}` };
  if (tensor.shape.join() === shape.join()) return { sources, tensor };
  const isTransposed = tensor.shape.toReversed().join() === shape.join();
  const found = describeShape(tensor.shape) + (isTransposed ? ", its transpose" : "");
  return { sources, misfit: `expected the shape ${describeShape(shape)}, found ${found}` };
}

/** By tensor, those that go with it: a hash table's keys and, in our own files, the optimizer's state. */
function companionsIn({ tensors, metadata }: TensorReader): Map<string, string[]> {
  const companions = new Map<string, string[]>();
  for (const name of tensors.keys()) {
    if (!("scull.version" in metadata) && !name.endsWith(".keys")) continue;
    const owner = Array.from(name.matchAll(/\./g), ({ index }) => name.slice(0, index)).find((one) => tensors.has(one));
    if (owner !== undefined) companions.set(owner, [...(companions.get(owner) ?? []), name]);
  }
  return companions;
}

const MAX_LISTED = 200;

function listed(names: readonly string[]): string {
  const more = names.length - MAX_LISTED;
  return names.slice(0, MAX_LISTED).join(", ") + (more > 0 ? ` and ${more} more` : "");
}
