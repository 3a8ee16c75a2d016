// The encoding of a job whose training files are absent, for a model that was trained elsewhere.

import { isDeepStrictEqual } from "node:util";
import { UsageError } from "../files/index.js";
import {
  columnsOf,
  type Encoding,
  type InputEncoding,
  type InputOptions,
  mapReferencedFile,
  typeOf,
} from "./inputs/index.js";
import { type Input, MissingOptionError } from "./inputs/input.js";
import { checkExist, listFiles, resolveFiles } from "./io/paths.js";
import type { DataSpec, InputUses } from "./spec.js";

/** Returns nothing if the training files exist. Otherwise `absence` says which is missing. */
export async function encodingWithoutData(
  spec: DataSpec,
  { pretrained }: InputUses,
): Promise<{ encoding: Encoding; absence: string } | undefined> {
  const absence = await absenceIn(spec);
  return absence === undefined ? undefined : { encoding: await encodingFromJob(spec, pretrained, absence), absence };
}

/** Opens no file of rows. `absence` says why, in the error for an input that needs them. */
export async function encodingFromJob(
  spec: DataSpec,
  pretrained?: InputUses["pretrained"],
  absence = "No rows are read",
): Promise<Encoding> {
  const encoding: Encoding = {};
  for (const [name, given] of Object.entries(spec.inputs)) {
    const before = pretrained?.[name];
    if (before && isDeepStrictEqual(withoutFile(before.options), withoutFile(given))) {
      encoding[name] = before.encoding;
      continue;
    }
    if (before && !isDeepStrictEqual(columnsOf(name, before.options), columnsOf(name, given)))
      throw new UsageError(`${absence}. Without the training data, inputs.${name} must read the model's own columns`);
    const options = (await typeOf(given).loadReferencedFiles?.(given, spec.data)) ?? given;
    encoding[name] = encodingFromOptions(
      { name, options },
      spec,
      `${absence}. Without the training data, inputs.${name}`,
    );
  }
  return encoding;
}

/** A model does not save the path of a file that an input names. */
const withoutFile = (options: InputOptions): InputOptions => mapReferencedFile(options, () => "");

async function absenceIn({ data }: DataSpec): Promise<string | undefined> {
  if (data.format === "random") return undefined;
  try {
    checkExist(await listFiles(resolveFiles(data.dir, data.train)));
    return undefined;
  } catch (error) {
    if (error instanceof UsageError) return error.message;
    throw error;
  }
}

/** `subject` starts the message if the job says too little of the input. */
function encodingFromOptions(input: Input<InputOptions>, { data }: DataSpec, subject: string): InputEncoding {
  const { options } = input;
  if (options.type === "text") throw new UsageError(`${subject} has no vocabulary`);
  if (options.type === "buckets" || options.type === "date") throw new UsageError(`${subject} has no range`);
  if (options.type === "dense") {
    if (options.standardize || options.fill === "mean") throw new UsageError(`${subject} has no means`);
    if (options.transform === "quantile") throw new UsageError(`${subject} has no quantiles`);
    if (data.format === "libsvm" && options.firstIndex === undefined)
      throw new UsageError(`${subject} needs a \`firstIndex\``);
  }
  try {
    return {
      ...typeOf(options).encodingFromOptions(input),
      ...(options.type === "dense" && { firstIndex: options.firstIndex }),
    };
  } catch (error) {
    throw error instanceof MissingOptionError ? new UsageError(`${subject} needs ${error.option}`) : error;
  }
}
