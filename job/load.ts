// Loads a checked job from a file and the command line's overrides.

import { dirname, resolve } from "node:path";
import { gcd } from "../compute/index.js";
import { sidesOf } from "../data/index.js";
import { isUrl } from "../files/index.js";
import { findCustoms, lacksReader } from "./code.js";
import { createDocument, type JobDocument } from "./document.js";
import { inputRoles } from "./inputs.js";
import { locateErrors } from "./network.js";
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
  resolveGroups(document.value);
  resolveKeys(document);
  checkMasks(document);
  checkStream(document);
  resolveSolver(document);
  return document;
}

/** Only a saved job may lack its code. It finds the code again by name, so a name must have one definition. */
function checkCode(document: JobDocument<Job>): void {
  if (lacksReader(document.value))
    throw document.error(["data", "reader"], "expected a function, in a job that is a JavaScript module");
  const codes = new Map<string, unknown>();
  for (const { title, path, entry } of findCustoms(document.value)) {
    if (!entry.code) throw document.error(path, `expected the code of ${title}, in a job that is a JavaScript module`);
    if ((codes.get(title) ?? entry.code) !== entry.code)
      throw document.error(path, `${title} is defined twice; give each definition a type of its own`);
    codes.set(title, entry.code);
  }
}

/** A mask that is fitted in another way than its image would no longer lie over it. */
function checkMasks(document: JobDocument<Job>): void {
  const inputs = Object.entries(document.value.inputs);
  const framingOf = ({ fit, size }: Job["inputs"][string] & { type: "image" | "mask" }): string => {
    const [height, width] = sidesOf(size);
    const unit = gcd(height, width);
    return fit === "stretch" ? fit : `${fit} to ${height / unit}:${width / unit}`;
  };
  const framings = inputs.flatMap(([, options]) => (options.type === "image" ? framingOf(options) : []));
  for (const [name, options] of inputs) {
    if (options.type !== "mask" || framings.length === 0 || framings.includes(framingOf(options))) continue;
    const message = `expected the \`fit\` and proportions of its image, ${framings.join(" or ")}, found ${framingOf(options)}`;
    throw document.error(["inputs", name], message);
  }
}

/** Gives an input of keys to each column that an evaluator's `group` or a cost's `user` names, unless it is one already. */
function resolveGroups({ inputs, evaluators, cost }: Job): void {
  function inputFor(given: string | number): string {
    const own = Object.hasOwn(inputs, given) ? inputs[given] : undefined;
    if (own && own.type !== "dense" && own.type !== "date") return String(given);
    const name = `${String(given).replaceAll(".", " ")} (group)`;
    inputs[name] = { type: "ids", column: own?.column ?? given, shape: [1], keys: true, lookalikes: "separate" };
    return name;
  }
  for (const one of evaluators)
    if (typeof one === "object" && "group" in one && one.group !== undefined) one.group = inputFor(one.group);
  for (const one of [cost].flat()) if ("user" in one && one.user !== undefined) one.user = inputFor(one.user);
}

/** Sets `keys` on the `ids` inputs that hash tables read. The readers of data need that before there is a network. */
function resolveKeys(document: JobDocument<Job>): void {
  const { inputs } = document.value;
  const { tables, labels } = locateErrors(document, () => inputRoles(document.value));
  const hashed = tables.flat();
  for (const [name, options] of Object.entries(inputs)) {
    if ("optional" in options && options.optional && !labels.includes(name))
      throw document.error(["inputs", name, "optional"], "this is for the label of a cost");
    if (options.type !== "ids") continue;
    if (hashed.includes(name)) options.keys ??= true;
    if (options.sharedKeys === false && !options.keys)
      throw document.error(["inputs", name, "sharedKeys"], "only the keys of a hash table can be kept apart by column");
    const misplaced = (["cross", "keySpace", "missing", "lookalikes"] as const).find(
      (key) => options[key] !== undefined && !options.keys,
    );
    if (misplaced)
      throw document.error(["inputs", name, misplaced], "this is for ids that a hash table reads, with a `capacity`");
  }
}
