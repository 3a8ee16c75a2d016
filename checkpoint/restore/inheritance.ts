// Weights mean nothing without the encodings of the inputs that they were trained on. This finds which inputs of an
// earlier model are those of a new job, and so which encodings come with its weights.

import { isDeepStrictEqual } from "node:util";
import { foldName, type InputOptions, type InputUses } from "../../data/index.js";
import { isWithin } from "../../gradientmachine/index.js";
import { type Job, type JobDocument, listFaults, usesOf } from "../../job/index.js";
import type { Facts } from "../saved.js";
import { Names } from "../weights/names.js";

export interface Inheritance {
  readonly model: Facts<"model">;
  /** What the earlier model calls the job's tensors. */
  readonly names: Names;
  /** For each of the job's inputs that the earlier model had, its name there. */
  readonly partners: ReadonlyMap<string, string>;
  /** Those of them whose encodings are kept. */
  readonly inputs: NonNullable<InputUses["earlier"]>;
  /** The layers that start afresh although they may fit, since their inputs now mean something else. */
  readonly reset: readonly string[];
  /** The job's `init`, which also excuses the layers of inputs whose columns are new, or are read no more. */
  readonly init: Job["init"];
}

/** The options that change the numbers which a value becomes, in a way that no rearranging of weights can follow. */
const MEANING = [
  ["type", "sequence", "multiple", "positive", "keys", "sharedKeys", "indexFrom", "firstIndex"],
  ["standardize", "divideBy", "channels", "mean", "deviation"],
].flat();

/** The earlier model's name for one of the job's layers. */
export const earlierLayer = (names: Names, layer: string): string =>
  names.of(`${layer}.weight`)?.replace(/\.[^.]+$/, "") ?? layer;

/** `path` names the earlier model in messages. If only its weights are taken, an array's rows may fill a hash table. */
export function inheritanceOf(
  model: Facts<"model">,
  document: JobDocument<Job>,
  path: string,
  takesOnlyWeights = false,
): Inheritance {
  const job = document.value;
  // A job that had the same `init.names` has the model's names already.
  const names = new Names(isDeepStrictEqual(model.job.init.names, job.init.names) ? {} : job.init.names);
  const partners = pairInputs(model.job, job, names);
  const { layers } = usesOf(job);
  const isListed = ({ init }: Job, layer: string): boolean =>
    init.fresh.some((entry) => isWithin(layer, entry) || isWithin(entry, layer));

  const inputs: Record<string, Inheritance["inputs"][string]> = {};
  const reset: string[] = [];
  const faults: string[] = [];
  for (const [name, partner] of partners) {
    const options = job.inputs[name];
    const earlier = { options: model.job.inputs[partner], encoding: model.encoding[partner] };
    const readers = layers.get(name)!;
    const areFresh = readers.every((layer) => isListed(job, layer));
    const becomesKeys = takesOnlyWeights && !areFresh && !optionOf(earlier.options, "keys");
    // Another `positive` makes a label a new set of classes, which its own learner follows.
    const free = [...(readers.length === 0 ? ["positive"] : []), ...(becomesKeys ? ["keys", "sharedKeys"] : [])];
    const changed = MEANING.find(
      (key) => !free.includes(key) && !isDeepStrictEqual(optionOf(earlier.options, key), optionOf(options, key)),
    );
    // The job of a daily run may go on listing the layers that were fresh on its first day.
    const wantsNewWords = options.type === "text" && areFresh && !readers.every((layer) => isListed(model.job, layer));
    const rival = sharesColumn(job, name, model.job, partner) ? undefined : readerOfColumns(job, name, model.job);
    if (rival !== undefined && !areFresh && readers.length > 0) {
      const cause = `${path} read this column as inputs.${rival}, but its layers have the names of those of inputs.${partner}`;
      faults.push(document.error(["inputs", name], `${cause}; map them in the job's init.names`).message);
    } else if (changed === undefined && !wantsNewWords) inputs[name] = earlier;
    else if (changed !== undefined && areFresh) reset.push(...readers);
    else if (changed !== undefined) faults.push(refusal(document, name, changed, earlier.options, readers, path));
  }
  if (faults.length > 0) throw listFaults(faults);
  const init = {
    ...job.init,
    fresh: [...job.init.fresh, ...layersOnlyIn(job, model.job, [...partners.keys()])],
    unused: [...job.init.unused, ...layersOnlyIn(model.job, job, [...partners.values()])],
  };
  return { model, names, partners, inputs, reset, init };
}

