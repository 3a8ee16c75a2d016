// Predictions as text, a batch of lines at a time.

import type { Prediction } from "../trainer/index.js";
import { shortest } from "./output.js";

/** What a spreadsheet would run as a formula. A plain signed number is safe, and must stay a number. */
const FORMULA = /^(?![+-](?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?$)[=+\-@\t\r]/i;

const numbersOf = (output: Prediction["output"]): number[] | number[][] =>
  Array.isArray(output) ? output.map((token) => Array.from(token, shortest)) : Array.from(output, shortest);

const rounded = (value: number): number => shortest(Math.fround(value));

/** The names and the cells of one prediction's columns. Every row of a model has the same names. */
function columnsOf(
  { output, label, logProbability }: Prediction,
  classes?: readonly string[],
): [() => string[], unknown[]] {
  const text =
    typeof label === "string"
      ? label
      : label?.some((name) => /\s/.test(name))
        ? JSON.stringify(label)
        : label?.join(" ");
  if (logProbability !== undefined) return [() => ["prediction", "logProbability"], [text, rounded(logProbability)]];
  if (Array.isArray(output)) return [() => ["prediction"], [text ?? JSON.stringify(numbersOf(output))]];
  const values = Array.from(output, shortest);
  if (text !== undefined)
    return [() => ["prediction", ...values.map((_, i) => `p_${classes?.[i] ?? i}`)], [text, ...values]];
  return [() => (values.length === 1 ? ["prediction"] : values.map((_, i) => `prediction_${i}`)), values];
}

export async function* asCsv(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
  classes?: readonly string[],
): AsyncGenerator<string> {
  const { default: papa } = await import("papaparse");
  // An empty cell is quoted, or a row of just that one would be a blank line, which readers skip.
  const options = { newline: "\n", escapeFormulae: FORMULA, quotes: (cell: unknown) => cell === "" };
  const lines = (rows: unknown[][]): string => `${papa.unparse(rows, options)}\n`;
  let hasHeader = false;
  for await (const batch of batches) {
    if (!hasHeader) yield lines([[...keep, ...columnsOf(batch[0], classes)[0]()]]);
    hasHeader = true;
    yield lines(batch.map((prediction) => [...prediction.kept, ...columnsOf(prediction, classes)[1]]));
  }
}

export async function* asJsonLines(
  batches: AsyncIterable<Prediction[]>,
  keep: readonly string[],
): AsyncGenerator<string> {
  for await (const batch of batches) {
    const lines = batch.map(({ kept, output, label, tokens, logProbability }) => {
      const columns = keep.length > 0 ? Object.fromEntries(keep.map((name, i) => [name, kept[i]])) : undefined;
      const fields = {
        output: numbersOf(output),
        label,
        tokens,
        logProbability: logProbability && rounded(logProbability),
      };
      return `${JSON.stringify({ event: "prediction", ...fields, kept: columns })}\n`;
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
