// Loads a checked job from a file and the command line's overrides.

import { dirname, resolve } from "node:path";
import { isUrl } from "../files/index.js";
import { checkCode } from "./code.js";
import { createDocument, type JobDocument } from "./document.js";
import { resolveInputs } from "./inputs.js";
import { type Override, resolveOverrides } from "./overrides.js";
import { type Job, jobSchema } from "./schema.js";
import { resolveSolver } from "./solver.js";
import { objectSource, readJobSource } from "./source.js";
import { checkStream } from "./stream.js";

/**
 * Makes `data.dir`, `data.scratch` and `init.from` absolute. A path in the file starts at the file; one on the command line, at the
 * current folder. If the job is `given`, `file` is only a name for it.
 */
export async function loadJob(file: string, overrides: readonly Override[], given?: object): Promise<JobDocument<Job>> {
  const source = given ? objectSource(file, given) : await readJobSource(file);
  const document = createDocument(file, source, resolveOverrides(overrides), jobSchema);
  const { data, init } = document.value;
  checkCode(document);
  data.dir = resolve(dirname(file), data.dir);
  if ("scratch" in data) data.scratch &&= resolve(dirname(file), data.scratch);
  if (init.from !== undefined && !isUrl(init.from)) init.from = resolve(data.dir, init.from);
  resolveInputs(document);
  checkStream(document);
  resolveSolver(document);
  return document;
}
