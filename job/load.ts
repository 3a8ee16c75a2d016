// From a job file and the command line's overrides to a checked job.

import { dirname, resolve } from "node:path";
import { UsageError } from "../files/index.js";
import { anchored } from "./anchoring.js";
import { customsIn, holdsCode, withCodeOf } from "./code.js";
import { documentOf, type JobDocument, type Override } from "./document.js";
import { blaming } from "./network.js";
import { type Job, jobSchema } from "./schema.js";
import { settleSolver } from "./solver.js";
import { givenSource, readJobSource } from "./source.js";
import { usesOf } from "./uses.js";

/**
 * Makes `data.dir` and `data.scratch` absolute. A path in the file starts at the file; one on the command line, at the
 * current folder. If the job is `given`, `file` is only a name for it.
 */
export async function loadJob(file: string, overrides: readonly Override[], given?: object): Promise<JobDocument<Job>> {
  const source = given ? givenSource(file, given) : await readJobSource(file);
  const document = documentOf(file, source, anchored(overrides), jobSchema);
  const { data } = document.value;
  // Only a saved job may lack it.
  if (data.format === "reader" && !data.reader)
    throw document.error(["data", "reader"], "expected a function, in a job that is a JavaScript module");
  checkCode(document);
  data.dir = resolve(dirname(file), data.dir);
  if ("scratch" in data) data.scratch &&= resolve(dirname(file), data.scratch);
  settleKeys(document);
  settleSolver(document);
  return document;
}

/** A saved job finds its code again by name, so a name must mean one thing. */
function checkCode(document: JobDocument<Job>): void {
  const codes = new Map<string, unknown>();
  for (const { title, path, entry } of customsIn(document.value)) {
    if (!entry.code) throw document.error(path, `expected the code of ${title}, in a job that is a JavaScript module`);
    if ((codes.get(title) ?? entry.code) !== entry.code)
      throw document.error(path, `${title} is defined twice; give each definition a type of its own`);
    codes.set(title, entry.code);
  }
}

/** Says which `ids` inputs hold keys, which the readers must know before there is a network. */
function settleKeys(document: JobDocument<Job>): void {
  const { inputs } = document.value;
  const hashed = blaming(document, () => usesOf(document.value)).tables.flat();
  for (const [name, options] of Object.entries(inputs)) {
    if (options.type !== "ids") continue;
    if (hashed.includes(name)) options.keys ??= true;
    if (options.sharedKeys === false && !options.keys)
      throw document.error(["inputs", name, "sharedKeys"], "only the keys of a hash table can be kept apart by column");
    const idle = (["keySpace", "missing", "lookalikes"] as const).find(
      (key) => options[key] !== undefined && !options.keys,
    );
    if (idle)
      throw document.error(["inputs", name, idle], "this is for ids that a hash table reads, with a `capacity`");
  }
}

/** Gives a saved job back its code, from the `module` that the user has named, if any. */
export async function withCodeIn(module: string | undefined, saved: Job): Promise<Job> {
  if (module === undefined) return saved;
  if (!holdsCode(saved))
    throw new UsageError(`${module}: the model was trained on ${saved.data.format} data, with no reader or other code`);
  const job = withCodeOf((await loadJob(module, [])).value, saved);
  if (job.data.format === "reader" && !job.data.reader) throw new UsageError(`${module}: the job has no data.reader`);
  return job;
}
