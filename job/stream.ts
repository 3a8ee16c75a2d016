// What a job may and must have if it follows a stream, or publishes while it trains.

import { isStream } from "../data/index.js";
import { evaluatorOf } from "../gradientmachine/index.js";
import { isSolver, nameOfMethod } from "../optimizers/index.js";
import { modes } from "../pserver/index.js";
import { splitsFiles } from "./cluster.js";
import type { JobDocument } from "./document.js";
import type { Job } from "./schema.js";

const STREAM_PUBLISH_SECONDS = 60;

/** Each file of a stream is a pass, and there is no last one. */
export const passesOf = ({ data, train }: Job): number => (isStream(data) ? Infinity : train.passes);

export const publishSecondsOf = ({ data, train }: Job): number | undefined =>
  train.publishSeconds ?? (isStream(data) ? STREAM_PUBLISH_SECONDS : undefined);

export function checkStream(document: JobDocument<Job>): void {
  const job = document.value;
  const { data, train, optimizer, cluster } = job;
  const refuse = (path: string, message: string): never => {
    throw document.error(path.split("."), message);
  };
  if (isSolver(optimizer) && publishSecondsOf(job))
    refuse(
      isStream(data) ? "data.follow" : "train.publishSeconds",
      `${nameOfMethod(optimizer)} solves for all the rows at once; take an optimizer such as adagrad or ftrl`,
    );
  if (!isStream(data) || data.format === "random") return;
  if (["idx", "npy", "images"].includes(data.format))
    refuse("data.follow", `expected a format of one file at a time, found ${data.format}`);
  const scored =
    "under data.follow each batch is scored before it is trained on, and the newest weights are kept; remove this key";
  if (data.validation !== undefined) refuse("data.validation", scored);
  for (const key of ["best", "patience"] as const) if (train[key] !== undefined) refuse(`train.${key}`, scored);
  if ("schedule" in optimizer && optimizer.schedule?.type === "plateau") refuse("optimizer.schedule", scored);
  if (train.passes > 1) refuse("train.passes", "under data.follow each row is trained on once; remove this key");
  if (splitsFiles(data))
    refuse("data.split", "under data.follow trainer 0 reads every file, and shares its rows; remove this key");
  if (modes[cluster.mode].isAsynchronous)
    refuse("cluster.mode", "data.follow needs trainers that take each batch together, as under sync");
  const ranking = job.evaluators.map(evaluatorOf).find(({ definition }) => !definition.observe);
  if (ranking) refuse("evaluators", `${ranking.name} needs a fixed catalogue, which data.follow does not have`);
}
