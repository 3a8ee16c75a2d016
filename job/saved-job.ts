// The job that a model holds: its paths are removed, and `--set` may change only how it reads files.

import { win32 } from "node:path";
import { type FileSet, isHoldOut, mapReferencedFile, windowOf } from "../data/index.js";
import { UsageError } from "../files/index.js";
import { createDocument } from "./document.js";
import type { Override } from "./overrides.js";
import { type Job, jobSchema } from "./schema.js";
import { objectSource } from "./source.js";

/** A path's base name. `win32` takes both kinds of slash, so the path may be from any system. */
const lastName = (path: string): string => win32.basename(path) || ".";

function lastNames(set: FileSet): unknown {
  if (typeof set === "string") return lastName(set);
  if (Array.isArray(set)) return set.map(lastNames);
  return Object.fromEntries(Object.entries(set).map(([input, path]) => [input, lastName(path as string)]));
}

/**
 * Paths reveal the machine that a job ran on, and people share models. Files keep their base names, whose extensions
 * say which later files have the training format. Nothing opens them.
 */
export function withoutPaths(job: Job): Job {
  const inputs = Object.entries(job.inputs).map(
    ([name, options]) => [name, mapReferencedFile(options, lastName)] as const,
  );
  const data = { ...job.data, dir: "." };
  if (data.format !== "random") {
    const { train, validation, test } = data;
    Object.assign(data, {
      train: lastNames(train),
      validation: isHoldOut(validation) ? validation : validation && lastNames(validation),
      test: test && lastNames(test),
      scratch: undefined,
    });
    if ("join" in data) data.join &&= [data.join].flat().map((join) => ({ ...join, file: lastName(join.file) }));
  }
  const init = job.init.from === undefined ? job.init : { ...job.init, from: lastName(job.init.from) };
  return { ...job, data, init, inputs: Object.fromEntries(inputs) };
}

/** The keys that say how a file is written, and not what its values mean to the model. */
const FORMAT_KEYS: Record<string, readonly string[]> = {
  data: ["format", "encoding", "header", "delimiter", "quotes", "decimal", "sheet", "maxBadRows"],
  inputs: ["decimal", "separator"],
};

const FORMATS_WITH_HEADER = ["csv", "tsv", "xlsx"];

/** Applies `--set` on `scull test` and `scull predict`. */
export function overrideFormat(job: Job, overrides: readonly Override[]): Job {
  if (overrides.length === 0) return job;
  for (const { path, flag } of overrides) {
    const depth = path[0] === "inputs" ? 3 : 2;
    if (path.length === depth && Object.hasOwn(FORMAT_KEYS, path[0]) && FORMAT_KEYS[path[0]].includes(path[depth - 1]))
      continue;
    const keys = [
      ...FORMAT_KEYS.data.map((key) => `data.${key}`),
      ...FORMAT_KEYS.inputs.map((key) => `inputs.NAME.${key}`),
    ];
    throw new UsageError(`${flag}: a saved model can only be told how files are written: ${keys.join(", ")}`);
  }
  // A change of format drops the old format's options, but for the grouping, the windows and the header.
  const format = overrides.findLast(({ path }) => path[1] === "format")?.value ?? job.data.format;
  const groupBy = "groupBy" in job.data ? job.data.groupBy : undefined;
  const window = windowOf(job.data);
  const header =
    "header" in job.data && FORMATS_WITH_HEADER.some((one) => one === format) ? { header: job.data.header } : {};
  const data =
    format === job.data.format ? job.data : { format, train: ".", groupBy, ...(window && { window }), ...header };
  const name = "the saved job";
  const { value } = createDocument(name, objectSource(name, { ...job, data }), overrides, jobSchema);
  return { ...job, data: value.data, inputs: value.inputs };
}
