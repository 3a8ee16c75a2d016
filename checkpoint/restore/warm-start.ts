// Plans a warm start from an earlier model. Weights need the encodings of the inputs that they were trained on, so this
// pairs the earlier model's inputs with the job's, and decides which encodings are kept.

import { isDeepStrictEqual } from "node:util";
import { columnsOf, foldName, type InputOptions, type InputUses } from "../../data/index.js";
import type { UsageError } from "../../files/index.js";
import { isWithin } from "../../gradientmachine/index.js";
import { type Change, inputRoles, type Job, type JobDocument, listFaults } from "../../job/index.js";
import type { RunMetadata } from "../saved.js";
import { NameMap } from "../weights/name-map.js";

export interface WarmStart {
  readonly model: RunMetadata<"model">;
  /** What the earlier model calls the job's tensors. */
  readonly names: NameMap;
  /** For each of the job's inputs that the earlier model had, its name there. */
  readonly earlierInputs: ReadonlyMap<string, string>;
  /** The paired inputs whose encodings are kept. */
  readonly inputs: NonNullable<InputUses["pretrained"]>;
  /** The layers that are reinitialized even if their shapes match, since their inputs now mean something else. */
  readonly reset: readonly string[];
  /** The job's `init`, plus the layers of added columns as `fresh` and those of dropped ones as `unused`. */
  readonly init: Job["init"];
}

/** The options that change how a value is encoded, in a way that no reordering of weights can follow. */
const ENCODING_OPTIONS = [
  ["type", "sequence", "multiple", "positive", "keys", "sharedKeys", "indexFrom", "firstIndex"],
  ["transform", "standardize", "divideBy", "channels", "mean", "deviation", "cross", "count", "parts"],
].flat();

/** The ids of a cross, and of buckets, depend on the order of their columns too. */
const encodingOptionsOf = (options: InputOptions): string[] =>
  options.type === "buckets" || optionOf(options, "cross") ? [...ENCODING_OPTIONS, "columns"] : ENCODING_OPTIONS;

/** The earlier model's name for one of the job's layers. */
export const earlierLayer = (names: NameMap, layer: string): string =>
  names.get(`${layer}.weight`)?.replace(/\.[^.]+$/, "") ?? layer;

/** `path` names the earlier model in messages. If only its weights are taken, an array's rows may fill a hash table. */
export function planWarmStart(
  model: RunMetadata<"model">,
  document: JobDocument<Job>,
  path: string,
  takesOnlyWeights = false,
): WarmStart {
  const job = document.value;
  const names = new NameMap(namesFor(model, job));
  const earlierInputs = pairInputs(model.job, job, names);
  const { layers } = inputRoles(job);
  const isListed = ({ init }: Job, layer: string): boolean =>
    init.fresh.some((entry) => isWithin(layer, entry) || isWithin(entry, layer));

  const inputs: Record<string, WarmStart["inputs"][string]> = {};
  const reset: string[] = [];
  const faults: UsageError[] = [];
  for (const [name, earlierName] of earlierInputs) {
    const options = job.inputs[name];
    const earlier = { options: model.job.inputs[earlierName], encoding: model.encoding[earlierName] };
    const readers = layers.get(name)!;
    const areFresh = readers.every((layer) => isListed(job, layer));
    const becomesKeys = takesOnlyWeights && !areFresh && !optionOf(earlier.options, "keys");
    // Another `positive` only gives a label a new set of classes, and classes are matched by name.
    const free = [...(readers.length === 0 ? ["positive"] : []), ...(becomesKeys ? ["keys", "sharedKeys"] : [])];
    const changed = encodingOptionsOf(options).find(
      (key) => !free.includes(key) && !isDeepStrictEqual(optionOf(earlier.options, key), optionOf(options, key)),
    );
    // The job of a daily run may go on listing the layers that were fresh on its first day.
    const wantsNewWords = options.type === "text" && areFresh && !readers.every((layer) => isListed(model.job, layer));
    const isSameColumn = sharesColumn(job, name, model.job, earlierName);
    const otherReader = isSameColumn ? undefined : readerOfColumns(job, name, model.job);
    if (otherReader !== undefined && !areFresh && readers.length > 0) {
      const cause = `${path} read this column as inputs.${otherReader}, but its layers have the names of those of inputs.${earlierName}`;
      faults.push(document.error(["inputs", name], `${cause}; map them in the job's init.names`));
    } else if (changed === undefined && !wantsNewWords) inputs[name] = earlier;
    else if (changed !== undefined && areFresh) reset.push(...readers);
    else if (changed !== undefined) {
      const advice = `unless the job's init.fresh lists the layers that read it: ${readers.join(", ")}`;
      const [from, to] = [earlier.options, options].map((one) => Reflect.get(one, changed) as unknown);
      const change = { path: ["inputs", name, changed], from, to };
      faults.push(changeError(document, change, `--init ${path}`, `, ${advice}`));
    }
  }
  if (faults.length > 0) throw listFaults(faults);
  const init = {
    ...job.init,
    fresh: [...job.init.fresh, ...layersOnlyIn(job, model.job, [...earlierInputs.keys()])],
    unused: [...job.init.unused, ...layersOnlyIn(model.job, job, [...earlierInputs.values()])],
  };
  return { model, names, earlierInputs, inputs, reset, init };
}

