// `data.split: files`: trainers that each hold their own files, and what they must know of one another's.

import type { InitialState } from "../checkpoint/index.js";
import { range } from "../compute/index.js";
import { type Dataset, digestOf } from "../data/index.js";
import { type Job, type JobDocument, splitsFiles } from "../job/index.js";

export function isSplit({ data, cluster }: Job): boolean {
  return splitsFiles(data) && cluster.trainers > 1;
}

/** A trainer's rows make its one slice, so the number of trainers decides what is in each batch. */
export function checkSplit(document: JobDocument<Job>, origin: InitialState): void {
  const { data, cluster } = document.value;
  if (!splitsFiles(data)) return;
  const { trainers, slices = trainers } = cluster;
  if (cluster.mode === "async" && trainers > 1)
    throw document.error(["data", "split"], "an async job hands any batch to any trainer, so each needs all the files");
  if (slices !== trainers) {
    const message = `expected ${trainers}, a slice for each trainer, since data.split is files; found ${slices}`;
    throw document.error(["cluster", "slices"], message);
  }
  if (origin.slices !== undefined && origin.slices !== trainers) {
    const message = `--resume cannot change this from ${origin.slices} to ${trainers}, since data.split is files`;
    throw document.error(["cluster", "trainers"], message);
  }
}

export interface Census {
  /** The training rows of each trainer. */
  readonly counts: readonly number[];
  /** Stands for all of them. */
  readonly digest: string;
}

/** `sum` adds up a list from every trainer. Each fills in its own places, and leaves the others zero. */
export async function takeCensus(
  own: Dataset,
  rank: number,
  trainers: number,
  sum: (values: number[]) => Promise<number[]>,
): Promise<Census> {
  const all = await sum(range(trainers).flatMap((other) => (other === rank ? [own.count, own.checksum] : [0, 0])));
  const parts = range(trainers).map((other) => ({ count: all[2 * other], checksum: all[2 * other + 1] }));
  return { counts: parts.map(({ count }) => count), digest: parts.map(digestOf).join(" ") };
}