function columnsOf({ inputs }: Job, name: string): string[] {
  const columns = optionOf(inputs[name], "columns") || [Reflect.get(inputs[name], "column") ?? name];
  return (columns as unknown[]).map((column) => foldName(String(column)));
}

const sharesColumn = (job: Job, name: string, other: Job, otherName: string): boolean =>
  columnsOf(job, name).some((column) => columnsOf(other, otherName).includes(column));

/** The input of the `other` job that reads a column of `name`'s, if any does. */
const readerOfColumns = (job: Job, name: string, other: Job): string | undefined =>
  Object.keys(other.inputs).find((otherName) => sharesColumn(job, name, other, otherName));

/** The layers of `job` that read nothing but inputs whose columns the `other` job does not read. */
function layersOnlyIn(job: Job, other: Job, paired: readonly string[]): string[] {
  const isOwn = (name: string): boolean => !paired.includes(name) && readerOfColumns(job, name, other) === undefined;
  const readers = [...usesOf(job).layers];
  const shared = [...readers.filter(([name]) => !isOwn(name)), ...usesOf(other).layers].flatMap(([, layers]) => layers);
  return readers.flatMap(([, layers]) => layers.filter((layer) => !shared.includes(layer)));
}

/** An input is the earlier one that the same weights read, or that the same cost predicts. One of its own name comes first. */
function pairInputs(before: Job, job: Job, names: Names): Map<string, string> {
  const earlier = usesOf(before);
  const now = usesOf(job);
  const hasRoleOf = (name: string, other: string): boolean =>
    now.layers.get(name)!.some((layer) => earlier.layers.get(other)!.includes(earlierLayer(names, layer))) ||
    now.labels.some(
      (label, i) => label === name && (name === other ? earlier.labels.includes(name) : earlier.labels[i] === other),
    );
  const partners = new Map<string, string>();
  for (const name of Object.keys(job.inputs))
    if (Object.hasOwn(before.inputs, name) && hasRoleOf(name, name)) partners.set(name, name);
  for (const [name, { type }] of Object.entries(job.inputs).filter(([one]) => !partners.has(one))) {
    const taken = new Set(partners.values());
    const partner = Object.keys(before.inputs).find(
      (other) => !taken.has(other) && before.inputs[other].type === type && hasRoleOf(name, other),
    );
    if (partner !== undefined) partners.set(name, partner);
  }
  return partners;
}

const optionOf = (options: InputOptions, key: string): unknown => Reflect.get(options, key) ?? false;

function refusal(
  document: JobDocument<Job>,
  name: string,
  key: string,
  before: InputOptions,
  readers: readonly string[],
  path: string,
): string {
  const show = (options: InputOptions): string => JSON.stringify(Reflect.get(options, key)) ?? "nothing";
  const advice = `unless the job's init.fresh lists the layers that read it: ${readers.join(", ")}`;
  // Few jobs write `keys`: it follows from a layer's `capacity`.
  if (key === "keys")
    return document.error(["inputs", name], `--init ${path} cannot change whether a hash table reads this, ${advice}`)
      .message;
  const change = `from ${show(before)} to ${show(document.value.inputs[name])}`;
  return document.error(["inputs", name, key], `--init ${path} cannot change this ${change}, ${advice}`).message;
}
