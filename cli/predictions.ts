// Predictions as text, a batch of lines at a time.

import { decimalsOf, plainPrediction, type Prediction } from "../inference/index.js";
import { loadCsvFormatter } from "./csv.js";

/** Every prediction of a model has the same columns. */
function columnNames({ output, label, logProbability }: Prediction, classes?: readonly string[]): string[] {
  if (logProbability !== undefined) return ["prediction", "logProbability"];
  if (Array.isArray(output)) return ["prediction"];
  if (label !== undefined) return ["prediction", ...Array.from(output, (_, i) => `p_${classes?.[i] ?? i}`)];
  return output.length === 1 ? ["prediction"] : Array.from(output, (_, i) => `prediction_${i}`);
}

const joinLabels = (labels: readonly string[]): string =>
  labels.some((label) => /\s/.test(label)) ? JSON.stringify(labels) : labels.join(" ");

/** A prediction's text cells, and the numeric cells that follow them. */
function toCells(prediction: Prediction): [readonly string[], number[]] {
  const { kept, output, label, logProbability } = prediction;
  const text = typeof label === "object" ? joinLabels(label) : label;
  if (logProbability !== undefined) return [[...kept, text!], [plainPrediction(prediction).logProbability!]];
  if (Array.isArray(output)) return [[...kept, text ?? JSON.stringify(output.map(decimalsOf))], []];
  return [text === undefined ? kept : [...kept, text], decimalsOf(output)];
}

export async function* asCsv(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
  classes?: readonly string[],
): AsyncGenerator<string> {
  const line = await loadCsvFormatter();
  let hasHeader = false;
  for await (const batch of batches) {
    if (!hasHeader) yield line([...keep, ...columnNames(batch[0], classes)]);
    hasHeader = true;
    yield batch.map((prediction) => line(...toCells(prediction))).join("");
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
  for await (const batch of batches)
    yield batch
      .map(({ kept: [prompt], label }) => `${prompt}${label && /\S$/.test(prompt) ? separator : ""}${String(label)}\n`)
      .join("");
}
