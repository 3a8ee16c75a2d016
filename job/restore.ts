// Restores the code of a job that has been saved, or sent to another process, as JSON.

import { UsageError } from "../files/index.js";
import { findCustoms, holdsCode, lacksReader, withCodeFrom } from "./code.js";
import { createDocument, type JobDocument } from "./document.js";
import { loadJob } from "./load.js";
import { type Job, jobSchema } from "./schema.js";
import { objectSource, readJobSource } from "./source.js";

/** Gives a saved job back its code, from the `module` that the user has named, if any. */
export async function loadCode(module: string | undefined, saved: Job): Promise<Job> {
  if (module === undefined) return saved;
  if (!holdsCode(saved))
    throw new UsageError(`${module}: the model was trained on ${saved.data.format} data, with no reader or other code`);
  const job = withCodeFrom((await loadJob(module, [])).value, saved);
  if (lacksReader(job)) throw new UsageError(`${module}: the job has no data.reader`);
  return job;
}

/**
 * A job as it was resolved at the start of a run, for processes that start later, when its file may have changed. The
 * snapshot travels as JSON, which drops any code.
 */
export interface JobSnapshot {
  readonly file: string;
  readonly job: Job;
}

/** Only a job that holds code reads its file again, and takes nothing else from it. */
export async function restoreJob({ file, job }: JobSnapshot): Promise<JobDocument<Job>> {
  const document = createDocument(file, objectSource(file, job), [], jobSchema);
  if (!holdsCode(document.value)) return document;
  const value = withCodeFrom((await readJobSource(file)).value as Job, document.value);
  const lacking = lacksReader(value) ? "its reader" : findCustoms(value).find(({ entry }) => !entry.code)?.title;
  if (lacking) throw new UsageError(`${file} has lost the code of ${lacking} since the run began`);
  return { ...document, value };
}
