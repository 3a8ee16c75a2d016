// From a job file and the command line's overrides to a checked job, and from that to its network.

import { dirname, resolve } from "node:path";
import { UsageError } from "../../files/index.js";
import {
  hashedInputs,
  type InputKinds,
  MisfitError,
  ModelError,
  modelShape,
  Network,
} from "../../gradientmachine/index.js";
import { type Encoding, specOf } from "../data/index.js";
import { nearest } from "../nearest.js";
import { customsIn, expectCode, holdsCode, withCodeOf } from "./code.js";
import { type JobDocument, type Override, documentOf } from "./document.js";
import { isMapping, listFaults, startsWith } from "./fault.js";
import { type Job, jobSchema } from "./schema.js";
import { settleSolver } from "./solver.js";
import { givenSource, readJobSource } from "./source.js";
import { validate } from "./validate.js";

/** `overrides` with their paths to data made absolute, from the current folder. */
export function anchored(overrides: readonly Override[]): Override[] {
  const fromHere = (value: unknown): unknown => {
    if (Array.isArray(value)) return value.map(fromHere);
    if (isMapping(value)) return Object.fromEntries(Object.entries(value).map(([key, path]) => [key, fromHere(path)]));
    return typeof value === "string" || typeof value === "number" ? resolve(String(value)) : value;
  };
  return overrides.map((override) => {
    const { path, value } = override;
    if (path[0] === "parameters") return withWholeName(override);
    if (path.length > 3 && startsWith(path, ["init", "names"]))
      return { ...override, path: ["init", "names", path.slice(2).join(".")] };
    if (path[0] !== "data") return override;
    if (path.length === 1 && isMapping(value))
      return {
        ...override,
        value: {
          ...value,
          dir: fromHere(value.dir ?? "."),
          ...("scratch" in value && { scratch: fromHere(value.scratch) }),
        },
      };
    if (path[1] === "validation" && typeof value === "number") return override;
    return ["dir", "scratch", "train", "validation", "test"].includes(path[1])
      ? { ...override, value: fromHere(value) }
      : override;
  });
}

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

/** A key of `parameters` may hold dots, as in `--set parameters.out.weight.prune=0.5`. It runs up to the option. */
function withWholeName(override: Override): Override {
  const [{ path, value }, options] = [override, modelShape.parameters.unwrap().valueType.shape];
  const nested = path.findIndex((key, i) => i > 1 && (key === "initializer" || key === "optimizer"));
  const isEntry = isMapping(value) || (value === null && !Object.hasOwn(options, path.at(-1)!));
  const end = nested > 0 ? nested : path.length - Number(!isEntry);
  return end > 2 ? { ...override, path: [path[0], path.slice(1, end).join("."), ...path.slice(end)] } : override;
}

/** Says which `ids` inputs hold keys, which the readers must know before there is a network. */
function settleKeys(document: JobDocument<Job>): void {
  const { inputs } = document.value;
  const kindOf = (options: Job["inputs"][string]): InputKinds[string] => {
    if (options.type === "text") return { type: "ids", sequence: true };
    return options.type === "image" || (options.type === "class" && options.multiple) ? { type: "dense" } : options;
  };
  const kinds = Object.fromEntries(Object.entries(inputs).map(([name, options]) => [name, kindOf(options)]));
  const hashed = blaming(document, () => hashedInputs(document.value, kinds));
  for (const [name, options] of Object.entries(inputs)) {
    if (options.type !== "ids") continue;
    if (hashed.includes(name)) options.keys ??= true;
    if (options.sharedKeys === false && !options.keys)
      throw document.error(["inputs", name, "sharedKeys"], "only the keys of a hash table can be kept apart by column");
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

export function networkOf(job: Job, encoding: Encoding, sliceRows?: number): Network {
  expectCode(job);
  const inputs = Object.entries(job.inputs).map(([name, options]) => [name, specOf(options, encoding[name])] as const);
  return new Network(Object.fromEntries(inputs), job, sliceRows);
}

/** As `networkOf`, blaming a fault on its line of the job file. */
export function checkedNetworkOf(document: JobDocument<Job>, encoding: Encoding, sliceRows: number): Network {
  return blaming(document, () => networkOf(document.value, encoding, sliceRows));
}

/** Words a fault of the model as one of the document. */
export function blaming<T>(document: JobDocument<unknown>, build: () => T): T {
  try {
    return build();
  } catch (error) {
    if (!(error instanceof ModelError)) throw error;
    const result = error instanceof MisfitError ? validate(error.schema, error.value) : undefined;
    if (result && "faults" in result)
      throw listFaults(
        result.faults.map(({ path, message }) => document.error([...error.path, ...path], message).message),
      );
    const suggestion = error.unknown && nearest(error.unknown.found, error.unknown.choices);
    throw document.error(error.path, error.message + (suggestion ? `; did you mean "${suggestion}"?` : ""));
  }
}
