// What a job's inputs read, and which layers and costs use them. Loading data needs this before there is a network.

import { type InputKinds, type InputReaders, readersOf } from "../gradientmachine/index.js";
import type { Job } from "./schema.js";

export interface InputRoles extends InputReaders {
  /** The label of each cost. */
  readonly labels: string[];
}

function kindOf(options: Job["inputs"][string]): InputKinds[string] {
  if (options.type === "text") return { type: "ids", sequence: true };
  return options.type === "image" || (options.type === "class" && options.multiple) ? { type: "dense" } : options;
}

/** The columns that an input reads. One that names none reads the column of its own name. */
export function inputColumns({ inputs }: Job, name: string): unknown[] {
  const options = inputs[name];
  return [("columns" in options ? options.columns : undefined) ?? options.column ?? name].flat();
}

/** Throws ModelError. */
export function inputRoles(job: Job): InputRoles {
  const kinds = Object.entries(job.inputs).map(([name, options]) => [name, kindOf(options)] as const);
  return { ...readersOf(job, Object.fromEntries(kinds)), labels: [job.cost].flat().map(({ label }) => label) };
}
