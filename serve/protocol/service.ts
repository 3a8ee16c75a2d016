// The Open Inference Protocol's calls, whether they come over HTTP or gRPC.

import type { ModelColumn } from "../../api/index.js";
import { packageVersion } from "../../rpc/index.js";
import type { Query } from "../batcher.js";
import { parseOptions } from "../options.js";
import type { ServedModel } from "../served-model.js";
import type { Datatype, Tensor } from "./datatypes.js";
import { rowsOf } from "./inputs.js";
import { chooseOutputs, outputsOf, tensorOf } from "./outputs.js";

export interface InferRequest extends Pick<Query, "bytes" | "isCancelled"> {
  readonly inputs: readonly Tensor[];
  readonly parameters: Readonly<Record<string, unknown>>;
  /** The names of the outputs that are wanted. */
  readonly outputs: readonly unknown[];
}

interface TensorMetadata {
  name: string;
  datatype: Datatype;
  shape: number[];
}

interface ModelMetadata {
  name: string;
  versions: string[];
  platform: string;
  inputs: TensorMetadata[];
  outputs: TensorMetadata[];
}

/** What the metadata suggests. A column takes any datatype whose values it can read. */
const INPUT_DATATYPES: Record<ModelColumn["type"], Datatype> = {
  dense: "FP32",
  buckets: "FP64",
  sparse: "BYTES",
  class: "BYTES",
  ids: "BYTES",
  date: "BYTES",
  text: "BYTES",
  subwords: "BYTES",
  image: "BYTES",
  mask: "BYTES",
};

export const serverMetadata = (): { name: string; version: string; extensions: string[] } => ({
  name: "scull",
  version: packageVersion(),
  extensions: ["binary_tensor_data"],
});

export function modelMetadata(served: ServedModel): ModelMetadata {
  return {
    name: served.name,
    versions: [served.version],
    platform: "scull_safetensors",
    inputs: served.model.columns.map(({ name, type, sequence }) => ({
      name: String(name),
      datatype: INPUT_DATATYPES[type],
      shape: type === "dense" || (sequence && type !== "text" && type !== "subwords") ? [-1, -1] : [-1],
    })),
    outputs: outputsOf(served).map(({ name, datatype, shape }) => ({ name, datatype, shape: [...shape] })),
  };
}

export async function infer(served: ServedModel, request: InferRequest): Promise<Tensor[]> {
  const { inputs, parameters, bytes, isCancelled } = request;
  const outputs = chooseOutputs(outputsOf(served), request.outputs);
  const rows = rowsOf(inputs, served.model.columns);
  const predictions = await served.predict({ rows, options: parseOptions(parameters), bytes, isCancelled });
  return outputs.map((output) => tensorOf(output, predictions));
}
