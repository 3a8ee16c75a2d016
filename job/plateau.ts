// A run has one count of plateaus, which the job's optimizer defines and all `plateau` schedules follow.

import { isSolver, type Schedule } from "../optimizers/index.js";
import type { JobDocument } from "./document.js";
import type { Job } from "./schema.js";

const patienceOf = (schedule?: Schedule): number | undefined =>
  schedule?.type === "plateau" ? schedule.patience : undefined;

/** The passes without a new best that make a plateau, if the job counts plateaus. */
export const plateauPatienceOf = ({ optimizer }: Job): number | undefined =>
  isSolver(optimizer) ? undefined : patienceOf(optimizer.schedule);

export function checkPlateau(document: JobDocument<Job>): void {
  const job = document.value;
  const patience = plateauPatienceOf(job);
  const others = [
    { path: ["cluster", "outer"], optimizer: job.cluster.outer },
    ...Object.entries(job.parameters).map(([name, { optimizer }]) => ({
      path: ["parameters", name, "optimizer"],
      optimizer,
    })),
  ];
  for (const { path, optimizer } of others) {
    if ((patienceOf(optimizer?.schedule) ?? patience) !== patience)
      throw document.error([...path, "schedule"], "needs optimizer.schedule to be a plateau with the same patience");
  }
  if (patience !== undefined && patience >= (job.train.patience ?? Infinity))
    throw document.error(
      ["optimizer", "schedule", "patience"],
      `expected less than train.patience (${job.train.patience}), which would stop the run before the rate falls`,
    );
}
