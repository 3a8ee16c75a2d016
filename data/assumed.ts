// The encoding of a job whose training files are not at hand, for a model that was trained elsewhere.

import { isDeepStrictEqual } from "node:util";
import { UsageError } from "../files/index.js";
import { columnsOf, type Encoding, type InputEncoding, type InputOptions, typeOf } from "./inputs/index.js";
import { checkExist, listFiles, resolveFiles } from "./paths.js";
import type { DataSpec, InputUses } from "./spec.js";

/** Nothing, if the training files are there to learn it from. `absence` says which is not. */
export async function encodingWithoutData(
  spec: DataSpec,
  { earlier }: InputUses,
): Promise<{ encoding: Encoding; absence: string } | undefined> {
  const absence = await absenceIn(spec);
  if (absence === undefined) return undefined;
  const encoding: Encoding = {};
  for (const [name, given] of Object.entries(spec.inputs)) {
    const before = earlier?.[name];
    if (before && isDeepStrictEqual(withoutFile(before.options), withoutFile(given))) {
      encoding[name] = before.encoding;
      continue;
    }
    if (before && !isDeepStrictEqual(columnsOf(name, before.options), columnsOf(name, given)))
      throw new UsageError(`${absence}. Without the training data, inputs.${name} must read the model's own columns`);
    const options = (await typeOf(given).complete?.(given, spec.data)) ?? given;
    const need = needOf(options, spec);
    if (need) throw new UsageError(`${absence}. Without the training data, inputs.${name} ${need}`);
    encoding[name] = assumed(name, options);
  }
  return { encoding, absence };
}

/** A model does not save the path of a file of names. */
const withoutFile = (options: InputOptions): InputOptions =>
  options.type === "sparse" && typeof options.names === "string" ? { ...options, names: "" } : options;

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

/** What the job must say of an input in place of what the data would show. */
function needOf(options: InputOptions, { data }: DataSpec): string | false {
  if (options.type === "text") return "has no vocabulary";
  if ("sequence" in options && options.sequence && options.maxLength === undefined) return "needs a `maxLength`";
  switch (options.type) {
    case "dense":
      if (options.standardize || options.fill === "mean") return "has no means";
      if (data.format === "libsvm" && options.firstIndex === undefined) return "needs a `firstIndex`";
      return !options.shape && "needs a `shape`";
    case "class":
      return options.classes === undefined && options.positive === undefined && "needs the number of `classes`";
    case "ids":
      return (options.below === undefined || !(options.sequence || options.shape)) && "needs `below`, and a `shape`";
    case "sparse":
      return options.size === undefined && options.names === undefined && "needs a `size`";
    case "image":
      return false;
  }
}

function assumed(name: string, options: InputOptions): InputEncoding {
  const encoding = typeOf(options).assume({ name, options });
  return options.type === "dense" && encoding.type === "dense"
    ? { ...encoding, firstIndex: options.firstIndex }
    : encoding;
}
