// The score of the best constant answer, which a model must beat to have learned anything.

import { product } from "../compute/index.js";
import { BadRows, type FileSet, readRows, specOf, type Values } from "./data/index.js";
import { Moments } from "./data/inputs/moments.js";
import type { Facts } from "./run/saved.js";

export interface Baseline {
  readonly answer: "majority" | "mean";
  readonly evaluator: "accuracy" | "rmse";
  readonly score: number;
}

/** For the label of the first cost, over the rows or tokens of `files`. A set of classes has none. */
export async function baselineOf({ job, encoding }: Facts<"model">, files: FileSet): Promise<Baseline | undefined> {
  const [{ label }] = [job.cost].flat();
  const spec = specOf(job.inputs[label], encoding[label]);
  async function* labels(): AsyncGenerator<Values> {
    const badRows = new BadRows("maxBadRows" in job.data ? job.data.maxBadRows : 0);
    for await (const { values } of readRows(job, encoding, files, { inputs: [label], badRows }))
      yield "starts" in values[label] ? values[label].values : values[label];
  }
  if (spec.type !== "dense")
    return { answer: "majority", evaluator: "accuracy", score: await commonestShare(labels()) };
  if (job.inputs[label].type !== "dense") return undefined;
  return { answer: "mean", evaluator: "rmse", score: (await spread(labels(), product(spec.shape))) / spec.divideBy };
}

async function commonestShare(pieces: AsyncIterable<Values>): Promise<number> {
  const counts = new Map<number, number>();
  let [most, all] = [0, 0];
  for await (const piece of pieces) {
    for (const id of piece) most = Math.max(most, counts.set(id, (counts.get(id) ?? 0) + 1).get(id)!);
    all += piece.length;
  }
  return most / all;
}

/** The root of the mean squared distance of each of a row's `size` values from that value's mean. */
async function spread(pieces: AsyncIterable<Values>, size: number): Promise<number> {
  const moments = new Moments();
  let all = 0;
  for await (const piece of pieces) for (const value of piece) moments.add(all++ % size, value);
  return Math.sqrt(moments.squaredDeviations / all);
}
