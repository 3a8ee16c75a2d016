// Changes how a saved model reads files, for `--set` on `scull test` and `scull predict`.

import { UsageError } from "../files/index.js";
import { documentOf, type Override } from "./document.js";
import { type Job, jobSchema } from "./schema.js";
import { givenSource } from "./source.js";

/** They say how a file is written, and nothing of what its values mean to the model. */
const KEYS: Record<string, readonly string[]> = {
  data: ["format", "encoding", "header", "delimiter", "quotes", "decimal", "sheet", "maxBadRows"],
  inputs: ["decimal", "separator"],
};

const HEADED = ["csv", "tsv", "xlsx"];

export function withReading(job: Job, overrides: readonly Override[]): Job {
  if (overrides.length === 0) return job;
  for (const { path, flag } of overrides) {
    const depth = path[0] === "inputs" ? 3 : 2;
    if (path.length === depth && Object.hasOwn(KEYS, path[0]) && KEYS[path[0]].includes(path[depth - 1])) continue;
    const keys = [...KEYS.data.map((key) => `data.${key}`), ...KEYS.inputs.map((key) => `inputs.NAME.${key}`)];
    throw new UsageError(`${flag}: a saved model can only be told how files are written: ${keys.join(", ")}`);
  }
  // The training files, and the options of their format, say nothing of a file in another.
  const format = overrides.findLast(({ path }) => path[1] === "format")?.value ?? job.data.format;
  const groupBy = "groupBy" in job.data ? job.data.groupBy : undefined;
  const header = "header" in job.data && HEADED.some((one) => one === format) ? { header: job.data.header } : {};
  const data = format === job.data.format ? job.data : { format, train: ".", groupBy, ...header };
  const name = "the saved job";
  const { value } = documentOf(name, givenSource(name, { ...job, data }), overrides, jobSchema);
  return { ...job, data: value.data, inputs: value.inputs };
}
