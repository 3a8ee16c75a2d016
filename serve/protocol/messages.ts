// The messages of an inference over gRPC. The answer's contents are raw if the request's were.

import { UsageError } from "../../api/index.js";
import type { ModelInferRequest, ModelInferResponse } from "../../proto/index.js";
import type { ServedModel } from "../served-model.js";
import { type Datatype, decodeRaw, encodeRaw, inputError, parseDatatype, type Tensor } from "./datatypes.js";
import { parseShape } from "./inputs.js";
import { infer } from "./service.js";

type Input = ModelInferRequest["inputs"][number];

const FIELDS: Record<Datatype, keyof NonNullable<Input["contents"]> | undefined> = {
  BOOL: "bool_contents",
  UINT8: "uint_contents",
  UINT16: "uint_contents",
  UINT32: "uint_contents",
  UINT64: "uint64_contents",
  INT8: "int_contents",
  INT16: "int_contents",
  INT32: "int_contents",
  INT64: "int64_contents",
  FP16: undefined,
  BF16: undefined,
  FP32: "fp32_contents",
  FP64: "fp64_contents",
  BYTES: "bytes_contents",
};

export async function inferFromMessage(
  served: ServedModel,
  request: ModelInferRequest,
  bytes: number,
  isCancelled: () => boolean,
): Promise<ModelInferResponse> {
  const { inputs, raw_input_contents: raw } = request;
  const isRaw = raw.length > 0;
  if (isRaw && raw.length !== inputs.length)
    throw new UsageError(`raw_input_contents: expected one for each of ${inputs.length} inputs, found ${raw.length}`);
  const parameters = Object.entries(request.parameters).map(
    ([name, value]) => [name, value?.parameter_choice && value[value.parameter_choice]] as const,
  );
  const tensors = await infer(served, {
    inputs: inputs.map((input, i) => readInput(input, raw.at(i))),
    parameters: Object.fromEntries(parameters),
    outputs: request.outputs.map(({ name }) => name),
    bytes,
    isCancelled,
  });
  return {
    model_name: served.name,
    model_version: served.version,
    id: request.id,
    outputs: tensors.map(({ name, datatype, shape, values }) => {
      // protobufjs would take text for base64.
      const typed = (): readonly unknown[] =>
        datatype === "BYTES" ? values.map((text) => Buffer.from(text as string)) : values;
      return { name, datatype, shape: [...shape], contents: isRaw ? undefined : { [FIELDS[datatype]!]: typed() } };
    }),
    raw_output_contents: isRaw ? tensors.map(encodeRaw) : [],
  };
}

function readInput({ name, contents, ...input }: Input, raw?: Buffer): Tensor {
  const datatype = parseDatatype(name, input.datatype);
  const described = { name, datatype, shape: parseShape(name, input.shape.map(Number)) };
  const field = FIELDS[datatype];
  const typed = (field && contents?.[field]) ?? [];
  if (raw && typed.length > 0) throw inputError(name, "contents or raw_input_contents", "both");
  if (raw) return { ...described, values: decodeRaw(name, datatype, raw) };
  if (!field) throw inputError(name, `${datatype} in raw_input_contents`, "none");
  return { ...described, values: datatype.endsWith("INT64") ? (typed as string[]).map(BigInt) : typed };
}
