// Compares jobs, to find whether a run may resume and whether trainers may work together.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { isStream, type LoadedData } from "../data/index.js";
import { isMapping } from "../util/index.js";
import { splitsFiles } from "./cluster.js";
import type { Job } from "./schema.js";

const CHANGEABLE_DATA_KEYS = [
  "dir",
  "train",
  "validation",
  "test",
  "maxBadRows",
  "decimal",
  "scratch",
  "settleSeconds",
];

/** The settings that a resumed run must keep. The training data's digest stands in for its path. */
function trainingSettings({ cluster: _cluster, init: _init, generate: _generate, ...job }: Job): object {
  const {
    checkpointEvery: _every,
    checkpointSeconds: _seconds,
    keepCheckpoints: _kept,
    publishSeconds: _published,
    ...train
  } = job.train;
  const data = Object.fromEntries(Object.entries(job.data).filter(([key]) => !CHANGEABLE_DATA_KEYS.includes(key)));
  const cost = Array.isArray(job.cost) ? job.cost.map(({ head: _head, ...options }) => options) : job.cost;
  // JSON drops the job's code, as saving it does.
  const settings = { ...job, data, cost, train, order: orderOf(job) };
  return JSON.parse(JSON.stringify(settings, withoutRecompute)) as object;
}

/** Whether a block is recomputed in backward changes at most the order of some sums. */
const withoutRecompute = (_key: string, value: unknown): unknown =>
  isMapping(value) && value.type === "block" ? { ...value, recompute: undefined } : value;

/** The keys of the mappings whose order matters: a layer reads the one before it, and later `parameters` win. */
function orderOf({ layers, blocks, parameters }: Pick<Job, "layers" | "blocks" | "parameters">): string[] {
  const namesIn = (mapping: object): string[] =>
    Object.entries(mapping).flatMap(([name, layer]) => [
      name,
      ...(isMapping(layer) && isMapping(layer.step) ? namesIn(layer.step) : []),
    ]);
  return [
    ...[layers, ...Object.values(blocks).map((block) => block.layers)].flatMap(namesIn),
    ...Object.keys(parameters),
  ];
}

/** An encoding that is read from a checkpoint has its keys in another order than one that is learned from the data. */
const withSortedKeys = (_key: string, value: unknown): unknown =>
  isMapping(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;

/** A hash that is equal for trainers that may work together, wherever each keeps its copy of the data. */
export function fingerprint(job: Job, { encoding, digest }: LoadedData, frozen: number, isTimed: boolean): string {
  const { mode, wire, period, fragments, outer, elasticity } = job.cluster;
  const identity = [
    { ...trainingSettings(job), data: undefined },
    { mode, wire, period, fragments, outer, elasticity },
    !job.train.checkpointEvery,
    job.cluster.restarts,
    // The digest of the rows shows that they were encoded alike, unless each trainer has rows of its own, or none yet.
    (splitsFiles(job.data) || isStream(job.data)) && JSON.stringify(encoding, withSortedKeys),
    digest,
    frozen,
    isTimed,
  ];
  return createHash("sha256").update(JSON.stringify(identity)).digest("base64url").slice(0, 16);
}

export interface Change {
  readonly path: readonly string[];
  readonly from: unknown;
  readonly to: unknown;
}

/** The differences that would make `next` another training than `first`. The number of passes is not one. */
export function changesBetween(first: Job, next: Job): Change[] {
  const settings = [first, { ...next, train: { ...next.train, passes: first.train.passes } }].map(trainingSettings);
  return differences(settings).map(({ path, values: [from, to] }) => ({ path, from, to }));
}

/** Each path at which the `values` are not all equal. What only some of them have, such as a layer, is one difference. */
export function differences(values: unknown[], path: string[] = []): { path: string[]; values: unknown[] }[] {
  if (values.every((value) => isDeepStrictEqual(value, values[0]))) return [];
  if (!values.every(isMapping)) return [{ path, values }];
  return [...new Set(values.flatMap(Object.keys))].flatMap((key) => {
    const children = values.map((value) => (Object.hasOwn(value, key) ? value[key] : undefined));
    return differences(children, [...path, key]);
  });
}
