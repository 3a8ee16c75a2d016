// A job's network, and the faults of its model as faults of the job's file.

import { isDeepStrictEqual } from "node:util";
import { type Encoding, specOf } from "../data/index.js";
import { MisfitError, ModelError, Network } from "../gradientmachine/index.js";
import { suggestion } from "../util/index.js";
import { expectCode } from "./code.js";
import type { JobDocument } from "./document.js";
import { listFaults } from "./fault.js";
import type { Job } from "./schema.js";
import { validate } from "./validate.js";

export function networkOf(job: Job, encoding: Encoding, sliceRows?: number): Network {
  expectCode(job);
  const inputs = Object.entries(job.inputs).map(([name, options]) => [name, specOf(options, encoding[name])] as const);
  return new Network(Object.fromEntries(inputs), job, sliceRows, (input) => copiesOf(job, input));
}

/** The other inputs that read the same columns as a sequence. One that names none reads the column of its own name. */
function copiesOf({ inputs }: Job, input: string): string[] {
  const columnsOf = (name: string): unknown[] => {
    const options = inputs[name];
    return [("columns" in options ? options.columns : undefined) ?? options.column ?? name].flat();
  };
  const isCopy = (name: string): boolean => isDeepStrictEqual(columnsOf(name), columnsOf(input));
  return Object.keys(inputs).filter((name) => name !== input && isCopy(name));
}

/** Refuses a model that can only give a wrong result. One that is already trained, or being resumed, is not asked. */
export function refuseFaults(document: JobDocument<unknown>, { faults }: Pick<Network, "faults">): void {
  const lines = faults.map(({ path, message }) => document.error(path, message).message);
  if (lines.length > 0) throw listFaults([...new Set(lines)]);
}

/** As `networkOf`, blaming a fault on its line of the job file. */
export function checkedNetworkOf(document: JobDocument<Job>, encoding: Encoding, sliceRows?: number): Network {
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
    const hint = error.unknown ? suggestion(error.unknown.found, error.unknown.choices) : "";
    throw document.error(error.path, error.message + hint);
  }
}