/** The entries of `init.names` that are about the earlier model, and not about the file that it started from. */
function namesFor({ job: earlier, pretrained }: RunMetadata<"model">, { init }: Job): Job["init"]["names"] {
  if (isDeepStrictEqual(earlier.init.names, init.names)) return {};
  if (!pretrained) return init.names;
  const layers = Object.keys(earlier.layers);
  const entries = Object.entries(init.names ?? {}).filter(([key, entry]) => {
    const source = String(typeof entry === "object" ? entry.from : entry);
    return !isWithin(source, key) && layers.some((layer) => isWithin(source, layer));
  });
  return Object.fromEntries(entries);
}

const foldedColumns = (job: Job, name: string): string[] =>
  columnsOf(name, job.inputs[name]).map((column) => foldName(String(column)));

const sharesColumn = (job: Job, name: string, other: Job, otherName: string): boolean =>
  foldedColumns(job, name).some((column) => foldedColumns(other, otherName).includes(column));

/** The input of the `other` job that reads a column of `name`'s, if any does. */
const readerOfColumns = (job: Job, name: string, other: Job): string | undefined =>
  Object.keys(other.inputs).find((otherName) => sharesColumn(job, name, other, otherName));

/** The layers of `job` that read nothing but inputs whose columns the `other` job does not read. */
function layersOnlyIn(job: Job, other: Job, paired: readonly string[]): string[] {
  const isOwn = (name: string): boolean => !paired.includes(name) && readerOfColumns(job, name, other) === undefined;
  const readers = [...inputRoles(job).layers];
  const shared = [...readers.filter(([name]) => !isOwn(name)), ...inputRoles(other).layers].flatMap(
    ([, layers]) => layers,
  );
  return readers.flatMap(([, layers]) => layers.filter((layer) => !shared.includes(layer)));
}

/** Pairs an input with the earlier one that the same weights read, or the same cost predicts. Equal names come first. */
function pairInputs(before: Job, job: Job, names: NameMap): Map<string, string> {
  const earlier = inputRoles(before);
  const now = inputRoles(job);
  const hasSameRole = (name: string, other: string): boolean =>
    now.layers.get(name)!.some((layer) => earlier.layers.get(other)!.includes(earlierLayer(names, layer))) ||
    now.labels.some(
      (label, i) => label === name && (name === other ? earlier.labels.includes(name) : earlier.labels[i] === other),
    );
  const earlierInputs = new Map<string, string>();
  for (const name of Object.keys(job.inputs))
    if (Object.hasOwn(before.inputs, name) && hasSameRole(name, name)) earlierInputs.set(name, name);
  for (const [name, { type }] of Object.entries(job.inputs).filter(([one]) => !earlierInputs.has(one))) {
    const taken = new Set(earlierInputs.values());
    const earlierName = Object.keys(before.inputs).find(
      (other) => !taken.has(other) && before.inputs[other].type === type && hasSameRole(name, other),
    );
    if (earlierName !== undefined) earlierInputs.set(name, earlierName);
  }
  return earlierInputs;
}

const optionOf = (options: InputOptions, key: string): unknown => Reflect.get(options, key) ?? false;

/** The error for a change to a job that `flag` cannot carry weights across. */
export function changeError(document: JobDocument<Job>, change: Change, flag: string, advice = ""): UsageError {
  const { path } = change;
  const [from, to] = [change.from, change.to].map((value) => JSON.stringify(value) ?? "nothing");
  // Few jobs write `keys`: it follows from a layer's `capacity`.
  const isKeys = path.length === 3 && path[0] === "inputs" && path[2] === "keys";
  const what = isKeys ? "whether a hash table, with a `capacity`, reads this" : `this from ${from} to ${to}`;
  return document.error(isKeys ? path.slice(0, 2) : path, `${flag} cannot change ${what}${advice}`);
}
