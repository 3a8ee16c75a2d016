// What a job may and must have if it follows a stream, or publishes while it trains.

import { isStream } from "../data/index.js";
import { evaluatorOf } from "../gradientmachine/index.js";
import { isSolver, nameOfMethod } from "../optimizers/index.js";
import { modes } from "../pserver/index.js";
import { splitsFiles } from "./cluster.js";
import type { JobDocument } from "./document.js";
import { plateauPatienceOf } from "./plateau.js";
import { listFaults } from "./fault.js";
import type { Job } from "./schema.js";

const STREAM_PUBLISH_SECONDS = 60;

/** Each file of a stream is a pass, and there is no last one. */
export const passesOf = ({ data, train }: Job): number => (isStream(data) ? Infinity : train.passes);

export const publishSecondsOf = ({ data, train }: Job): number | undefined =>
  train.publishSeconds ?? (isStream(data) ? STREAM_PUBLISH_SECONDS : undefined);

export function checkStream(document: JobDocument<Job>): void {
  const faults = [...faultsIn(document.value)].map(([path, message]) => document.error(path.split("."), message));
  if (faults.length > 0) throw listFaults(faults);
}

function* faultsIn(job: Job): Generator<[path: string, message: string]> {
  const { data, train, optimizer, cluster } = job;
  if (isSolver(optimizer) && publishSecondsOf(job))
    yield [
      isStream(data) ? "data.follow" : "train.publishSeconds",
      `${nameOfMethod(optimizer)} solves for all the rows at once; take an optimizer such as adagrad or ftrl`,
    ];
  if (!isStream(data) || data.format === "random") return;
  if (["idx", "npy", "images"].includes(data.format))
    yield ["data.follow", `expected a format of one file at a time, found ${data.format}`];
  const scored =
    "under data.follow each batch is scored before it is trained on, and the newest weights are kept; remove this key";
  if (data.validation !== undefined) yield ["data.validation", scored];
  for (const key of ["best", "patience"] as const) if (train[key] !== undefined) yield [`train.${key}`, scored];
  if (plateauPatienceOf(job) !== undefined) yield ["optimizer.schedule", scored];
  if (train.passes > 1) yield ["train.passes", "under data.follow each row is trained on once; remove this key"];
  if (splitsFiles(data))
    yield ["data.split", "under data.follow trainer 0 reads every file, and shares its rows; remove this key"];
  if (modes[cluster.mode].isAsynchronous)
    yield ["cluster.mode", "data.follow needs trainers that take each batch together, as under sync"];
  const ranking = job.evaluators.map(evaluatorOf).find(({ definition }) => !definition.observe);
  if (ranking) yield ["evaluators", `${ranking.name} needs a fixed catalogue, which data.follow does not have`];
}
