// Notes on the keys that a job sets, and that its training does not use.

import { isLinear } from "../optimizers/index.js";
import type { JobDocument } from "./document.js";
import type { Job } from "./schema.js";

/** A trainer `isAlone` if it has no servers and no peers. */
export function describeIgnoredKeys({ value, isSet }: JobDocument<Job>, isAlone: boolean): string[] {
  const { cluster, optimizer } = value;
  const notes: string[] = [];
  // `sync` gives a lone trainer's result anyway.
  if (isAlone && cluster.mode !== "sync")
    notes.push(`cluster.mode: ${cluster.mode} is ignored, since there is one trainer and no server`);
  if (isAlone && cluster.wire !== "f32")
    notes.push(`cluster.wire: ${cluster.wire} is ignored, since there is one trainer and no server`);
  if (!isLinear(optimizer)) return notes;
  const reason = `since ${optimizer.type} trains on all rows at once`;
  if (isSet(["train", "batchSize"])) notes.push(`train.batchSize applies only to scoring and predicting, ${reason}`);
  if (isSet(["train", "shuffle"])) notes.push(`train.shuffle is ignored, ${reason}`);
  return notes;
}
