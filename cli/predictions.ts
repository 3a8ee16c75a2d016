// Predictions as text, a batch of lines at a time.

import { decimalsOf, plainPrediction, type Prediction } from "../inference/index.js";
import { csvLine } from "./csv.js";

/** Every row of a model has the same names. */
function namesOf({ output, label, logProbability }: Prediction, classes?: readonly string[]): string[] {
  if (logProbability !== undefined) return ["prediction", "logProbability"];
  if (Array.isArray(output)) return ["prediction"];
  if (label !== undefined) return ["prediction", ...Array.from(output, (_, i) => `p_${classes?.[i] ?? i}`)];
  return output.length === 1 ? ["prediction"] : Array.from(output, (_, i) => `prediction_${i}`);
}

/** A prediction's cells: those of text, and after them those of numbers. */
function cellsOf(prediction: Prediction): [readonly string[], number[]] {
  const { kept, output, label, logProbability } = prediction;
  const text =
    typeof label === "string"
      ? label
      : label?.some((name) => /\s/.test(name))
        ? JSON.stringify(label)
        : label?.join(" ");
  if (logProbability !== undefined) return [[...kept, text!], [plainPrediction(prediction).logProbability!]];
  if (Array.isArray(output)) return [[...kept, text ?? JSON.stringify(output.map(decimalsOf))], []];
  return [text === undefined ? kept : [...kept, text], decimalsOf(output)];
}

export async function* asCsv(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
  classes?: readonly string[],
): AsyncGenerator<string> {
  const line = await csvLine();
  let hasHeader = false;
  for await (const batch of batches) {
    if (!hasHeader) yield line([...keep, ...namesOf(batch[0], classes)]);
    hasHeader = true;
    yield batch.map((prediction) => line(...cellsOf(prediction))).join("");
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

/** Each prompt and what follows it. */
export async function* asText(batches: AsyncIterable<Prediction[]>, separator: string): AsyncGenerator<string> {
  for await (const batch of batches)
    yield batch
      .map(({ kept: [prompt], label }) => `${prompt}${label && /\S$/.test(prompt) ? separator : ""}${String(label)}\n`)
      .join("");
}
