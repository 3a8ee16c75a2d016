// Pairs the tensors of a model with those of a file.

import { type TensorReader, UsageError } from "../../files/index.js";
import { isAdapterTensor, isWithin, type Network, type TensorSpec } from "../../gradientmachine/index.js";
import { type Job, listFaults } from "../../job/index.js";
import { allFinite, appendTo, formatList, formatShape } from "../../util/index.js";
import { type Conversion, fromStored, storedParts } from "./conversion.js";
import type { NameMap } from "./name-map.js";
import { expectedShape, isHashed, tensorName } from "./specs.js";
import { LazyStateDict, lazyTensor, readChunks } from "./state-dict.js";
import type { LazyTensor, StateDict, TensorMatch } from "./state-dict.js";

const MAX_LISTED = 200;
/** What PyTorch's modules save beside their weights: a count of batches, positions, causal masks and frequencies. */
const SAVED_BUFFERS = /\.(num_batches_tracked|position_ids|attn\.(masked_)?bias|rotary_emb\.inv_freq)$/;

export const tensorSpecs = ({ parameters, buffers, tables }: Network): TensorSpec[] => [
  ...parameters,
  ...buffers,
  ...tables,
];

/**
 * Returns the file's tensors with the model's names and layouts; closing them closes the file. Refuses the differences
 * that `init` does not allow, and notes those that it does.
 */
export async function matchTensors(
  file: string,
  weights: StateDict,
  network: Network,
  init: Job["init"],
  names: NameMap,
): Promise<{ tensors: TensorReader; notes: string[] }> {
  const wanted = tensorSpecs(network);
  names.check(wanted.map(({ name }) => name));
  const isAllowed = (key: "unused" | "fresh", name: string): boolean => init[key].some((one) => isWithin(name, one));
  const companions = findCompanions(weights);

  const taken = new Map<string, LazyTensor>();
  const used = new Set<string>();
  const notes = new Set<string>();
  const faults: string[] = [];
  const missing: Map<string, string> = new Map();
  for (const spec of wanted) {
    const { name } = spec;
    const { sources, tensor, mismatch, note } =
      weights.convert?.(spec, network, names) ?? findTensor(weights, names.conversionOf(name), spec);
    for (const source of sources) used.add(source);
    if (note) notes.add(`${file}: ${note}`);
    const label = sources.length === 0 || sources[0] === name ? name : `${name} (as ${sources.join(", ")})`;
    if (tensor) {
      await checkFinite(tensor, `${file}: ${label}`);
      taken.set(name, tensor);
      for (const companion of companions.get(sources[0]) ?? [])
        taken.set(name + companion.slice(sources[0].length), lazyTensor(weights, companion));
    } else if (mismatch === undefined) {
      // A linear solver finds its own base margin, and a fresh adapter changes nothing.
      if (!name.endsWith(".base_margin") && !isAdapterTensor(name)) missing.set(name, label);
    } else if (isAllowed("fresh", name)) notes.add(`${file}: ${label}: ${mismatch}, so it is left fresh`);
    else faults.push(`${file}: ${label}: ${mismatch}`);
  }
  if (faults.length > 0)
    throw listFaults([...faults, "To leave a tensor or a layer fresh, list it in the job's init.fresh"]);

  const extras = new Set([...companions.values()].flat());
  const unused = [...weights.tensors.keys()].filter(
    (name) => !used.has(name) && !extras.has(name) && !SAVED_BUFFERS.test(name),
  );
  for (const [key, wording, all] of [
    ["unused", "has tensors that the model lacks", new Map(unused.map((name) => [name, name]))],
    ["fresh", "lacks tensors of the model", missing],
  ] as const) {
    const labelOf = (name: string): string => all.get(name)!;
    const list = (some: string[]): string => `${file} ${wording}: ${formatList(some.map(labelOf), MAX_LISTED)}`;
    const unexpected = [...all.keys()].filter((name) => !isAllowed(key, name));
    if (unexpected.length > 0) faults.push(`${list(unexpected)}. If that is meant, list them in the job's init.${key}`);
    else if (all.size > 0) notes.add(list([...all.keys()]));
  }
  if (faults.length === 2) faults.push("If they differ only in name, map them in the job's init.names");
  for (const name of unused.filter((one) => one.endsWith(".base_margin") && !isAllowed("unused", one)))
    faults.push(`${name} is part of every prediction; to keep it, give its layer \`boosted: true\``);
  if (faults.length > 0) throw listFaults(faults);
  return { tensors: new LazyStateDict(file, taken, weights), notes: [...notes] };
}

async function checkFinite(tensor: LazyTensor, where: string): Promise<void> {
  for await (const values of readChunks(tensor))
    if (!allFinite(values)) throw new UsageError(`${where}: holds a value that is not finite`);
}

/** Looks up a tensor in a file that has PyTorch's layouts, or those that `conversion` describes. */
function findTensor(weights: TensorReader, conversion: Conversion, spec: TensorSpec): TensorMatch {
  const sources = conversion.from;
  const lacking = sources.filter((source) => !weights.tensors.has(source));
  if (lacking.length === sources.length) return { sources };
  if (lacking.length > 0) return { sources, mismatch: `the file lacks ${formatList(lacking)}` };
  if (weights.tensors.has(tensorName(sources[0], "keys")) && !isHashed(spec))
    return { sources, mismatch: "is a hash table, so its layer needs a `capacity`" };

  const shape = expectedShape(weights, { ...spec, name: sources[0] });
  const parts = sources.map((source) => lazyTensor(weights, source));
  for (const [i, { name, shape: expected }] of storedParts(conversion, spec.name, shape).entries()) {
    const mismatch = mismatchOf(parts[i], expected);
    if (mismatch) return { sources, mismatch: parts.length > 1 ? `${name}: ${mismatch}` : mismatch };
  }
  return { sources, tensor: fromStored(conversion, parts, shape) };
}

function mismatchOf({ dtype, shape }: LazyTensor, expected: readonly number[]): string | undefined {
  if (dtype !== "F32") return `expected F32, F64, F16 or BF16, found ${dtype}`;
  if (shape.join() === expected.join()) return undefined;
  const isTransposed = shape.toReversed().join() === expected.join();
  return `expected the shape ${formatShape(expected)}, found ${formatShape(shape)}${isTransposed ? ", its transpose" : ""}`;
}

/** For each tensor, the others that go with it: a hash table's keys and, in our own files, the optimizer's state. */
function findCompanions({ tensors, metadata }: TensorReader): Map<string, string[]> {
  const companions = new Map<string, string[]>();
  for (const name of tensors.keys()) {
    if (!("scull.version" in metadata) && !name.endsWith(".keys")) continue;
    const owner = Array.from(name.matchAll(/\./g), ({ index }) => name.slice(0, index)).find((one) => tensors.has(one));
    if (owner !== undefined) appendTo(companions, owner, name);
  }
  return companions;
}
