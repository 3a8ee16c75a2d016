// Predictions as text, a batch of lines at a time.

import { decimalsOf, type HeadPrediction, plainPrediction, type Prediction } from "../inference/index.js";
import type { CsvLine } from "./csv.js";

/** Text may be a user's, and is written so that no spreadsheet runs it. */
type Cell = string | number;

/** The columns of a head, which is `prediction` unless the model has several. */
function headColumns({ output, label }: HeadPrediction, classes?: readonly string[], head?: string): string[] {
  const name = head ?? "prediction";
  if (Array.isArray(output)) return [name];
  const prefix = head === undefined ? "" : `${head}_`;
  if (label !== undefined) return [name, ...Array.from(output, (_, i) => `${prefix}p_${classes?.[i] ?? i}`)];
  return output.length === 1 ? [name] : Array.from(output, (_, i) => `${name}_${i}`);
}

/** Every prediction of a model has the same columns. `classes` are by head. */
function columnNames(prediction: Prediction, classes: readonly (readonly string[] | undefined)[]): string[] {
  const { heads, logProbability, cost } = prediction;
  if (logProbability !== undefined) return ["prediction", "logProbability"];
  const own = heads
    ? Object.entries(heads).flatMap(([name, head], i) => headColumns(head, classes[i], name))
    : headColumns(prediction, classes[0]);
  return cost === undefined ? own : [...own, "cost"];
}

const joinLabels = (labels: readonly string[]): string =>
  labels.some((label) => /\s/.test(label)) ? JSON.stringify(labels) : labels.join(" ");

function headCells({ output, label }: HeadPrediction): Cell[] {
  const text = typeof label === "object" ? joinLabels(label) : label;
  if (Array.isArray(output)) return [text ?? JSON.stringify(output.map(decimalsOf))];
  return text === undefined ? decimalsOf(output) : [text, ...decimalsOf(output)];
}

/** A prediction's lines. A search has one for each candidate, which begins with the number of its query's `row`. */
function toLines(prediction: Prediction, row: number): Cell[][] {
  const { kept, heads, label, logProbability, top, cost } = prediction;
  if (top) return plainPrediction(prediction).top!.map(({ id, score }, i) => [row, ...kept, i + 1, id, score]);
  if (logProbability !== undefined) return [[...kept, label as string, plainPrediction(prediction).logProbability!]];
  const cells = heads ? Object.values(heads).flatMap(headCells) : headCells(prediction);
  return [[...kept, ...cells, ...(cost === undefined ? [] : [plainPrediction(prediction).cost ?? ""])]];
}

export async function* asCsv(
  line: CsvLine,
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
  classes: readonly (readonly string[] | undefined)[],
): AsyncGenerator<string> {
  let rows = 0;
  for await (const batch of batches) {
    const [first] = batch;
    if (rows === 0)
      yield line(first.top ? ["row", ...keep, "rank", "id", "score"] : [...keep, ...columnNames(first, classes)]);
    yield batch.flatMap((prediction) => toLines(prediction, ++rows).map(line)).join("");
  }
}

export async function* asJsonLines(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
): AsyncGenerator<string> {
  for await (const batch of batches) {
    const lines = batch.map((prediction) => {
      const kept = keep.length > 0 ? Object.fromEntries(keep.map((name, i) => [name, prediction.kept[i]])) : undefined;
      return `${JSON.stringify({ event: "prediction", ...plainPrediction(prediction), kept })}\n`;
    });
    yield lines.join("");
  }
}

/** A line for each prompt, with its continuation. */
export async function* asText(batches: AsyncIterable<Prediction[]>, separator: string): AsyncGenerator<string> {
  const lineOf = ({ kept: [prompt], label }: Prediction): string =>
    `${prompt}${/\S$/.test(prompt) && /^\S/.test(String(label)) ? separator : ""}${String(label)}\n`;
  for await (const batch of batches) yield batch.map(lineOf).join("");
}
