// The body of an inference over HTTP: JSON, which raw tensors may follow, as in Triton's binary tensor extension.

import { z } from "zod";
import { UsageError } from "../../api/index.js";
import { quote } from "../errors.js";
import { parseJson } from "../json.js";
import type { ServedModel } from "../served-model.js";
import { decodeRaw, encodeRaw, inputError, parseDatatype, type Tensor } from "./datatypes.js";
import { parseShape } from "./inputs.js";
import { infer } from "./service.js";

/** Gives the bytes of JSON in a body that has raw tensors too. */
export const JSON_LENGTH_HEADER = "inference-header-content-length";

const inputSchema = z.object({
  name: z.string(),
  datatype: z.unknown(),
  shape: z.unknown(),
  data: z.unknown().optional(),
  parameters: z.object({ binary_data_size: z.int().nonnegative().optional() }).nullish(),
});

const outputSchema = z.object({
  name: z.string(),
  parameters: z.object({ binary_data: z.boolean().optional() }).nullish(),
});

/** Items are checked one at a time, so that a long list of wrong ones makes one error. */
const listSchema = z.custom<unknown[]>(Array.isArray, "expected a list");

const requestSchema = z.object({
  id: z.string().nullish(),
  parameters: z.record(z.string(), z.unknown()).nullish(),
  inputs: listSchema,
  outputs: listSchema.nullish(),
});

interface Answer {
  readonly json: string;
  /** Empty if all the values are in the JSON. */
  readonly raw: readonly Buffer[];
}

export async function inferFromBody(
  served: ServedModel,
  body: Buffer,
  jsonLength: unknown,
  isCancelled: () => boolean,
): Promise<Answer> {
  const split = parseLength(jsonLength, body.length);
  const request = check(requestSchema, parseJson(body.subarray(0, split)));
  const parameters = request.parameters ?? {};
  const inputs = readInputs(request.inputs, body.subarray(split));
  const wanted = (request.outputs ?? []).map((output, i) => check(outputSchema, output, "outputs", i));
  const names = wanted.map(({ name }) => name);
  const tensors = await infer(served, { inputs, parameters, outputs: names, bytes: body.length, isCancelled });

  const raw: Buffer[] = [];
  const outputs = tensors.map((tensor) => {
    const { values, ...described } = tensor;
    const isRaw = wanted[names.indexOf(tensor.name)]?.parameters?.binary_data ?? parameters.binary_data_output === true;
    if (!isRaw) return { ...described, data: values };
    raw.push(encodeRaw(tensor));
    return { ...described, parameters: { binary_data_size: raw.at(-1)!.length } };
  });
  const id = request.id ?? undefined;
  return { json: JSON.stringify({ model_name: served.name, model_version: served.version, id, outputs }), raw };
}

function parseLength(header: unknown, bodyBytes: number): number {
  if (header === undefined) return bodyBytes;
  if (typeof header === "string" && /^\d+$/.test(header) && +header <= bodyBytes) return +header;
  throw new UsageError(`${JSON_LENGTH_HEADER}: expected at most the body's ${bodyBytes} bytes, found ${quote(header)}`);
}

function check<T>(schema: z.ZodType<T>, value: unknown, ...place: (string | number)[]): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  const [{ path, message }] = error.issues;
  throw new UsageError(`${[...place, ...path].join(".") || "the request"}: ${message.replace("Invalid input: ", "")}`);
}

function readInputs(given: readonly unknown[], raw: Buffer): Tensor[] {
  let end = 0;
  const inputs = given.map((item, i): Tensor => {
    const { name, data, parameters, ...input } = check(inputSchema, item, "inputs", i);
    const datatype = parseDatatype(name, input.datatype);
    const described = { name, datatype, shape: parseShape(name, input.shape) };
    const size = parameters?.binary_data_size;
    if (size === undefined) {
      if (!Array.isArray(data)) throw inputError(name, "a list as its data", quote(data));
      return { ...described, values: data.flat(Infinity) };
    }
    if (data !== undefined) throw inputError(name, "data or binary_data_size", "both");
    if (end + size > raw.length) throw inputError(name, `${size} bytes after the JSON`, raw.length - end);
    return { ...described, values: decodeRaw(name, datatype, raw.subarray(end, (end += size))) };
  });
  if (end < raw.length) throw new UsageError(`expected the inputs' ${end} bytes after the JSON, found ${raw.length}`);
  return inputs;
}
