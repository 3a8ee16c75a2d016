// A job as it was resolved at the start of a run, for the processes that the run starts later. Its file may have changed by then.

import { UsageError } from "../files/index.js";
import { customsIn, holdsCode, withCodeOf } from "./code.js";
import { documentOf, type JobDocument } from "./document.js";
import { type Job, jobSchema } from "./schema.js";
import { givenSource, readJobSource } from "./source.js";

/** It crosses to another process as JSON, which drops any code. */
export interface JobSnapshot {
  readonly file: string;
  readonly job: Job;
}

/** Only a job that holds code reads its file again, and takes nothing else from it. */
export async function restoreJob({ file, job }: JobSnapshot): Promise<JobDocument<Job>> {
  const document = documentOf(file, givenSource(file, job), [], jobSchema);
  if (!holdsCode(document.value)) return document;
  const value = withCodeOf((await readJobSource(file)).value as Job, document.value);
  const lacksReader = value.data.format === "reader" && !value.data.reader;
  const lacking = lacksReader ? "its reader" : customsIn(value).find(({ entry }) => !entry.code)?.title;
  if (lacking) throw new UsageError(`${file} has lost the code of ${lacking} since the run began`);
  return { ...document, value };
}
