// What makes two jobs the same training, wherever each runs.

import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import type { LoadedData } from "../data/index.js";
import { isMapping } from "../util/index.js";
import type { Job } from "./schema.js";

/** A job without the settings that a resumed run may change, nor the training data's path: its digest stands for it. */
function essence({ cluster: _cluster, init: _init, generate: _generate, ...job }: Job): object {
  const { checkpointEvery: _every, checkpointSeconds: _seconds, keepCheckpoints: _kept, ...train } = job.train;
  const data = {
    ...job.data,
    dir: undefined,
    train: undefined,
    validation: undefined,
    test: undefined,
    maxBadRows: undefined,
    decimal: undefined,
    scratch: undefined,
  };
  // As it is saved, which is without its code.
  return JSON.parse(JSON.stringify({ ...job, data, train, order: orderOf(job) })) as object;
}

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

/** Equal for trainers that may work together. Each may keep its copy of the data where it likes. */
export function fingerprint(job: Job, { encoding, digest }: LoadedData, frozen: number, isTimed: boolean): string {
  const { mode, wire, period, elasticity } = job.cluster;
  const identity = [
    { ...essence(job), data: undefined },
    { mode, wire, period, elasticity },
    !job.train.checkpointEvery,
    job.cluster.restarts,
    // The digest of the rows shows that they were encoded alike, unless each trainer has rows of its own.
    "split" in job.data && job.data.split === "files" && JSON.stringify(encoding, withSortedKeys),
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
  const compare = (from: unknown, to: unknown, path: string[]): Change[] => {
    if (!isMapping(from) || !isMapping(to)) return isDeepStrictEqual(from, to) ? [] : [{ path, from, to }];
    return Object.keys({ ...from, ...to }).flatMap((key) => compare(from[key], to[key], [...path, key]));
  };
  return compare(essence(first), essence({ ...next, train: { ...next.train, passes: first.train.passes } }), []);
}
