// Completes and checks a job's inputs, by the layers and costs that use them. Loading data needs this before there is a network.

import { gcd } from "../compute/index.js";
import { sidesOf } from "../data/index.js";
import { type InputKinds, type InputReaders, readersOf } from "../gradientmachine/index.js";
import type { JobDocument } from "./document.js";
import { locateErrors } from "./network.js";
import type { Job } from "./schema.js";

interface InputRoles extends InputReaders {
  /** The label of each cost. */
  readonly labels: string[];
}

function kindOf(options: Job["inputs"][string]): InputKinds[string] {
  if (options.type === "text" || options.type === "subwords") return { type: "ids", sequence: true };
  if (options.type === "buckets") return { type: "ids" };
  return options.type === "image" ||
    options.type === "mask" ||
    options.type === "date" ||
    (options.type === "class" && options.multiple)
    ? { type: "dense" }
    : options;
}

/** Throws ModelError. */
export function inputRoles(job: Job): InputRoles {
  const kinds = Object.entries(job.inputs).map(([name, options]) => [name, kindOf(options)] as const);
  return {
    ...readersOf(job, Object.fromEntries(kinds)),
    labels: [job.cost].flat().flatMap((cost) => ("label" in cost ? cost.label : [])),
  };
}

export function resolveInputs(document: JobDocument<Job>): void {
  resolveGroups(document.value);
  resolveKeys(document);
  checkMasks(document);
}

/** A mask must be cropped, padded or stretched as its image is, or their pixels would not line up. */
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

/** Sets `keys` on the `ids` inputs that hash tables read. */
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
