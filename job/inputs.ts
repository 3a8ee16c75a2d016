// Which layers and costs use each of a job's inputs. Loading data needs this before there is a network.

import { type InputKinds, type InputReaders, readersOf } from "../gradientmachine/index.js";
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
