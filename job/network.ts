// Builds a job's network, and reports the model's errors at their lines in the job's file.

import { isDeepStrictEqual } from "node:util";
import { columnsOf, type Encoding, specOf } from "../data/index.js";
import { BlockSchemaError, ModelError, Network } from "../gradientmachine/index.js";
import { suggestion } from "../util/index.js";
import { expectCode } from "./code.js";
import type { JobDocument } from "./document.js";
import { listFaults } from "./fault.js";
import type { Job } from "./schema.js";
import { validate } from "./validate.js";

export function buildNetwork(job: Job, encoding: Encoding, sliceRows?: number): Network {
  expectCode(job);
  const inputs = Object.entries(job.inputs).map(([name, options]) => [name, specOf(options, encoding[name])] as const);
  return new Network(Object.fromEntries(inputs), job, sliceRows, (input) => copiesOf(job, input));
}

/** The other inputs that read the same columns as `input`. */
function copiesOf({ inputs }: Job, input: string): string[] {
  const columns = columnsOf(input, inputs[input]);
  return Object.keys(inputs).filter(
    (name) => name !== input && isDeepStrictEqual(columnsOf(name, inputs[name]), columns),
  );
}

/** Refuses a model that can only give a wrong result. Callers skip this for one that is trained already, or resumed. */
export function refuseFaults(document: JobDocument<unknown>, { faults }: Pick<Network, "faults">): void {
  if (faults.length > 0) throw listFaults(faults.map(({ path, message }) => document.error(path, message)));
}

/** Like `buildNetwork`, with errors that name their line in the job's file. */
export function buildJobNetwork(document: JobDocument<Job>, encoding: Encoding, sliceRows?: number): Network {
  return locateErrors(document, () => buildNetwork(document.value, encoding, sliceRows));
}

/** Runs `build`, and turns a ModelError into an error that names its line in the job's file. */
export function locateErrors<T>(document: JobDocument<unknown>, build: () => T): T {
  try {
    return build();
  } catch (error) {
    if (!(error instanceof ModelError)) throw error;
    const result = error instanceof BlockSchemaError ? validate(error.schema, error.value) : undefined;
    if (result && "faults" in result)
      throw listFaults(result.faults.map(({ path, message }) => document.error([...error.path, ...path], message)));
    const hint = error.unknown ? suggestion(error.unknown.found, error.unknown.choices) : "";
    throw document.error(error.path, error.message + hint);
  }
}
