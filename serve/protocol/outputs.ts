// The tensors of an answer, each made from one field of the rows' predictions.

import { type HeadPrediction, type Prediction, UsageError } from "../../api/index.js";
import { product } from "../../compute/index.js";
import { quote } from "../errors.js";
import { checkCount, MAX_ANSWER_VALUES } from "../limits.js";
import type { ServedModel } from "../served-model.js";
import type { Datatype, Tensor } from "./datatypes.js";

type Value = number | string | readonly Value[];

export interface Output {
  readonly name: string;
  readonly datatype: Datatype;
  /** As the metadata gives it, with -1 for any length. */
  readonly shape: readonly number[];
  readonly read: (prediction: Prediction) => Value;
}

export function outputsOf({ model, traits, searches }: ServedModel): Output[] {
  const { generates, headShapes } = traits;
  const ofHead = (prefix: string, index: number, pick: (prediction: Prediction) => HeadPrediction): Output[] => {
    const { shape, hasLabel, isOfDoubles } = headShapes[index];
    const datatype = isOfDoubles ? "FP64" : "FP32";
    const output: Output = { name: `${prefix}output`, datatype, shape, read: (row) => pick(row).output };
    const label = ofRows(`${prefix}label`, "BYTES", (row) => asText(pick(row).label ?? ""));
    const length = ofRows(`${prefix}length`, "INT32", (row) => pick(row).output.length);
    return [output, ...(hasLabel ? [label] : []), ...(generates || shape.length > 2 ? [length] : [])];
  };
  const ofTop = (name: string, datatype: Datatype, field: "id" | "score"): Output => ({
    name,
    datatype,
    shape: [-1, -1],
    read: ({ top }) => top!.map((candidate) => candidate[field]),
  });
  return [
    ...ofHead("", 0, (row) => row),
    ...(model.heads ?? []).flatMap(({ name }, i) => ofHead(`${name}.`, i, (row) => row.heads![name])),
    ...(generates ? [ofRows("logProbability", "FP32", (row) => row.logProbability!)] : []),
    ...(searches ? [ofTop("top.id", "BYTES", "id"), ofTop("top.score", "FP32", "score")] : []),
    ...(searches ? [ofRows("top.length", "INT32", (row) => row.top!.length)] : []),
    ofRows("unknown", "BYTES", (row) => asText(row.unknown)),
  ];
}

const ofRows = (name: string, datatype: Datatype, read: Output["read"]): Output => ({
  name,
  datatype,
  shape: [-1],
  read,
});

const asText = (value: string | readonly string[]): string =>
  typeof value === "string" ? value : JSON.stringify(value);

/** No `names` means all. */
export function chooseOutputs(all: readonly Output[], names: readonly unknown[]): readonly Output[] {
  if (names.length === 0) return all;
  return [...new Set(names)].map((name) => {
    const output = all.find((known) => known.name === name);
    if (output) return output;
    throw new UsageError(`there is no output ${quote(name)}; the model has ${all.map((one) => one.name).join(", ")}`);
  });
}

/** Rows that are shorter than the longest are padded with zeros, or with empty texts. */
export function tensorOf(
  { name, datatype, shape: declared, read }: Output,
  predictions: readonly Prediction[],
): Tensor {
  const rows = predictions.map(read);
  const shape = declared.map((length) => Math.max(0, length));
  const measure = (value: Value, axis: number): void => {
    if (typeof value !== "object") return;
    shape[axis] = Math.max(shape[axis] ?? 0, value.length);
    if (typeof value[0] === "object") for (const item of value) measure(item, axis + 1);
  };
  measure(rows, 0);
  const size = product(shape);
  if (rows.length > 1) checkCount(size, MAX_ANSWER_VALUES, "values in an answer");

  const values: Value[] = [];
  const padding = datatype === "BYTES" ? "" : 0;
  const write = (value: Value | undefined, axis: number): void => {
    if (axis === shape.length) values.push(value ?? padding);
    else for (let i = 0; i < shape[axis]; i++) write((value as readonly Value[] | undefined)?.[i], axis + 1);
  };
  write(rows, 0);
  return { name, datatype, shape, values };
}
