// `data.split: files`: trainers that each hold their own files, and what they must know of one another's.

import { checkDigest, type InitialState } from "../checkpoint/index.js";
import { range } from "../compute/index.js";
import { type Dataset, digestOf, type LoadedData } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { type Job, type JobDocument, type RunEvents, splitsFiles } from "../job/index.js";
import { modes, type ProcessGroup } from "../pserver/index.js";
import { type PassPlan, type SliceAssignment, splitPlan, stepRowsOf } from "./pass-plan.js";

type DatasetSummary = Pick<Dataset, "count" | "checksum">;

export function isSplit({ data, cluster }: Job): boolean {
  return splitsFiles(data) && cluster.trainers > 1;
}

/** A trainer's rows make its one slice, so the number of trainers decides what is in each batch. */
export function checkSplit(document: JobDocument<Job>, initial: InitialState): void {
  const { data, cluster } = document.value;
  if (!splitsFiles(data)) return;
  const { trainers, slices = trainers } = cluster;
  if ([document.value.cost].flat().some(({ type }) => type === "inBatchSoftmax"))
    throw document.error(
      ["data", "split"],
      "inBatchSoftmax counts the items of all the rows, so each trainer needs all the files",
    );
  if (modes[cluster.mode].isAsynchronous && trainers > 1)
    throw document.error(["data", "split"], "an async job hands any batch to any trainer, so each needs all the files");
  if (slices !== trainers) {
    const message = `expected ${trainers}, a slice for each trainer, since data.split is files; found ${slices}`;
    throw document.error(["cluster", "slices"], message);
  }
  if (initial.slices !== undefined && initial.slices !== trainers) {
    const message = `--resume cannot change this from ${initial.slices} to ${trainers}, since data.split is files`;
    throw document.error(["cluster", "trainers"], message);
  }
}

/** Gathers every trainer's count of rows and checksum, which `digest` then stands for. */
export async function planSplitPass(
  replica: { job: Job; data: LoadedData; initial: InitialState; events: RunEvents },
  assignment: SliceAssignment,
  group: ProcessGroup,
): Promise<PassPlan & { digest: string }> {
  const summaries = await gatherSummaries(group, assignment, replica.data.train);
  const counts = summaries.map(({ count }) => count);
  if (counts.every((rows) => rows === 0)) throw new UsageError("data.train: the files have no rows");
  const digest = summaries.map(digestOf).join(" ");
  checkDigest(replica.initial, digest);
  replica.events.note(`The trainers hold ${counts.join(", ")} rows`);
  return { ...splitPlan(counts, stepRowsOf(replica.job), assignment), digest };
}

/** Every trainer's count of rows and checksum, by rank. */
export async function gatherSummaries(
  group: ProcessGroup,
  { rank, trainers }: SliceAssignment,
  own?: DatasetSummary,
): Promise<DatasetSummary[]> {
  const terms = range(trainers).flatMap((other) => (own && other === rank ? [own.count, own.checksum] : [0, 0]));
  const all = await group.allReduce(terms);
  return range(trainers).map((other) => ({ count: all[2 * other], checksum: all[2 * other + 1] }));
}
