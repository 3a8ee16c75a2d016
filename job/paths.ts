// The paths in a job. They tell of the machine that it ran on, so a model, which people pass on, is saved without them.

import { win32 } from "node:path";
import type { FileSet } from "../data/index.js";
import type { Job } from "./schema.js";

/** Windows' rule cuts at both kinds of slash. */
const lastName = (path: string): string => win32.basename(path) || ".";

function lastNames<Set extends FileSet>(set: Set): Set {
  if (typeof set === "string") return lastName(set) as Set;
  if (Array.isArray(set)) return set.map(lastNames) as FileSet as Set;
  return Object.fromEntries(
    Object.entries<string>(set as never).map(([input, path]) => [input, lastName(path)]),
  ) as Set;
}

/** Files keep their own names, whose endings say which later files have the training format. Nothing opens them. */
export function withoutPaths(job: Job): Job {
  const inputs = Object.entries(job.inputs).map(([name, options]) => {
    const hasFile = options.type === "sparse" && typeof options.names === "string";
    return [name, hasFile ? { ...options, names: lastName(options.names as string) } : options] as const;
  });
  const data = { ...job.data, dir: "." };
  if (data.format !== "random") {
    const { train, validation, test } = data;
    Object.assign(data, {
      train: lastNames(train),
      validation: typeof validation === "number" ? validation : validation && lastNames(validation),
      test: test && lastNames(test),
      scratch: undefined,
    });
  }
  return { ...job, data, inputs: Object.fromEntries(inputs) };
}
